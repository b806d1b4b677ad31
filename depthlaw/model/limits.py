"""Refuses networks and data that are larger than depthlaw takes. docs/data.md lists the limits."""

from depthlaw.data.dataset import Dataset
from depthlaw.data.framing import RESIZED
from depthlaw.data.grids import MOST_HELD_BYTES
from depthlaw.errors import DepthlawError
from depthlaw.model.network import Network
from depthlaw.model.pretrained import PretrainedNetwork, count_blocks
from depthlaw.settings.recipe import Recipe
from depthlaw.support import machine

MAX_CHANNELS = 4096
MAX_HIDDEN = 1 << 21
MAX_VALUES = 250_000_000
MAX_GRID_BYTES = 16 * 10**9


def check_network(network: Network) -> None:
    """Refuses a network that is past a limit. The limits keep every index into its weights within 32 bits."""
    if isinstance(network, PretrainedNetwork) and network.depth > (blocks := count_blocks(network.model)):
        raise DepthlawError(
            f"{network.model} has {blocks} blocks, so it has no depth {network.depth}. Give --depths within 1-{blocks}."
        )
    for size, limit, what in (
        (network.channels, MAX_CHANNELS, "channels"),
        (network.hidden, MAX_HIDDEN, "values in a hidden layer"),
        (network.values, MAX_VALUES, "stored values"),
    ):
        if size > limit:
            raise DepthlawError(
                f"grid {network.grid} at depth {network.depth} would have {size:,} {what}; the limit is {limit:,}. "
                "Lower the width or --depths."
            )


def check_grid_data(dataset: Dataset, recipe: Recipe, images: int, grid: int) -> None:
    """Refuses a grid that is too large for the model or the images, or at which they would not fit in memory."""
    if recipe.family.prepares_images:
        return  # it enlarges small images, and takes them a batch at a time
    _, height, width, channels = dataset.images.shape
    if grid > (side := min(height, width)):
        read_so = " Photos are enlarged for a grid, but no more than twice." * (grid > RESIZED)
        raise DepthlawError(
            f"grid {grid} is larger than the images of {dataset.name}, which are {height}x{width}.{read_so} "
            f"Give --grids of at most {side}."
        )
    if problem := recipe.problem_at(grid):
        raise DepthlawError(problem)
    size = 4 * images * channels * grid**2
    if size > MOST_HELD_BYTES and not recipe.family.needs_images_in_memory:
        return  # the images are scaled a batch at a time
    for most, what in ((MAX_GRID_BYTES, "the limit is"), (machine.free_bytes(), "the free memory is")):
        if size > most:
            raise DepthlawError(
                f"{images:,} images at grid {grid} take {size / 1e9:.1f} GB; {what} {most / 1e9:.1f} GB. "
                "Lower --n-train, --n-test or --grids."
            )
