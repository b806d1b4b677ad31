"""An exported model carries a card, which says how it was trained and what input it takes."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Literal, NamedTuple

import numpy as np
from pydantic import Field

from depthlaw.data.averaging import averaged_side, averaging_shares
from depthlaw.data.bounds import MAX_SIDE
from depthlaw.data.pixel_scale import PixelScale
from depthlaw.deploy.examples import Example
from depthlaw.errors import DepthlawError
from depthlaw.model.code import IN_MEMORY, ModelCode
from depthlaw.model.families import network_of
from depthlaw.model.layered import LayeredNetwork
from depthlaw.model.network import Network
from depthlaw.model.weights import ModuleState, Weights
from depthlaw.resnet.as_layers import from_pytorch, layered
from depthlaw.settings.goal import Goal
from depthlaw.settings.reading import Fit
from depthlaw.settings.resnet import Architecture, Preprocessing
from depthlaw.settings.study import Settings
from depthlaw.settings.sweep import RunKey
from depthlaw.support.records import DamagedFileError, Record, is_absent

Side = Annotated[int, Field(ge=1, le=MAX_SIDE)]


class SweptRun(Record):
    """Names the run of a sweep that a model came from, and says how an image becomes its input."""

    settings: Settings
    key: RunKey
    channels: int
    mean: float
    sd: float
    """The mean and the standard deviation are those of the training images at the grid, on a scale of 0 to 1."""
    goal: Goal | None = None
    """The run was chosen within this budget and margin."""
    imports: dict[str, str] = Field(default_factory=dict)
    """For a user's model, this has the SHA-256 of each of the user's own modules that its file imports, by name."""
    fingerprint: tuple[tuple[float, ...], ...] = ()
    """These are the logits of a user's model for some made-up images. They show a change in anything that it uses."""


class TrainedResNet(Record):
    architecture: Architecture
    preprocessing: Preprocessing


class Card(Record):
    """A model takes float32 [image, channel, row, column] from 0 to 1, and gives logits."""

    format: int = 2
    shape: tuple[Side, Side, Literal[1, 3]]
    """An image has this height, width and number of channels."""
    classes: tuple[str, ...]
    value_range: tuple[float, float] = (0, 255)
    """These are the values of black and white in the data as it was stored, which the model takes as 0 and 1."""
    pixels: PixelScale | None = None
    fit: Fit | None = Field(None, exclude_if=is_absent)
    """How images of another shape are brought to the model's: see `Framing`."""
    acc: float | None
    """This is the model's accuracy on the images that were kept out of its training."""
    balanced_acc: float | None = None
    """This is the mean of the classes' recalls on those images, if the model's study went by that metric."""
    origin: SweptRun | TrainedResNet
    int8: bool = False
    """If this is set, the model was quantised, and its accuracies are those that it has left."""
    temperature: float = Field(1, gt=0, exclude_if=lambda temperature: temperature == 1)
    """The network's logits are divided by this, so that the probabilities are as high as the model is right."""
    weights_sha256: str | None = None
    """This hashes the tensors of a safetensors file, or the graph of an ONNX file. Writing the file sets it."""

    def pixel_scale(self) -> PixelScale:
        if self.pixels:
            return self.pixels
        moments = self.origin if isinstance(self.origin, SweptRun) else self.origin.preprocessing
        return PixelScale.estimate(self.value_range, float(np.mean(moments.mean)), float(np.mean(moments.sd)))

    def check_weights(self, sha256: str, path: Path) -> None:
        if self.weights_sha256 not in (None, sha256):
            raise DamagedFileError(path, "its weights do not match their hash")

    def run(self) -> SweptRun:
        assert isinstance(self.origin, SweptRun)
        return self.origin

    def network(self, code: ModelCode | None = None) -> Network:
        """Returns the network that was trained. `code` is the user's function, which the user has to name again."""
        run = self.run()
        code = same_code(run.settings, run.imports, code)
        network = network_of(run.settings, run.key.grid, run.key.depth, self.shape[2], len(self.classes), code)
        return replace(network, channels=run.channels)

    def averaged_shape(self) -> tuple[int, int, int]:
        """Returns the shape of an image once it is averaged to the grid. A ResNet from a checkpoint has no grid."""
        if not isinstance(self.origin, SweptRun):
            return self.shape
        side = averaged_side(self.shape, self.origin.key.grid)
        return side, side, self.shape[2]

    def averaging(self) -> tuple[np.ndarray, np.ndarray]:
        """Returns the matrices that bring an image to the grid, as `rows @ image @ columns`."""
        run = self.run()
        side = self.averaged_shape()[0]
        rows, columns = (averaging_shares(size, side, run.settings.detail) for size in self.shape[:2])
        return rows, columns.T


def same_code(settings: Settings, imports: dict[str, str], code: ModelCode | None) -> ModelCode | None:
    """Refuses a user's model unless they have named the very file that it was trained with, importing the same."""
    if not settings.family.needs_code:
        return None
    if code is None:
        in_memory = settings.model.startswith(IN_MEMORY)
        cure = "Give that function from Python, as model=." if in_memory else f"Give --model PATH/TO/{settings.model}."
        raise DepthlawError(
            f"this model is built by {settings.model}, and depthlaw runs only code that you name. {cure}"
        )
    if (code.sha256, code.function) != (settings.model_sha256, settings.model.rpartition(":")[2]):
        raise DepthlawError(f"{code.label} is not the {settings.model} that was trained. Give it as it was then.")
    code.check_imports(imports, "Restore it as it was then.")
    return code


class Layers(NamedTuple):
    """A model as a list of layers. Its images are averaged to the grid, by way of any `detail`, and standardised."""

    network: LayeredNetwork
    weights: Weights
    mean: tuple[float, ...]
    sd: tuple[float, ...]
    """There is one mean and one deviation, or one for each channel."""
    detail: int | None = None


@dataclass(frozen=True)
class Model:
    card: Card
    state: Weights | ModuleState
    code: ModelCode | None = None
    examples: tuple[Example, ...] = ()
    """These are the trained model's own answers. A model that was read from an exported file has none."""

    def at_temperature(self, temperature: float) -> "Model":
        """Returns the model with its logits divided by the temperature."""
        changes: dict[str, object] = {"temperature": temperature, "format": self.card.format if temperature == 1 else 4}
        if isinstance(run := self.card.origin, SweptRun) and run.fingerprint:
            scaled = tuple(tuple(logit / temperature for logit in logits) for logits in run.fingerprint)
            changes["origin"] = run.model_copy(update={"fingerprint": scaled})
        examples = (
            Example(images, answers if answers.ndim == 1 else answers / temperature)
            for images, answers in self.examples
        )
        return replace(self, card=self.card.model_copy(update=changes), examples=tuple(examples))

    def layers(self) -> Layers | None:
        """Returns the model as layers, which need no PyTorch, or None if it exists only as a PyTorch module."""
        if isinstance(origin := self.card.origin, SweptRun):
            if isinstance(self.state, Weights) and isinstance(network := self.card.network(), LayeredNetwork):
                return Layers(network, self.state, (origin.mean,), (origin.sd,), origin.settings.detail)
            return None
        intake = origin.preprocessing
        if not (resnet := layered(origin.architecture, intake)):
            return None
        try:
            return Layers(resnet, from_pytorch(resnet, self.state.tensors), intake.mean, intake.sd)
        except (KeyError, ValueError) as error:
            raise DepthlawError("the model's weights do not fit its description. Export it again.") from error
