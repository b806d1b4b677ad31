"""Rewords messages for a Python caller, who gives keywords where the command line takes flags."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from depthlaw.errors import DepthlawError
from depthlaw.settings.declare import BOOLEAN, flag_name
from depthlaw.settings.deploy import ExportConfig
from depthlaw.settings.find import FindConfig
from depthlaw.settings.report import ReportConfig
from depthlaw.settings.sweep import SweepConfig

SHELL_COMMAND = r"`depthlaw [^`]*`|\bdepthlaw (?:sweep|find|report|export|predict|verify|reproduce|resnet)\b.*"


def _keywords() -> dict[str, str]:
    """What a Python caller reads in place of each way in which a message names a flag."""
    found = {"--to": "`to`", "--scale BLACK WHITE": "`scale=(black, white)`"}
    for options in (SweepConfig, FindConfig, ReportConfig, ExportConfig):
        for key, setting in options.declared().items():
            found[f"{key} ({flag_name(key)})"] = key
            if setting.metavar == BOOLEAN:
                found |= {flag_name(key): f"`{key}=True`", flag_name(f"no_{key}"): f"`{key}=False`"}
            else:
                found[flag_name(key)] = f"`{key}`"
    return found


def with_keywords(message: str) -> str:
    """The message with keywords in place of flags. A whole shell command keeps its flags, so that it still runs."""
    keywords = _keywords()
    pattern = rf"{SHELL_COMMAND}|(?<![\w/.-])(?:{'|'.join(map(re.escape, keywords))})(?![\w/-]|\.\w)"
    return re.sub(pattern, lambda found: keywords.get(found[0], found[0]), message)


@contextmanager
def errors_name_keywords() -> Iterator[None]:
    """Rewords any `DepthlawError` that leaves a block, or a function that this decorates."""
    try:
        yield
    except DepthlawError as error:
        error.args = (with_keywords(str(error)),)
        raise
