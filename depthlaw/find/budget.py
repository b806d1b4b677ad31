"""Turns a budget into a target for the MACs, to which the runs of `find` are as wide as they can be."""

from bisect import bisect_left
from collections.abc import Sequence

from depthlaw.data.averaging import resizing_macs
from depthlaw.errors import DepthlawError
from depthlaw.find.candidates import Depths, usual_grids
from depthlaw.model.widths import narrowest
from depthlaw.search.base import Place, Setup
from depthlaw.store.experiment import FindRequest

WELL_USED = 0.85
"""A network that RAM and flash leave this share of its MACs needs no other shape."""


class Macs:
    """The bounds on a model's MACs when only the time decides them."""

    least, most = 200_000, 10**9
    for_an_image = 100_000
    """More than this for each training image, or for each pixel of one, would be wasted."""
    first_timed = 2_000_000
    """The search for the width that the time allows starts here."""


def within(value: float, bounds: tuple[int, int]) -> int:
    """Returns the value to two digits, within the bounds. If they cross, the upper one holds."""
    return min(bounds[1], max(bounds[0], int(float(f"{value:.2g}"))))


class Widths:
    def __init__(self, base: Setup, request: FindRequest, usable: int) -> None:
        """`usable` counts the images outside the test part. A budget for a device that nothing fits is refused."""
        self.request, self.usable, self.shape = request, usable, base.dataset.images.shape[1:]
        self.base, self.guide = base, base.training.family.guide
        """`base` has the settings that every run shares, with any that suit the device."""
        if request.is_for_a_device():
            self._check_device()
            most = self._most_macs(request.grids or ())
            shapes = [base.changed(**settings) for settings in ({}, *self.guide.for_little_flash)]
            self.base = max(shapes, key=lambda each: min(WELL_USED * most, self._on_device(each, most)))

    def _check_device(self) -> None:
        training, place = self.base.training, (self.grids(Macs.least)[0], self.guide.depths[0])
        smallest = narrowest(self.base.network(*place)) if training.family.is_made_of_units else None
        if not (smallest and smallest.footprint):
            raise DepthlawError(
                f"{training.model} has no form for a microcontroller. Leave out --model, or --max-ram and --max-flash."
            )
        if not self.request.fits_device(smallest):
            ram, flash = smallest.footprint
            raise DepthlawError(
                f"no model is within the budget: the smallest model needs {ram:,} bytes of RAM and {flash:,} of flash. "
                "Raise --max-ram or --max-flash."
            )

    def _most_macs(self, grids: Sequence[int]) -> int:
        """Returns what the budget leaves for the network, once the images are resized to any of these grids."""
        if not self.request.max_macs:
            return within(Macs.for_an_image * min(self.usable, self.shape[0] * self.shape[1]), (Macs.least, Macs.most))
        resizing, grid = max(((resizing_macs(self.shape, grid), grid) for grid in grids), default=(0, 0))
        if resizing >= self.request.max_macs:
            raise DepthlawError(
                f"no model is within the budget, since resizing the images to {grid}x{grid} takes {resizing:,} "
                "multiplies. Raise --max-macs, or give --grids that divide the images' sides."
            )
        return self.request.max_macs - resizing

    def grids(self, macs: int | None) -> Sequence[int]:
        """Returns the user's grids, or else the usual ones that are larger than any shift that the user gave."""
        usual = usual_grids(self.shape, self.guide, macs)
        return self.request.grids or [grid for grid in usual if grid > self.base.training.shift] or usual[-1:]

    def filling(self, setup: Setup, macs: int) -> Setup:
        """Returns the setup with models that are as wide as these MACs and the budget for values allow."""
        return setup.changed(channels=None, macs_target=macs, values_target=self.request.max_values)

    def likeliest_place(self, setup: Setup, macs: int | None) -> Place:
        return Depths(setup, self.request).likeliest_place(self.grids(macs))

    def _on_device(self, setup: Setup, most: int, place: Place | None = None) -> int:
        """Returns the most MACs at which the model fits the device: at a place, or at the likeliest one."""

        def is_too_large(macs: int) -> bool:
            filled = self.filling(setup, macs)
            try:
                network = filled.network(*(place or self.likeliest_place(filled, macs)))
            except DepthlawError:
                # Either there are too few MACs for any model, or so many that the model is past a limit.
                return macs > Macs.first_timed
            return network.channels > 0 and not self.request.fits_device(network)

        if not self.request.is_for_a_device() or not is_too_large(most):
            return most
        steps = [int(most / 1.01**step) for step in reversed(range(1500)) if 1.01**step < most]
        return steps[max(1, bisect_left(steps, True, key=is_too_large)) - 1]

    def most_macs(self, grids: Sequence[int], place: Place | None = None) -> int:
        """Returns the largest target within the whole budget, for any of these grids."""
        return self._on_device(self.base, self._most_macs(grids), place)
