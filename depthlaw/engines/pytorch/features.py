"""Passes each image through a pretrained network once, and keeps the pooled features of every block."""

import threading
from collections.abc import Callable
from typing import cast

import numpy as np
import torch

from depthlaw.data.grids import GridData, ScaledOnDemand
from depthlaw.engines.pytorch.devices import inference_batch
from depthlaw.engines.pytorch.precision import true_fp32
from depthlaw.engines.pytorch.resnet import FrozenResNet, folded
from depthlaw.model.pretrained import PretrainedNetwork

CPU_BATCH_PIXELS = 1 << 18
"""A batch on a CPU has about this many pixels. Smaller ones are slower, and larger ones delay an interrupt."""


def pass_batch(device: torch.device, grid: int) -> int:
    """Returns how many images pass through the network at once."""
    return min(256, CPU_BATCH_PIXELS // grid**2) if device.type == "cpu" else inference_batch(device, grid, grid)


class Backbone:
    """Holds a whole pretrained network: its weights as they came, and a copy on a device that gives features."""

    def __init__(self, module: FrozenResNet, device: torch.device) -> None:
        self.device, self.tensors = device, {name: each.numpy() for name, each in module.state_dict().items()}
        self._folded = cast(FrozenResNet, folded(module, device))

    def features(self, images: np.ndarray, grid: int) -> np.ndarray:
        """Returns [image, feature] for images from 0 to 1, with the channel means of one block after another."""
        with true_fp32(), torch.no_grad():
            return self._folded.block_means(torch.from_numpy(images).to(self.device), grid).cpu().numpy()


class FeatureStore:
    """Keeps one network's features of one dataset's images. Threads that want the same images share the work."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._backbone: Backbone | None = None
        self._rows: dict[tuple[object, ...], np.ndarray] = {}
        self._under_way: set[tuple[object, ...]] = set()

    def __reduce__(self) -> tuple[type, tuple[()]]:
        """Data that is sent to another process arrives with an empty store."""
        return FeatureStore, ()

    def backbone(self, load: Callable[[], Backbone]) -> Backbone:
        """Returns the network, which the first caller loads."""
        with self._changed:
            self._backbone = self._backbone or load()
            return self._backbone

    def features(
        self, network: PretrainedNetwork, data: GridData, places: np.ndarray, advance: Callable[[int], None]
    ) -> np.ndarray:
        """Returns what the network's head reads for some of the data's images, and computes what is not yet kept.

        `advance` is told of each batch of images, and may raise to end the pass.
        """
        source, backbone = data.source, self._backbone
        assert isinstance(source, ScaledOnDemand) and backbone
        wanted = {at: (network.grid, source.detail, int(source.indices[at])) for at in places.tolist()}
        size = pass_batch(backbone.device, network.grid)
        batches = [places[start : start + size].tolist() for start in range(0, len(places), size)]
        # The first round passes over what other threads have begun. The second waits for that, or takes it over.
        for waiting in (False, True):
            for batch in batches:
                advance(0 if waiting else len(batch))
                if mine := self._claim({at: wanted[at] for at in batch}, waiting):
                    found = {}
                    try:
                        rows = backbone.features(data.take(np.array(list(mine))), network.grid)
                        found = dict(zip(mine.values(), rows, strict=True))
                    finally:
                        with self._changed:
                            self._rows |= found
                            self._under_way.difference_update(mine.values())
                            self._changed.notify_all()
        end = network.features_so_far
        return np.stack([self._rows[key][end - network.features : end] for key in wanted.values()])

    def _claim(self, wanted: dict[int, tuple[object, ...]], waiting: bool) -> dict[int, tuple[object, ...]]:
        """Returns those of the images that are neither kept nor under way, which the caller has then to compute."""
        with self._changed:
            if waiting:
                self._changed.wait_for(lambda: self._under_way.isdisjoint(wanted.values()))
            mine = {at: key for at, key in wanted.items() if key not in self._rows and key not in self._under_way}
            self._under_way.update(mine.values())
            return mine
