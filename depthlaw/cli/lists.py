"""Lets a flag take several values: `--grids 7 14 28`."""

import re
from typing import Any

from typer.core import TyperCommand


class ListCommand(TyperCommand):
    """Repeats a list flag before each further value, which is the form that Typer reads."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        lists = {flag for param in self.params if param.multiple for flag in param.opts}
        spread: list[str] = []
        flag = None
        for arg in args:
            if re.match(r"-[^\d]", arg):
                name = arg.partition("=")[0]
                flag = name if name in lists else None
            elif flag and spread[-1] != flag:
                spread.append(flag)
            spread.append(arg)
        return super().parse_args(ctx, spread)
