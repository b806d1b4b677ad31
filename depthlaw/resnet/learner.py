"""What `depthlaw resnet` asks of whichever engine trains or scores a checkpoint."""

from collections.abc import Generator
from typing import Any, Literal, Protocol

import numpy as np

from depthlaw.resnet.checkpoint import Checkpoint
from depthlaw.resnet.record import ResNetRecord

Part = Literal["held_out", "test"]


class Learner(Protocol):
    unused_gpu: str | None
    outcome: tuple[float, float]
    """The mean loss and the accuracy of the last epoch, on the images as they were trained on."""

    def provenance(self) -> dict[str, Any]:
        """Returns the fields of a new record that say where it trains."""

    def start(self, record: ResNetRecord, checkpoint: Checkpoint | None) -> None: ...

    def epoch(self, number: int) -> Generator[float, None, None]:
        """Trains an epoch, counted from 0, and yields the share of it that is done."""

    def guesses(self, part: Part) -> np.ndarray:
        """Returns the class that the model now gives to each image of a part of the data."""

    def checkpoint(self, record: ResNetRecord) -> Checkpoint:
        """Returns the state after an epoch, which the record does not have yet."""
