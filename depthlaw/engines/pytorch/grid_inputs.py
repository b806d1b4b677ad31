"""Brings batches of a sweep's images to a module's device."""

from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise

import numpy as np
import torch
from torch import Tensor

from depthlaw.data.grids import GridData
from depthlaw.model.moves import moved


class GridInputs:
    """Keeps the images on the device if the host keeps them as float32, and otherwise sends each batch as it comes."""

    def __init__(self, data: GridData, device: torch.device) -> None:
        self.data, self.device = data, device
        self.uploaded = torch.from_numpy(data.images).to(device) if data.is_held else None

    def batches(self, order: np.ndarray, sizes: Sequence[int], moves: Tensor | None = None) -> Iterator[Tensor]:
        """Yields copies of the images in `order`, each with its move if there are `moves`. Nothing waits for a GPU."""
        on_device = torch.tensor(order, dtype=torch.long, device=self.device)
        places = torch.arange(max(*sizes, *self.data.source.shape[1:]), device=self.device)
        moves = None if moves is None else moves.to(self.device, torch.long)
        for start, end in pairwise(accumulate(sizes, initial=0)):
            if self.uploaded is None:
                images = torch.from_numpy(self.data.take(order[start:end]))
                images = (
                    images.pin_memory().to(self.device, non_blocking=True) if self.device.type == "cuda" else images
                )
            else:
                images = self.uploaded[on_device[start:end]]
            yield images if moves is None else moved(images, moves[start:end], places)
