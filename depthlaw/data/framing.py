"""The size and shape that photos are brought to."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from depthlaw.settings.reading import Fit

LARGEST_KEPT = 256
RESIZED = 128
MOST_ENLARGED = 2

Size = tuple[int, int]
"""A height and a width."""


def fit_for(given: Fit | None, stored: Fit | None) -> Fit | None:
    """The fit that the user has given, or else that of the stored results or model which the photos are for."""
    return stored if given in (None, stored or "crop") else given


@dataclass(frozen=True)
class Framing:
    fit: Fit | None = "squeeze"
    """Results and models from before format 4 store no fit. None stands for how their photos were read: cropped, on
    white wherever they are transparent, and with any overshoot of the resizing filter."""
    side: int | None = None
    """Large photos are shrunk to this side, in place of `RESIZED`."""
    grid: int = 0
    """The largest grid that the photos must serve."""
    size: Size | None = None
    """The size that a trained model takes. It overrides the side and the grid."""

    def size_for(self, sizes: Sequence[Size]) -> tuple[Size, int | None]:
        """Returns the size for photos of these sizes, and their usual side if that enlarges them for the grid.

        Small photos keep their size if all have it, and squeezed ones also if most do. Others become squares.
        """
        if self.size:
            return self.size, None
        (commonest, count), most = Counter(sizes).most_common(1)[0], self.side or RESIZED
        usual = sorted(map(min, sizes))[len(sizes) // 2]
        is_the_rule = count == len(sizes) or (self.fit == "squeeze" and 2 * count > len(sizes) and usual <= most)
        size = commonest if is_the_rule and max(commonest) <= LARGEST_KEPT else (min(most, usual),) * 2
        if max(RESIZED, min(size)) < self.grid <= MOST_ENLARGED * usual:
            return (self.grid, self.grid), usual if usual < self.grid else None
        return size, None

    def size_to_hold(self, size: Size) -> Size:
        """The size at which to hold a photo until the others' sizes are known. Only a large one is shrunk."""
        side = max(self.side or RESIZED, self.grid) if self.fit else LARGEST_KEPT
        return self.size or (size if min(size) <= max(side, LARGEST_KEPT) else (side, side))

    def note(self, size: Size) -> str:
        how = "scaled whole" if self.fit == "squeeze" else "cropped to its centre and scaled"
        return f"Each image was {how} to {size[0]}x{size[1]}."
