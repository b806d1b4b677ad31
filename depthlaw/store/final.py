"""What `find` keeps of a final run beside its record: the scores on the test images, and the model."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self

from pydantic import Field, model_validator

from depthlaw.model.network import Network
from depthlaw.settings.goal import Budget
from depthlaw.store.experiment import FinalRun
from depthlaw.store.study import Run, Study, run_path
from depthlaw.store.trials import Trials
from depthlaw.support.records import DamagedFileError, Record, read_record

FOUND_MODELS = ("model.safetensors", "model.onnx")
"""The names of the model files that `find` leaves in its folder."""
MISTAKES = "mistakes.png"
"""This has the images of a final run's `mistakes` side by side, so that no JSON file holds a user's pixels."""
MISTAKES_CSV = "mistakes.csv"
SCORES = "test.json"
EARLIER_MODEL = (
    "The last find here was stopped before it had a model, so this is the one that an earlier find left. Run the last "
    "command again to finish it."
)


class Mistake(NamedTuple):
    label: str
    guess: str
    probability: float
    name: str = ""
    """This is the image's file or row, which results of format 3 lack."""


class FinalScores(Record):
    format: int = 4
    grid: int
    depth: int
    channels: int
    macs: int
    """The multiplies of the exported model, with those of its resizing."""
    values: int
    epochs: int
    test_acc: float
    low: float
    high: float
    balanced: float
    balanced_low: float
    balanced_high: float
    recall: dict[str, float | None]
    """By class name, in the order of the classes. It is None for a class that has no test image."""
    confusion: tuple[tuple[int, ...], ...]
    """[true class][predicted class]: the number of test images."""
    mistakes: tuple[Mistake, ...]
    """The wrong answers that the model was surest of."""
    temperature: float = Field(1, gt=0)
    """The model's logits are divided by this."""

    @model_validator(mode="after")
    def _square(self) -> Self:
        if {len(self.confusion), *map(len, self.confusion)} != {len(self.recall)}:
            raise ValueError("its confusion matrix does not fit its classes")
        return self


def files_of(study: Study, run: Run) -> Path:
    """Returns the folder for the scores and the model of a final run."""
    return study.folder / run_path(study.folder, run.key).stem


@dataclass(frozen=True)
class Final:
    """A final run, with all that is stored of it."""

    record: FinalRun
    study: Study
    run: Run
    scores: FinalScores

    @property
    def folder(self) -> Path:
        return files_of(self.study, self.run)

    @property
    def network(self) -> Network:
        return self.study.manifest.network(self.run.grid, self.run.depth)

    def is_within(self, budget: Budget) -> bool:
        return budget.allows(self.network, self.scores.macs - self.network.macs)

    @property
    def score(self) -> tuple[float, float, float]:
        """The test score by the run's metric, and the ends of its 95% interval."""
        scores = self.scores
        if self.run.settings.metric == "balanced":
            return scores.balanced, scores.balanced_low, scores.balanced_high
        return scores.test_acc, scores.low, scores.high


def final_in(trials: Trials) -> Final | None:
    """Returns the final run of the folder's last request, or None if there is none or its files are damaged."""
    return _stored_final(trials, trials.experiment.final if trials.experiment else None)


def latest_final_in(trials: Trials) -> Final | None:
    """Returns the final run of the last request, or the latest other if that was stopped before it had one."""
    if not trials.experiment or not trials.experiment.finals:
        return None
    return _stored_final(trials, trials.experiment.final or trials.experiment.finals[-1])


def _stored_final(trials: Trials, record: FinalRun | None) -> Final | None:
    if not (record and (study := trials.studies.get(record.folder)) and (run := study.runs.get(record.key))):
        return None
    try:
        return Final(record, study, run, read_record(FinalScores, files_of(study, run) / SCORES))
    except DamagedFileError as error:
        study.damaged[files_of(study, run) / SCORES] = error.reason
        return None
