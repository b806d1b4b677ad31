"""Folders of results: naming them, finding them, and keeping them from harm."""

import hashlib
import json
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from depthlaw.errors import DepthlawError
from depthlaw.settings.recipe import NEUTRAL

RESULTS = Path("results")
PUBLISHED = RESULTS / "published"

Facts = dict[str, Any]


def folder_name(settings: Facts, *start: str) -> str:
    words = [key if value is True else f"{key}-{value}" for key, value in settings.items() if value is not None]
    return re.sub(r"[^\w.+-]+", "-", "_".join([*start, *words])).strip(".-")[:120]


def default_folder(name: str, changed: Facts, settings: Facts, stored_in: Callable[[Path], Facts | None]) -> Path:
    """`results/`, the config's name, and then each setting that a flag changed.

    If that folder holds other settings, because the config or the data was edited, this is a folder beside it whose
    name ends in a hash: the one that holds these settings, or else a new one.
    """
    name = folder_name(changed, name)
    if name not in ("", PUBLISHED.name) and stored_in(RESULTS / name) in (None, settings):
        return RESULTS / name
    for folder in sorted(RESULTS.glob(name + "_" + "[0-9a-f]" * 8)):
        with suppress(DepthlawError):
            if stored_in(folder) == settings:
                return folder
    return RESULTS / f"{name}_{short_hash(settings)}"


def short_hash(settings: Facts) -> str:
    given = {key: value for key, value in settings.items() if value != NEUTRAL.get(key)}
    return hashlib.sha256(json.dumps(given, sort_keys=True).encode()).hexdigest()[:8]


def is_published(folder: Path) -> bool:
    return any(each.parts[-2:] == PUBLISHED.parts for each in folder.resolve().parents)


def check_same_settings(folder: Path, stored: Facts | None, wanted: Facts) -> None:
    def shown(value: object) -> str:
        return "unset" if value is None else str(value)[:16]

    if stored is not None and stored.get("made by") != wanted.get("made by"):
        raise DepthlawError(f"{folder} holds the results of {stored.get('made by', 'a sweep')}. Choose another --out.")
    if stored is not None and stored != wanted:
        differences = [
            f"{key} is {shown(stored.get(key))} there and {shown(wanted.get(key))} here"
            for key in stored | wanted
            if stored.get(key) != wanted.get(key)
        ]
        raise DepthlawError(f"{folder} holds other settings: {'; '.join(differences)}. Choose another --out.")


def find_folders(root: Path, marker: str) -> list[Path]:
    """Folders that hold the file `marker`: `root` itself, or else those up to four levels below it."""
    if (root / marker).is_file():
        return [root]
    return sorted(path.parent for depth in (1, 2, 3, 4) for path in root.glob("*/" * depth + marker))
