"""Trains a sweep's pretrained network, which comes down to fitting a head to the features of its frozen blocks."""

from functools import partial

import numpy as np
import torch

from depthlaw.data.grids import GridData
from depthlaw.engines.base import Progress
from depthlaw.engines.pytorch.devices import one_thread
from depthlaw.engines.pytorch.features import Backbone, FeatureStore
from depthlaw.engines.pytorch.hub import from_hub, weights_identity
from depthlaw.engines.pytorch.resnet import FrozenResNet
from depthlaw.errors import DepthlawError
from depthlaw.model.linear_head import fit_head
from depthlaw.model.pretrained import PretrainedNetwork, unsupported
from depthlaw.model.weights import ModuleState, Weights
from depthlaw.settings.study import Settings
from depthlaw.settings.sweep import Recipe

PREDICTED_AT_ONCE = 4096


def load_backbone(network: PretrainedNetwork, sha256: str | None, device: torch.device) -> Backbone:
    """Loads all the blocks of a network. Its weights file must have this hash, if one is given."""
    if sha256 and sha256 != (found := weights_identity(network.model, network.revision)[0]):
        raise DepthlawError(
            f"the weights of {network.model} have the hash {found[:12]} here, and the study was made with "
            f"{sha256[:12]}. Restore those in the Hugging Face cache, or sweep again into another --out."
        )
    model, preprocessing, _ = from_hub(network.model, network.revision)
    whole = network.whole().architecture.model_copy(update={"classes": model.architecture.classes})
    if model.architecture != whole:
        raise unsupported(network.model)
    with torch.device("meta"):
        module = FrozenResNet(whole, network.grid)
    moments = {"mean": preprocessing.mean, "sd": preprocessing.sd}
    buffers = {name: torch.tensor(each).view(-1, 1, 1) for name, each in moments.items()}
    module.load_state_dict(model.state_dict() | buffers, assign=True)
    return Backbone(module, device)


class FrozenTrainer:
    """Has the methods of every engine's `Trainer`. Its one epoch fits the head to convergence, and takes no rates."""

    def __init__(
        self, device: torch.device, network: PretrainedNetwork, recipe: Recipe, data: GridData, progress: Progress
    ) -> None:
        self.network, self.balance, self.data, self.progress = network, recipe.balance, data, progress
        sha256 = recipe.model_sha256 if isinstance(recipe, Settings) else None
        self.store: FeatureStore = data.derived.setdefault((network.model, sha256, device), FeatureStore())
        with one_thread():
            self.backbone = self.store.backbone(partial(load_backbone, network, sha256, device))

    def features(self, places: np.ndarray, training: bool) -> np.ndarray:
        """Returns what the head reads for the images at these places in the data."""
        with one_thread():
            advance = partial(self.progress.advance, training=training)
            return self.store.features(self.network, self.data, places, advance)

    def epoch(self, orders: np.ndarray, rates: np.ndarray) -> np.ndarray:
        (order,), data, classes = orders, self.data, self.network.classes
        features = self.features(np.arange(data.n_train), training=True)
        self.head = fit_head(
            features, data.labels[: data.n_train], classes, order, lambda: self.progress.advance(0, True)
        )
        if self.balance:  # adding the log shares to the logits during the fit would only have moved the bias by them
            self.head = self.head._replace(bias=self.head.bias - data.log_shares(classes))
        return np.array([self.head.loss])

    def predict(self) -> np.ndarray:
        places, guesses = np.arange(len(self.data.labels)), []
        for some in np.array_split(places, -(-len(places) // PREDICTED_AT_ONCE)):
            logits = self.head.logits(self.features(some, training=False))
            guesses.append(np.where(np.isfinite(logits).all(axis=1), logits.argmax(axis=1), -1))
        return np.concatenate(guesses)[None]

    def weights(self) -> list[Weights | ModuleState]:
        stages = enumerate(self.network.architecture.layers, 1)
        blocks = tuple(f"layer{stage}.{index}." for stage, count in stages for index in range(count))
        tensors = self.backbone.tensors
        kept = {name: each for name, each in tensors.items() if not name.startswith("layer") or name.startswith(blocks)}
        return [ModuleState(kept | {"fc.weight": self.head.weight, "fc.bias": self.head.bias})]
