"""Describes the work of the CUDA kernels for units as tables of jobs, so that one source serves any network."""

from collections.abc import Iterable, Sequence
from enum import IntEnum
from functools import cache
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from depthlaw.engines.cuda.steps import KERNELS, THREADS

PLACES = {
    "matrix": "the kernel or the head's weights among the shared floats, and their gradient among a chunk's own",
    "from": "what is read",
    "to": "what is written",
    "other": "a second thing that is read or written, or -1",
    "raw": "a norm's input, and later its gradient",
    "output": "the unit's output",
    "gradient": "the gradient at that output",
    "shortcut": "the output that the unit adds, or -1",
    "winners": "the winner of each window of a max-pool",
    "moments": "each channel's mean and variance, or Muon's norms",
    **dict.fromkeys(("gain", "bias", "mean", "variance"), "as in `UnitLayout.fields`"),
}
"""These fields of a job are indices of floats in an arena."""
NUMBERS = {
    "first_block": "the first of the launch's blocks that works on the job",
    **dict.fromkeys(("kind", "side", "inputs", "outputs", "output_side"), "as in `UnitLayout.fields`"),
    **dict.fromkeys(("size", "stride", "edge", "relu"), "as in `UnitLayout.fields`"),
    "halvings": "how many times the max-pool halves the side",
    "rows": "the rows of a product",
    "terms": "the terms of each of its chains",
    "positions": "its columns, which are positions or tiles",
    "batches": "how many such products there are",
    "row": "the floats between two rows of `matrix`",
    "across": "the tiles along a side",
    "slots": "how many threads, or sets of 16, lie side by side along the positions",
    "length": "the positions of a strip, or the floats of all the weights",
}
"""A kernel's comment says if it gives one of these another meaning."""
RECORD = np.dtype([(name, "<i8") for name in PLACES] + [(name, "<i4") for name in NUMBERS], align=True)

OUTER_SIDE, MUON_SIDE = 64, 32
"""A block computes a square with this side of a kernel's gradient, and of a product of Muon's."""
FILES = ("jobs", "input", "products", "depthwise", "norm", "winograd", "update")

Fields = dict[str, int]


class Step(IntEnum):
    """These are the values of `kind` in the jobs of an update. Lower ones are the groups of Adam's rates."""

    RUNNING_STEP = 4
    MOMENTUM_STEP = 5
    SYMMETRIC = 6
    POLYNOMIAL = 7
    KERNEL_STEP = 8
    HEAD_GRADIENT = 9


class Job(NamedTuple):
    threads: int
    fields: Fields


class Work(NamedTuple):
    """One launch of a kernel. If it `has_chunks`, each job is done for every chunk of the images."""

    kernel: str
    jobs: Sequence[Job]
    has_chunks: bool = True

    def first_blocks(self) -> list[int]:
        """Lists the block at which each job starts, and then the number of blocks."""
        return list(accumulate((-(-job.threads // THREADS) for job in self.jobs), initial=0))


def as_table(works: Iterable[Work]) -> np.ndarray:
    """Returns the jobs of some launches, one after another, as the bytes of an array of `Job` in CUDA."""
    jobs = [
        job.fields | {"first_block": first}
        for work in works
        for job, first in zip(work.jobs, work.first_blocks(), strict=False)
    ]
    return np.array([tuple(job.get(name, 0) for name in RECORD.names or ()) for job in jobs], RECORD).view(np.uint8)


@cache
def source() -> str:
    constants = {"THREADS": THREADS, "OUTER_SIDE": OUTER_SIDE, "MUON_SIDE": MUON_SIDE} | {
        each.name: each for each in Step
    }
    shared = ("device.cu", "../../arithmetic.h", "../../unit_arithmetic.h")
    return "\n".join(
        [
            *(f"constexpr int {name} = {value:d};" for name, value in constants.items()),
            f"struct Job {{ long long {', '.join(PLACES)}; int {', '.join(NUMBERS)}; }};",
            *((KERNELS / name).read_text() for name in (*shared, *(f"units/{name}.cu" for name in FILES))),
        ]
    )
