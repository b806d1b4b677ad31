"""A sweep: from flags and YAML to the plan of a study or an experiment."""

from pathlib import Path
from typing import Any

from depthlaw.data.splits import usual_split
from depthlaw.errors import DepthlawError
from depthlaw.run.experiment import ExperimentPlan
from depthlaw.run.plans import StudyPlan
from depthlaw.run.runner import Runner
from depthlaw.run.workspace import Workspace
from depthlaw.settings.request import load_request
from depthlaw.store.experiment import stored_split
from depthlaw.store.study import EXPERIMENT


class Sweep(Runner):
    """A checked request. Making one reads the data, and writes nothing."""

    def __init__(self, config: str | Path | None = None, **flags: Any) -> None:
        """`config` is a YAML file or a shipped config's name. The keywords are its keys, and override it."""
        workspace = Workspace()
        flags = workspace.named(flags)
        self.request = load_request(config, **flags)
        if "split" not in self.request.first.model_fields_set:
            usual = usual_split(all(workspace.dataset(each).builtin for each in self.request.configs))
            self.request = load_request(config, **flags | {"split": stored_split(self.request.first.out) or usual})
        self.config = first = self.request.first
        for each in self.request.configs:
            workspace.check(each)
        several = self.request.axes or first.tuned_from or (first.out and (first.out / EXPERIMENT).exists())
        plan = ExperimentPlan(self.request, workspace) if several else StudyPlan(self.request, workspace)
        if not any(wanted.keys for wanted in plan.wanted()):
            raise DepthlawError("no grid and depth fits the target with even one channel. Raise the target.")
        super().__init__(plan, workspace, first, first.publish)
