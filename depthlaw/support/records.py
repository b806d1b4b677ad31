"""The JSON records that depthlaw stores, and how any of them is read back."""

import json
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError

from depthlaw.errors import DepthlawError

NEWEST_FORMAT = 4
"""The newest format that can be read. A file is given the oldest that holds it, so older releases can read it."""


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)


def is_absent(value: object) -> bool:
    """Says which optional fields are left out of a file, so that the files of earlier formats stay as they were."""
    return value is None or value == {}


class DamagedFileError(DepthlawError):
    def __init__(self, path: Path, reason: str) -> None:
        super().__init__(
            f"{path} is damaged, or another program wrote it: {reason}. Restore it from a copy, or use another path."
        )
        self.reason = reason


Stored = TypeVar("Stored", bound=Record)


def parse_record(model: type[Stored], text: str | bytes, path: Path) -> Stored:
    try:
        content = json.loads(text)
        version = content.get("format") if isinstance(content, dict) else None
        if isinstance(version, int) and version > NEWEST_FORMAT:
            raise DepthlawError(
                f"{path} has format {version}; this depthlaw reads up to {NEWEST_FORMAT}. Upgrade depthlaw."
            )
        return model.model_validate(content)
    except ValidationError as error:
        problem = error.errors()[0]
        if all(each["type"] == "extra_forbidden" for each in error.errors()):
            setting = problem["loc"][-1]
            raise DepthlawError(
                f"{path} has the setting {setting}, which is new to this depthlaw. Upgrade depthlaw."
            ) from error
        reason = " ".join([*map(str, problem["loc"]), problem["msg"].removeprefix("Value error, ")])
        raise DamagedFileError(path, reason) from error
    except (ValueError, RecursionError) as error:
        raise DamagedFileError(path, "it is not whole JSON") from error


def read_record(model: type[Stored], path: Path) -> Stored:
    try:
        return parse_record(model, path.read_bytes(), path)
    except OSError as error:
        raise DamagedFileError(path, str(error.strerror)) from error
