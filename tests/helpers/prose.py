"""Helps a test to hold a page's sentences against the published results."""

import re

from docs.published import ROOT


def means(report):
    return {(arm.grid, arm.depth): 100 * arm.mean for arm in report.arms}


def assert_page_says(page, *phrases):
    """Each phrase is in the page's prose, whatever its line breaks, links and bold type."""
    prose = re.sub(r"\[([^]]*)\]\([^)]*\)", r"\1", (ROOT / page).read_text()).replace("**", "")
    prose = " ".join(prose.split())
    missing = [each for each in phrases if not re.search(rf"(?<!\w){re.escape(each)}(?!\w|[.,]\d)", prose)]
    assert not missing, f"{page} does not say what the published results show"


def span(numbers, digits=0):
    """Such as "5 to 6"."""
    return " to ".join(f"{round(end(numbers), digits):g}" for end in (min, max))


def size(grid):
    return f"{grid}x{grid}"
