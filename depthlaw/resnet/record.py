"""Records what is known about a trained ResNet besides its weights. Nothing here needs torch."""

from pathlib import Path
from typing import Any, Literal

from pydantic import Field

from depthlaw.data.dataset import Dataset
from depthlaw.data.info import DataInfo
from depthlaw.data.pixel_scale import PixelScale
from depthlaw.data.sources import DataFinder
from depthlaw.errors import DepthlawError
from depthlaw.settings.reading import Reading
from depthlaw.settings.resnet import Architecture, Preprocessing, ResNetRecipe
from depthlaw.store.study import RESNET
from depthlaw.support.records import Record, is_absent, read_record


class Epoch(Record):
    loss: float
    train_acc: float
    """The accuracy on the augmented images, counted while they were trained on."""
    val_acc: float | None
    seconds: float


class ResNetRecord(Record):
    format: int = 1
    architecture: Architecture
    recipe: ResNetRecipe
    data: DataInfo
    data_sha256: str
    split: Literal["official", "stratified", "separated"] = "official"
    n_train: int
    intake: Preprocessing
    precision: Literal["fp32", "bf16"]
    hardware: str
    versions: dict[str, str]
    history: tuple[Epoch, ...] = ()
    test_acc: float | None = None
    """The test accuracy is measured once, after the last epoch."""
    value_range: tuple[float, float] = (0, 255)
    """The values that black and white had in the data's files."""
    pixels: PixelScale | None = None
    """How much of that range the pixels used, which an exported model remembers."""
    pretrained: str | None = None
    """The model on the Hugging Face Hub that it started from. Its images are then resized to fit."""
    revision: str | None = Field(None, exclude_if=is_absent)
    """The commit on the Hub that has those weights."""
    fitted_head: bool = False
    """If this is set, training began with a head fitted to the pretrained features, and keeps BatchNorm's moments."""

    @property
    def epochs_left(self) -> int:
        return self.recipe.epochs - len(self.history)

    def photo_side(self) -> int | None:
        """Returns the side that photos are read at for a pretrained model, and None for any other."""
        return self.intake.shape[0] if self.pretrained else None

    def find_data(self, data: str | None, reading: Reading) -> Dataset:
        """Returns the data that the model was trained on, from the path `data` unless it is built in."""
        finder = DataFinder([data] if data else [], reading, self.photo_side())
        return finder.find(self.data, self.data_sha256, self.split)

    def settings(self) -> dict[str, Any]:
        """Returns the settings that must be equal for one command to resume another's training."""
        others = {
            "data": self.data_sha256,
            "split": self.split if self.split != "official" else None,
            "n_train": self.n_train,
            "precision": self.precision,
            "pretrained": self.pretrained,
            "fitted_head": self.fitted_head or None,
        }
        return others | {"size": self.photo_side()} | dict(self.architecture) | dict(self.recipe)

    def summary(self) -> str:
        data = "the bundled sample" if self.data.is_sample else self.data.name
        state = "not finished" if self.test_acc is None else f"test accuracy {self.test_acc:.4f}"
        name = self.pretrained or self.architecture.label
        return f"{name} on {data}, {len(self.history)} of {self.recipe.epochs} epochs, {state}"


def one_line(folder: Path) -> str:
    """Returns a line on the ResNet in a folder for a report, or else the reason that it cannot be read."""
    try:
        return read_record(ResNetRecord, folder / RESNET).summary()
    except DepthlawError as error:
        return str(error)
