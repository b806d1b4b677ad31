"""What a model may cost and how good it must be, which decides the run that is recommended or exported."""

import math
from typing import TYPE_CHECKING, Annotated

from pydantic import Field

from depthlaw.settings.declare import Options, Setting
from depthlaw.settings.values import REAL, Bytes, Cost, Count, Seed

if TYPE_CHECKING:
    from depthlaw.model.network import Network


class Budget(Options):
    """What a model may cost."""

    max_values: Annotated[
        Cost | None, Setting("N", "Recommend a model of at most this many stored values (parameters).")
    ] = None
    max_macs: Annotated[
        Cost | None,
        Setting("N", "Recommend a model of at most this many multiplies (multiply-accumulates for one image)."),
    ] = None
    max_ram: Annotated[
        Bytes | None,
        Field(exclude_if=lambda limit: limit is None),
        Setting("BYTES", "Recommend a model whose arena in TFLite Micro has at most this many bytes, such as 64k."),
    ] = None
    max_flash: Annotated[
        Bytes | None,
        Field(exclude_if=lambda limit: limit is None),
        Setting("BYTES", "Recommend a model whose int8 TFLite file has at most this many bytes, such as 256k."),
    ] = None

    def limits(self) -> list[tuple[int, str]]:
        """Lists each limit that is set, with the words for its unit."""
        units = ("values", "multiplies", "bytes of RAM", "bytes of flash")
        limits = (self.max_values, self.max_macs, self.max_ram, self.max_flash)
        return [(limit, unit) for limit, unit in zip(limits, units, strict=True) if limit]

    def limited(self) -> bool:
        return bool(self.limits())

    def is_for_a_device(self) -> bool:
        return bool(self.max_ram or self.max_flash)

    def share_of_device(self, network: "Network | None") -> float:
        """Returns the larger of the shares of the RAM and of the flash that a network takes."""
        if not self.is_for_a_device():
            return 0
        if not (network and (needed := network.footprint)):
            return math.inf
        return max(needed.ram / (self.max_ram or math.inf), needed.flash / (self.max_flash or math.inf))

    def fits_device(self, network: "Network | None") -> bool:
        return self.share_of_device(network) <= 1

    def allows_counts(self, values: int | None, macs: int | None) -> bool:
        limits = ((values, self.max_values), (macs, self.max_macs))
        return all(limit is None or (cost is not None and cost <= limit) for cost, limit in limits)

    def allows(self, network: "Network", resizing_macs: int = 0) -> bool:
        return self.allows_counts(network.values, network.macs + resizing_macs) and self.fits_device(network)


class Goal(Budget):
    """What counts as good enough, and what that may cost."""

    margin: Annotated[
        float,
        Field(ge=0),
        REAL,
        Setting("X", "A depth whose score is within this of the best is good enough. For accuracy, 0.01 is one point."),
    ] = 0.005


class ExportConfig(Goal):
    grid: Annotated[
        Count | None, Setting("N", "The image size (grid) of the run to export.", "the recommended one")
    ] = None
    depth: Annotated[Count | None, Setting("N", "The depth of the run to export.", "the recommended one")] = None
    seed: Annotated[Seed | None, Setting("N", "The seed of the run to export.", "the first")] = None
