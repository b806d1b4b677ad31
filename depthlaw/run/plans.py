"""Which runs a sweep wants, and in which folders: the plan of one study, and what every plan offers."""

from pathlib import Path
from typing import Any, NamedTuple, Protocol

from depthlaw.data.splits import split_dataset, usual_split
from depthlaw.errors import DepthlawError
from depthlaw.run.workspace import Workspace, arithmetic_of, recipe_of
from depthlaw.settings.request import Request
from depthlaw.settings.sweep import RunKey, RunRange, SweepConfig
from depthlaw.store.experiment import Experiment, stored_identity
from depthlaw.store.folders import default_folder
from depthlaw.store.study import Study


class Wanted(NamedTuple):
    """Runs that belong in one study."""

    folder: Path
    config: SweepConfig
    keys: list[RunKey]
    label: str = ""
    """Tells these runs from those of the plan's other studies."""
    planned: RunRange | None = None
    """What the study's own manifest should record."""
    tuning: bool = False
    provisional: bool = False
    """True for runs that wait for tuning. They count towards the time, and their study is not known yet."""


class Plan(Protocol):
    folder: Path
    configs: list[SweepConfig]
    """One for each variant that was asked for."""

    def wanted(self) -> list[Wanted]:
        """Stored runs included. The answer may change each time that a tuning run is stored."""

    def record(self) -> None:
        """Writes what the plan knows beyond its studies."""

    def results(self) -> Study | Experiment: ...


def run_range(config: SweepConfig) -> RunRange:
    return RunRange(grids=config.grids, depths=config.depths, seeds=config.seeds)


def changed_by_flags(request: Request, workspace: Workspace) -> dict[str, Any]:
    """The settings that differ from the config's, for a folder's name."""
    config, base, dataset = request.first, request.stored, workspace.dataset(request.first)
    settings, usual = workspace.manifest(config).settings, recipe_of(base)
    changed: dict[str, Any] = {"data": dataset.name} if config.data != base.data else {}
    changed |= {key: value for key, value in recipe_of(config).items() if value != usual[key]}
    changed.pop("split" if config.split == usual_split(dataset.builtin) != "pooled" else "", None)
    changed |= {"model": settings.model} if "model" in changed else {}
    sizes = {"n_train": settings.n_train, "n_test": settings.n_test}
    try:
        parts = split_dataset(dataset, config.split, base.n_train, base.n_test)
        usual = {"n_train": len(parts.train), "n_test": len(parts.held_out)}
    except DepthlawError:
        usual = {}
    changed |= {key: size for key, size in sizes.items() if size != usual.get(key)}
    if settings.arithmetic != arithmetic_of(config.model_copy(update={"engine": base.engine})):
        changed["engine"] = settings.arithmetic if settings.arithmetic == config.engine else "fast"
    return changed


class StudyPlan:
    def __init__(self, request: Request, workspace: Workspace) -> None:
        self.config, self.configs, self.workspace = request.first, request.configs, workspace
        settings = dict(workspace.manifest(self.config).settings)
        changed = changed_by_flags(request, workspace)
        self.folder = self.config.out or default_folder(request.name, changed, settings, stored_identity)

    def wanted(self) -> list[Wanted]:
        asked = run_range(self.config)
        return [Wanted(self.folder, self.config, self.workspace.manifest(self.config).runs_in(asked), planned=asked)]

    def record(self) -> None:
        pass

    def results(self) -> Study:
        return self.workspace.study(self.folder, self.config)
