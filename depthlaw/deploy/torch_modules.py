"""Wraps exported and trained models as PyTorch modules that do their own resizing and standardising."""

import io
import warnings
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from depthlaw.deploy.card import Card, Model, SweptRun, TrainedResNet
from depthlaw.deploy.examples import Example, Function, made_up_images, make_examples
from depthlaw.engines.pytorch.inputs import Scaler, to_model_size
from depthlaw.engines.pytorch.modules import logits_of, module_with, users_code
from depthlaw.engines.pytorch.randomness import RandomStream
from depthlaw.engines.pytorch.resnet import model_with
from depthlaw.errors import DepthlawError
from depthlaw.model.code import ModelCode
from depthlaw.model.weights import ModuleState
from depthlaw.resnet.checkpoint import Checkpoint

FINGERPRINTED_IMAGES = 2


class Classifier(nn.Module):
    """Takes float32 [image, channel, row, column] from 0 to 1 at the data's own size, and gives logits."""

    def __init__(self, model: Model, averages: bool = True) -> None:
        """If `averages` is not set, it takes images that have been averaged to the grid already."""
        super().__init__()
        self.averages = averages and isinstance(model.card.origin, SweptRun)
        self.card, self.classes, origin = model.card, model.card.classes, model.card.origin
        try:
            if isinstance(origin, SweptRun):
                self.network = module_with(
                    model.card.network(model.code), model.state, origin.settings.outside == "learned"
                )
                buffers = dict(zip(("rows", "columns"), model.card.averaging(), strict=True)) if averages else {}
                moments = (origin.mean,), (origin.sd,)
            else:
                assert isinstance(model.state, ModuleState)
                weights = {name: torch.tensor(array) for name, array in model.state.tensors.items()}
                self.network, buffers = model_with(origin.architecture, weights), {}
                moments = origin.preprocessing.mean, origin.preprocessing.sd  # type: ignore[assignment]
        except RuntimeError as error:
            raise DepthlawError("the model's weights do not fit its description. Export it again.") from error
        buffers |= {
            name: np.array(each, np.float32).reshape(-1, 1, 1)
            for name, each in zip(("mean", "sd"), moments, strict=True)
        }
        for name, array in buffers.items():
            self.register_buffer(name, torch.tensor(array))
        self.eval()
        if averages and isinstance(origin, SweptRun) and origin.fingerprint:
            images = made_up_images(len(origin.fingerprint), self.card.shape)
            if not Example(images, np.array(origin.fingerprint)).agrees_with(as_function(self, model.code)(images)):
                raise DepthlawError(
                    f"{origin.settings.model} no longer computes what it did in training, so a file or a library that "
                    "it uses has changed. Restore that as it was then."
                )

    def forward(self, images: Tensor) -> Tensor:
        logits = logits_of(self.network, self.prepared(images))
        return logits if self.card.temperature == 1 else logits / self.card.temperature

    def prepared(self, images: Tensor) -> Tensor:
        """Resizes and standardises images as they were for the network in training."""
        if self.averages:
            images = self.get_buffer("rows") @ images @ self.get_buffer("columns")
        images = (images - self.get_buffer("mean")) / self.get_buffer("sd")
        if isinstance(self.card.origin, TrainedResNet):
            images = to_model_size(images, self.card.shape, self.card.origin.preprocessing)
        return images


class _OneImage(nn.Module):
    """Takes [channel, row, column] and gives that image's logits, from a batch of some copies of it."""

    def __init__(self, classifier: Classifier, copies: int) -> None:
        super().__init__()
        self.classifier, self.copies = classifier, copies

    def forward(self, image: Tensor) -> Tensor:
        logits = self.classifier.network(self.classifier.prepared(torch.stack([image] * self.copies)))
        return logits.reshape(self.copies, -1)[0] / self.classifier.card.temperature


class Frozen(nn.Module):
    """Wraps an ONNX graph as a module, which has no parameters, and passes no gradient."""

    def __init__(self, card: Card, run: Function) -> None:
        super().__init__()
        self.card, self.classes, self.run = card, card.classes, run

    def forward(self, images: Tensor) -> Tensor:
        return torch.tensor(self.run(images.detach().float().cpu().numpy()), device=images.device)


def examples_of(checkpoint: Checkpoint, images: np.ndarray, used: float) -> tuple[Example, ...]:
    """Records a checkpoint's logits for images whose white is the share `used` of what their type can hold."""
    scaler = Scaler(checkpoint.record.intake, torch.device("cpu"))
    inputs = scaler.for_model(scaler(torch.tensor(255 * used * images).permute(0, 2, 3, 1))).numpy()
    return make_examples(images, inputs, as_function(model_with(checkpoint.record.architecture, checkpoint.weights)))


def as_function(module: nn.Module, code: ModelCode | None = None) -> Function:
    """Wraps a module as a function of NumPy images. If it draws random numbers, they are the same in every call."""

    def logits(images: np.ndarray) -> np.ndarray:
        with users_code(code, "in predicting"), torch.no_grad(), RandomStream(0).active():
            return logits_of(module.eval(), torch.tensor(images)).numpy()

    return logits


def fingerprint(model: Model) -> tuple[tuple[float, ...], ...]:
    """Returns the logits that `SweptRun.fingerprint` keeps, or none if they are not finite."""
    logits = as_function(Classifier(model), model.code)(made_up_images(FINGERPRINTED_IMAGES, model.card.shape))
    return tuple(map(tuple, logits.tolist())) if np.isfinite(logits).all() else ()


def traced_for_batches(model: Model, opset: int, source: str) -> bytes:
    """Traces a model from its averaged images, which are the input named `source`."""
    images, axes = made_up_images(2, model.card.averaged_shape()), {name: {0: "image"} for name in (source, "logits")}
    return _traced(Classifier(model, averages=False), images, model.code, opset, list(axes), axes)


def traced_for_one_image(model: Model, opset: int, copies: int) -> bytes:
    (image,), classifier = made_up_images(1, model.card.averaged_shape()), Classifier(model, averages=False)
    return _traced(_OneImage(classifier, copies), image, model.code, opset, ["image", "its_logits"], {})


def _traced(
    module: nn.Module,
    example: np.ndarray,
    code: ModelCode | None,
    opset: int,
    names: list[str],
    axes: dict[str, dict[int, str]],
) -> bytes:
    """Traces a module on an example, and returns it as ONNX. `names` are those of the input and of the output."""
    file = io.BytesIO()
    options: dict[str, Any] = {"input_names": names[:1], "output_names": names[1:], "dynamic_axes": axes}
    with (
        users_code(code, "in being traced for ONNX"),
        warnings.catch_warnings(action="ignore"),
        RandomStream(0).active(),
    ):
        # The tracing exporter needs no other package, and is in every PyTorch that depthlaw installs.
        torch.onnx.export(module.eval(), (torch.tensor(example),), file, opset_version=opset, dynamo=False, **options)  # type: ignore[arg-type]
    return file.getvalue()
