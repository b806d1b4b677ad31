"""The settings that a study stores, which are its identity."""

from typing import Any, Literal

from pydantic import SerializerFunctionWrapHandler, model_serializer

from depthlaw.settings.recipe import NEUTRAL, Recipe
from depthlaw.settings.values import Count

TestPart = Literal["unused", "held_out"]
OF_FIND = {"test_part": None, "horizons": None}
"""The settings that only `find` gives a value, with the value that they have in a sweep."""
LATER = {key: setting for key, setting in Recipe.declared().items() if setting.format > 1}
"""These settings were added after the first result format."""


class Settings(Recipe):
    """Everything but grid, depth and seed that decides a run's results. Equal settings mean the same study."""

    data: str
    """SHA-256 of the data's content."""
    n_train: Count
    n_test: Count
    arithmetic: str
    """The version of the bit-exact arithmetic, or the name of an engine that is not bit-exact."""
    model_sha256: str | None = None
    """SHA-256 of a pretrained model's weights, or of the file of a user's model, whose `model` then has no path."""

    test_part: TestPart | None = None
    """A run is also scored on the data's test part, unless that is `unused` or stands in for the `held_out` images."""
    horizons: tuple[tuple[int, Count], ...] | None = None
    """If a run was paced by the clock: from each of these epochs on, its schedule aimed to end after so many."""

    def horizon(self, epoch: int) -> int:
        """Returns the number of epochs that the schedule aims at, once this many are done."""
        return [aim for start, aim in ((0, self.epochs_trained()), *(self.horizons or ())) if start <= epoch][-1]

    def differences(self, other: "Settings") -> list[str]:
        return [key for key, mine in self if mine != getattr(other, key)]

    def format(self) -> int:
        """The earliest result format that can hold these settings."""
        if self.split == "separated" or (self.residual and self.family.is_made_of_units):
            return 4
        of_find = self.test_part or self.horizons or (self.values_target and self.macs_target)
        formats = [each.format for key, each in LATER.items() if getattr(self, key) != NEUTRAL[key]]
        return max(3 if of_find or self.split == "stratified" else 1, self.family.format, *formats)

    def listed(self) -> dict[str, Any]:
        """The settings as reports list them: those of format 3 appear only where they are not neutral."""
        unlisted = {key: NEUTRAL[key] for key, each in LATER.items() if each.format >= 3} | OF_FIND
        idle = self.family.idle_settings
        return {key: value for key, value in self if (key, value) not in unlisted.items() and key not in idle}

    @model_serializer(mode="wrap")
    def _without_later_neutrals(self, handler: SerializerFunctionWrapHandler) -> dict[str, Any]:
        later = {key: NEUTRAL[key] for key in (*LATER, *self.family.idle_settings)} | {"model_sha256": None} | OF_FIND
        return {key: value for key, value in handler(self).items() if (key, value) not in later.items()}
