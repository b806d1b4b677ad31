"""The largest data that depthlaw reads. Each is checked before the memory is taken."""

from depthlaw.errors import DepthlawError

MAX_BYTES = 8 * 10**9
MAX_CSV_BYTES = 10**9
MAX_IMAGES = 5_000_000
MAX_SIDE = 4096
MAX_CLASSES = 1000


def check_at_most(source: object, size: int, limit: int, unit: str, cure: str = "Use a part of the data") -> None:
    if size > limit:
        raise DepthlawError(f"{source} has {size:,} {unit}; the limit is {limit:,}. {cure}.")
