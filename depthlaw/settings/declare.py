"""How a setting is declared. Its flag, help, YAML key, row in the docs, CSV column and folder name follow from that."""

from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel, ConfigDict

BOOLEAN = "[true|false]"
"""The metavar of a flag that may stand alone, and that has a `--no-` form."""


@dataclass(frozen=True)
class Setting:
    """Declares a field to be a setting. It goes in the field's `Annotated`, beside its type and bounds.

    The field's default is the neutral value, at which the setting changes nothing.
    """

    metavar: str
    help: str
    default: str | None = None
    """How to word the default, where its value does not say it."""
    axis: bool = False
    """Whether a list of values makes an experiment."""
    engine: bool = False
    """Whether each engine has to implement it, and say so in its `implements`."""
    format: int = 1
    """The first result format that has this setting. After format 1, it is stored only where it is not neutral."""


class Options(BaseModel):
    """Frozen settings that refuse unknown keys."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    @classmethod
    def declared(cls) -> dict[str, Setting]:
        fields = cls.model_fields.items()
        return {name: each for name, field in fields for each in field.metadata if isinstance(each, Setting)}

    @classmethod
    def default_text(cls, name: str) -> str:
        return cls.declared()[name].default or as_text(cls.model_fields[name].default)

    @classmethod
    def help_text(cls, name: str) -> str:
        text, default = cls.declared()[name].help, cls.default_text(name)
        return f"{text} Default: {default}." if default else text

    def changed(self) -> dict[str, Any]:
        """The settings that are not at their defaults."""
        fields = type(self).model_fields
        return {name: value for name, value in self if value != fields[name].default}


def as_text(value: object) -> str:
    """A setting's value as a user would type it."""
    if isinstance(value, list | tuple):
        return " ".join(map(as_text, value))
    return "" if value is None else str(value).lower() if isinstance(value, bool) else str(value)


def flag_name(key: str) -> str:
    return "--" + key.replace("_", "-")
