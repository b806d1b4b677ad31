"""Fits a run to a deadline, by moving the end of its schedule as the machine's real speed shows."""

import math
import time
from collections.abc import Callable

from depthlaw.settings.study import Settings

SCORING_EPOCHS = 0.5
"""Scoring all the images after the last epoch takes about this many epochs' time."""
TOLERANCE = 0.08
"""The run's length changes only if it is wrong by this share of the epochs left, so that few changes are stored."""


class Pacer:
    """Decides after each epoch how many a run is to have. It records each change, so the run can be trained again."""

    def __init__(self, epochs: int, most_epochs: int, time_left: Callable[[], float]) -> None:
        self.most_epochs, self.time_left = most_epochs, time_left
        self.horizons = [(0, epochs)]
        self._starts: list[float] = []

    @property
    def epochs(self) -> int:
        return self.horizons[-1][1]

    @property
    def epochs_done(self) -> int:
        return max(0, len(self._starts) - 1)

    def __call__(self, done: int) -> int:
        self._starts.append(time.monotonic())
        if 0 < done < self.epochs:
            recent = min(done, max(3, (self.epochs - done) // 2))
            seconds = (self._starts[-1] - self._starts[-1 - recent]) / recent
            fitting = min(self.most_epochs - done, self.time_left() / seconds - SCORING_EPOCHS)
            left = max(1, math.floor(fitting))  # one more epoch at least, in which the rate falls to zero
            if abs(done + left - self.epochs) > TOLERANCE * (self.epochs - done):
                self.horizons.append((done, done + left))
        return self.epochs

    def paced(self, settings: Settings) -> Settings:
        """Returns the settings with which the same run needs no clock."""
        horizons = tuple(self.horizons) if self.horizons[1:] else None
        return settings.model_copy(update={"epochs": self.epochs, "horizons": horizons})
