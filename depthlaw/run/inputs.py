"""Reads the data and the code that a request names, once each."""

import math
from pathlib import Path
from typing import Any

from depthlaw.data.dataset import Dataset
from depthlaw.data.objects import ARRAYS, is_dataset
from depthlaw.data.sources import is_builtin, load_dataset
from depthlaw.errors import DepthlawError
from depthlaw.model.code import ModelCode
from depthlaw.search.base import Setup
from depthlaw.settings.find import FindConfig
from depthlaw.settings.reading import Reading
from depthlaw.settings.sweep import Placement, SweepConfig, Training
from depthlaw.settings.values import is_list
from depthlaw.store.study import Source
from depthlaw.store.trials import stored_data


class Inputs:
    def __init__(self, flags: dict[str, Any]) -> None:
        self.flags = dict(flags)
        """The settings that were given, with a name in place of any data or function that is in memory."""
        self._datasets: dict[str, Dataset] = {}
        self._code: dict[str, ModelCode | None] = {}
        self._test, data = self.flags.pop("test", None), flags.get("data")
        listed: Any = data if is_list(data) and not is_dataset(data) else [data]
        self._in_memory = None if all(isinstance(each, str | Path | None) for each in listed) else data
        if self._in_memory is not None:
            self.flags["data"] = ARRAYS
        if callable(model := flags.get("model")):
            self.flags["model"] = self._named(model)
        elif isinstance(model, list | tuple):
            self.flags["model"] = [self._named(each) if callable(each) else each for each in model]

    def _named(self, function: Any) -> str:
        code = ModelCode.of(function)
        if self._code.setdefault(code.label, code) != code:
            raise DepthlawError(f"two models have the name {code.function}, which tells variants apart. Rename one.")
        return code.label

    def dataset(
        self, config: SweepConfig | FindConfig, deadline: float = math.inf, photo_side: int | None = None
    ) -> Dataset:
        """Photos are read at the size that the largest grid needs, or at a larger one that the folder has them at."""
        if config.data not in self._datasets:
            source = config.data if self._in_memory is None else self._in_memory
            grid, stored = max(config.grids or (0,)), stored_data(config.out) if config.out else None
            self._datasets[config.data] = load_dataset(
                source, config.reading(), photo_side, test=self._test, grid=grid, deadline=deadline, stored=stored
            )
        return self._datasets[config.data]

    def setup(self, config: SweepConfig | FindConfig, training: Training, tuned_from: Path | None = None) -> Setup:
        config.check_groups_are_kept_by(training.split)
        if self._test is not None and training.split == "pooled":
            raise DepthlawError("the pooled split would train on the test set. Leave out --split.")
        if training.model not in self._code:
            self._code[training.model] = ModelCode.of(training.model) if training.family.needs_code else None
        code, given = (
            self._code[training.model],
            config.model_dump(include={*Reading.model_fields, *Placement.model_fields}),
        )
        if config.labels and (table := Path(config.labels).expanduser()).is_file():
            given["labels"] = str(table.absolute())
        if self._in_memory is None and not is_builtin(config.data):
            given["data"] = str(Path(config.data).expanduser().absolute())
        given |= {
            "test": str(Path(self._test).expanduser().absolute()) if isinstance(self._test, str | Path) else None,
            "model": f"{code.path}:{code.function}" if code and not code.given else None,
            "tuned_from": tuned_from and str(tuned_from.resolve()),
        }
        return Setup(training, self.dataset(config), code, Source(**given))
