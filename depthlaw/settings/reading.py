"""The settings that name some data, and say how to read files that can be read in several ways."""

from typing import Annotated, Literal

from pydantic import Field

from depthlaw.errors import DepthlawError
from depthlaw.settings.declare import Options, Setting
from depthlaw.settings.recipe import GROUPING_SPLITS
from depthlaw.settings.values import Text

BY_FOLDERS, BY_NAMES = "folders", "names"
"""The values of `labels` that are not files."""
Fit = Literal["squeeze", "crop"]


class Reading(Options):
    """Which files are the images, where their labels and groups are, and how they are shaped."""

    images: Annotated[
        Text | None,
        Setting(
            "GLOB", "Read only the files whose path within the data matches this pattern. A leading ! excludes them."
        ),
    ] = None
    labels: Annotated[
        Text | None,
        Setting(
            "FILE|folders|names",
            "Where image files get their labels: a table, their folders, or the start of their names.",
        ),
    ] = None
    label_column: Annotated[
        Text | None,
        Setting("COLUMN", "The name of the column or array that holds the labels, or first or last for its position."),
    ] = None
    group_column: Annotated[
        Text | None,
        Setting(
            "COLUMN", "Images that share a value of this column, such as a patient, stay on one side of the split."
        ),
    ] = None
    fit: Annotated[
        Fit | None,
        Setting(
            "squeeze|crop",
            "How photos of another shape are brought to the images' shape: whole, or cut down to their centre.",
            "squeeze, or that of the stored results or model",
        ),
    ] = None

    def reading(self) -> "Reading":
        """The `Reading` settings alone, taken from a config that has others too."""
        return Reading(**{key: getattr(self, key) for key in Reading.model_fields})


AS_FOUND = Reading()


class _Source(Options):
    data: Annotated[
        Text,
        Field(min_length=1),
        Setting(
            "NAME|PATH",
            "The labelled images: a file, folder or zip of your own, or fashion-mnist, sample, mnist, cifar10 or "
            "cifar100.",
            axis=True,
        ),
    ] = "fashion-mnist"


class DataChoice(Reading, _Source):
    """Some data, and how to read it."""

    def check_groups_are_kept_by(self, split: str) -> None:
        if self.group_column and split not in GROUPING_SPLITS:
            raise DepthlawError(f"the {split} split would ignore group_column. Give --split separated.")
