"""Ctrl-C during long work."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def resumable(how_to_go_on: str) -> Iterator[None]:
    """On Ctrl-C, let the block clean up, say how to go on, and exit without waiting for threads in long kernels."""
    try:
        yield
    except KeyboardInterrupt:
        sys.stdout.flush()
        print(f"\nStopped. {how_to_go_on}", file=sys.stderr, flush=True)
        os._exit(130)
