"""The report as one HTML page that loads nothing. Everything that goes into a template is escaped."""

import uuid
from functools import partial
from itertools import count
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from depthlaw import __version__
from depthlaw.report import figures, final, forms, sentences, tables
from depthlaw.report.advice import advise
from depthlaw.report.cautions import cautions
from depthlaw.report.figures import curves
from depthlaw.report.plotting import Panel, inline_svg
from depthlaw.report.subject import ReportSet
from depthlaw.resnet.record import one_line as resnet_line
from depthlaw.support.terminal import printable


def as_page(report_set: ReportSet) -> str:
    return _rendered("report.html", report_set, "f")


def as_fragment(report_set: ReportSet) -> str:
    """The lead, the main figure and the main table, for a notebook. Its ids are its own, since it shares a page."""
    return _rendered("notebook.html", report_set, f"f{uuid.uuid4().hex[:8]}-")


def _rendered(template: str, report_set: ReportSet, prefix: str) -> str:
    numbers = count()

    def draw(panel: Panel) -> Markup:
        return Markup(inline_svg(panel, f"{prefix}{next(numbers)}"))

    return render_template(
        template,
        reports=report_set.reports,
        others=[f"{folder}: {resnet_line(folder)}" for folder in report_set.resnets] + report_set.unreadable,
        sentences=sentences,
        tables=tables,
        figures=figures,
        final=final,
        forms=forms,
        advise=advise,
        cautions=cautions,
        report_set=report_set,
        draw=draw,
        overview=lambda report: draw(partial(curves, report)),
    )


def render_template(name: str, **values: Any) -> str:
    environment = Environment(
        loader=PackageLoader("depthlaw.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return printable(environment.get_template(name).render(version=__version__, **values))
