"""Brings batches of a sweep's images to a module's device."""

import torch
from torch import Tensor

from depthlaw.data.grids import GridData


class GridInputs:
    """Keeps the images on the device if the host keeps them as float32, and otherwise sends each batch as it comes."""

    def __init__(self, data: GridData, device: torch.device) -> None:
        self.data, self.device = data, device
        self.uploaded = torch.from_numpy(data.images).to(device) if data.is_held else None

    def batch(self, indices: Tensor, lines: Tensor | None = None) -> Tensor:
        """Returns a copy of some images. If there are `lines`, from `moves.source_lines`, the images are moved."""
        if self.uploaded is None:
            images = torch.from_numpy(self.data.take(indices.cpu().numpy())).to(self.device)
        else:
            images = self.uploaded[indices]
        if lines is None:
            return images
        rows, columns = lines.long().unbind(1)
        places = (rows[:, :, None] * images.shape[3] + columns[:, None]).flatten(1)
        return images.flatten(2).gather(2, places[:, None].expand(-1, images.shape[1], -1)).view(images.shape)
