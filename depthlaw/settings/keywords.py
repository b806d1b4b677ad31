"""A Python caller gives keywords where the command line takes flags. This lists them, and rewords messages."""

import inspect
import re
import textwrap
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from depthlaw.errors import DepthlawError
from depthlaw.settings.declare import BOOLEAN, Options, flag_name
from depthlaw.settings.find import FindConfig
from depthlaw.settings.goal import ExportConfig
from depthlaw.settings.report import ReportConfig
from depthlaw.settings.sweep import SweepConfig

SHELL_COMMAND = r"`depthlaw [^`]*`|\bdepthlaw (?:sweep|find|report|export|predict|verify|reproduce|resnet)\b.*"


Function = TypeVar("Function", bound=Callable[..., Any])


def keywords_of(options: type[Options], **others: str) -> Callable[[Function], Function]:
    """Shows some settings in a function's signature and docstring, in place of its `**` parameter.

    `others` describes any further keywords.
    """

    def add(function: Function) -> Function:
        signature = inspect.signature(function)
        own = {name: each for name, each in signature.parameters.items() if each.kind != each.VAR_KEYWORD}
        defaults = {key: options.model_fields[key].default for key in options.declared()} | dict.fromkeys(others)
        keywords = [
            inspect.Parameter(key, inspect.Parameter.KEYWORD_ONLY, default=defaults[key])
            for key in defaults
            if key not in own
        ]
        texts = {key: options.help_text(key) for key in options.declared()} | others
        lines = (
            textwrap.fill(f"{key}: {text}", 112, initial_indent="    ", subsequent_indent=" " * 8)
            for key, text in texts.items()
        )
        function.__signature__ = signature.replace(parameters=[*own.values(), *keywords])  # type: ignore[attr-defined]
        function.__doc__ = "\n".join([inspect.getdoc(function) or "", "", "Keywords:", *lines])
        return function

    return add


def _keywords() -> dict[str, str]:
    """What a Python caller reads in place of each way in which a message names a flag."""
    found = {"--to": "`to`", "--int8": "`int8=True`", "--scale BLACK WHITE": "`scale=(black, white)`"}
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
