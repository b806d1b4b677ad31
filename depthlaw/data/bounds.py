"""The largest data that depthlaw reads. Each is checked before the memory is taken."""

from depthlaw.errors import DepthlawError
from depthlaw.support import machine

MAX_BYTES = 8 * 10**9
MAX_CSV_BYTES = 10**9
MAX_CSV_LINE = 8 * 10**6
MAX_CSV_CELLS = 5 * 10**8
MAX_IMAGES = 5_000_000
MAX_SIDE = 4096
MAX_CLASSES = 1000
MAX_NESTING = 64


def check_at_most(source: object, size: int, limit: int, unit: str, cure: str = "Use a part of the data") -> None:
    if size > limit:
        raise DepthlawError(f"{source} has {size:,} {unit}; the limit is {limit:,}. {cure}.")


def check_memory(source: object, size: int) -> None:
    """Refuses to read what needs `size` bytes if they are not free, since the system would kill the process."""
    if size > (free := machine.free_bytes()):
        raise DepthlawError(
            f"{source} needs {size / 1e9:,.1f} GB of memory to read, and {free / 1e9:,.1f} GB is free. "
            "Free some memory, raise the cap on it, or use a part of the data."
        )


def check_unpacked(source: object, size: int) -> None:
    """Refuses `size` bytes of pixels if they are over the limit, or could not be held twice while being sorted."""
    check_at_most(source, size, MAX_BYTES, "bytes unpacked")
    check_memory(source, 2 * size)
