"""Shifts and flips images and erases squares from them, on their device, by random numbers from the host."""

import numpy as np
import torch
from torch import Tensor


def draw_epoch(seed: int, epoch: int, images: int) -> tuple[np.ndarray, Tensor]:
    """Returns an order of the images, and their draws for `augment`. A resumed run needs no earlier random state."""
    generator = torch.Generator().manual_seed(int(np.random.SeedSequence([seed, epoch]).generate_state(1)[0]))
    return torch.randperm(images, generator=generator).numpy(), torch.rand(images, 5, generator=generator)


def augment(images: Tensor, draws: Tensor, shift: int, flip: bool, erase: int) -> Tensor:
    """Augments standardised [image, channel, row, column]. A shift repeats the edge, and erasing leaves zeros.

    `draws` has five numbers from 0 to 1 for each image: two for the shift, one for the flip and two for the square.
    """
    count, _, height, width = images.shape
    rows = torch.arange(height, device=images.device).expand(count, -1)
    columns = torch.arange(width, device=images.device).expand(count, -1)
    shifts = (draws[:, :2] * (2 * shift + 1)).long() - shift
    from_rows = (rows + shifts[:, :1]).clamp(0, height - 1)
    from_columns = (columns + shifts[:, 1:]).clamp(0, width - 1)
    if flip:
        from_columns = torch.where(draws[:, 2:3] < 0.5, width - 1 - from_columns, from_columns)
    from_images = torch.arange(count, device=images.device)[:, None, None]
    pixels = images.permute(0, 2, 3, 1)[from_images, from_rows[:, :, None], from_columns[:, None]]
    if erase:
        in_rows = (rows + 0.5 - draws[:, 3:4] * height).abs() < erase / 2
        in_columns = (columns + 0.5 - draws[:, 4:] * width).abs() < erase / 2
        pixels = pixels.masked_fill((in_rows[:, :, None] & in_columns[:, None])[..., None], 0)
    return pixels.permute(0, 3, 1, 2)
