"""Merges a YAML file and flags into a validated model, with errors that name the setting."""

import difflib
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from pydantic import ValidationError
from pydantic_core import ErrorDetails
from ruamel.yaml import YAML
from ruamel.yaml.constructor import DuplicateKeyError
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.events import AliasEvent, CollectionEndEvent, CollectionStartEvent

from depthlaw.errors import DepthlawError
from depthlaw.settings.declare import Options, flag_name
from depthlaw.support.files import decoded

CONFIGS = Path(__file__).parents[1] / "configs"
MAX_CONFIG_BYTES = 200_000
MAX_ALIASES = 16
MAX_NESTING = 16


SomeOptions = TypeVar("SomeOptions", bound=Options)


def stored_config(name: str | Path | None, shipped: Path = CONFIGS) -> dict[str, Any]:
    return read_yaml(find_config(name, shipped)) if name is not None else {}


def find_config(name: str | Path, shipped: Path = CONFIGS) -> Path:
    """The file at `name`, or else the shipped config of that name."""
    for path in (Path(name), shipped / f"{name}.yaml", shipped / name):
        if path.is_file():
            return path
    names = ", ".join(sorted(path.stem for path in shipped.glob("*.yaml")))
    raise DepthlawError(f"config {name} is not a file. Give a YAML file's path, or one of: {names}.")


def read_yaml(path: Path) -> dict[str, Any]:
    """A config's keys and values. `n-train` is read as `n_train`."""
    if path.stat().st_size > MAX_CONFIG_BYTES:
        raise DepthlawError(f"{path} is over {MAX_CONFIG_BYTES:,} bytes, too large for a config. Check the path.")
    try:
        # Text that was copied from a page has no-break spaces, which YAML does not take for spaces.
        text = re.sub(r"(?<!\w)\xa0|\xa0(?!\w)", " ", decoded(path.read_bytes()))
        _check_plain(path, text)
        content = YAML(typ="safe", pure=True).load(text)
    except MarkedYAMLError as error:
        line = error.problem_mark.line + 1
        if isinstance(error, DuplicateKeyError):
            key = str(error.problem).removeprefix("found duplicate key ").partition(" with value")[0]
            raise DepthlawError(f"{path}, line {line}: the key {key} is repeated. Keep one.") from error
        start = error.context_mark.line + 1 if error.context_mark else line
        lines = f"line {line}" if start == line else f"line {start} to line {line}"
        raise DepthlawError(f"{path}, {lines}: broken YAML ({error.problem}). Write `key: value` lines.") from error
    except (YAMLError, ValueError, TypeError, RecursionError) as error:
        reason = str(error).splitlines()[0]
        raise DepthlawError(f"{path} is not YAML ({reason}). Save it as UTF-8 `key: value` lines.") from error
    if not isinstance(content, dict):
        raise DepthlawError(f"{path} must hold `key: value` lines, such as `epochs: 8`.")
    values: dict[str, Any] = {}
    for key, value in content.items():
        name = str(key).replace("-", "_")
        if name in values:
            raise DepthlawError(f"{path}: the key {name} is repeated. Keep one.")
        values[name] = value
    return values


def _check_plain(path: Path, text: str) -> None:
    """Refuses YAML with many aliases or deep nesting, since each level can double the work of loading it."""
    aliases = depth = 0
    for event in YAML(typ="safe", pure=True).parse(text):
        aliases += isinstance(event, AliasEvent)
        depth += isinstance(event, CollectionStartEvent) - isinstance(event, CollectionEndEvent)
        if aliases > MAX_ALIASES or depth > MAX_NESTING:
            raise DepthlawError(
                f"{path}, line {event.start_mark.line + 1}: the limit is {MAX_ALIASES} aliases and {MAX_NESTING} "
                "levels of nesting. Write plain `key: value` lines."
            )


def valid_part(model: type[SomeOptions], stored: Mapping[str, Any]) -> SomeOptions:
    """The settings that a file gives by itself. An invalid value, which a flag must have replaced, is left out."""
    kept: dict[str, Any] = {}
    for key, value in stored.items():
        with suppress(ValidationError):
            model.model_validate(kept | {key: value})
            kept[key] = value
    return model.model_validate(kept)


def validate(
    model: type[SomeOptions], stored: Mapping[str, Any], flags: Mapping[str, Any], source: Path | None
) -> SomeOptions:
    """Validates flags over the values stored in the file `source`, over the defaults. A None is not given."""
    given = {key: value for key, value in flags.items() if value is not None}
    try:
        return model.model_validate({**stored, **given})
    except ValidationError as error:
        problems = dict.fromkeys(_explain(model, problem, given, source) for problem in error.errors()[:5])
        raise DepthlawError("\n".join(problems)) from error


def _explain(model: type[Options], problem: ErrorDetails, flags: Mapping[str, Any], source: Path | None) -> str:
    reason = re.sub(r"^Value error, ", "", problem["msg"]).replace("Input should", "must")
    reason = reason.replace("greater than or equal to", "at least").replace("less than or equal to", "at most")
    if not problem["loc"]:
        return reason
    key = str(problem["loc"][0])
    place = "" if key in flags or source is None else f"{source}: "
    if problem["type"] == "extra_forbidden":
        near = difflib.get_close_matches(key.lower(), model.model_fields, n=1)
        cure = f"Did you mean {near[0]}?" if near else f"The keys are: {', '.join(model.model_fields)}."
        return f"{place}unknown key {key}. {cure}"
    name = f"{key} ({flag_name(key)})" if key in flags else key
    return f"{place}{name} {reason}; got {_brief(problem['input'])}."


def _brief(value: Any) -> str:
    """A value as the user wrote it, without walking nested YAML aliases."""
    if isinstance(value, list | tuple):
        return " ".join("[...]" if isinstance(item, list | dict) else _brief(item) for item in value[:8]) or "nothing"
    if isinstance(value, dict):
        return "a mapping"
    return "nothing" if value is None else str(value).lower() if isinstance(value, bool) else str(value)[:60]
