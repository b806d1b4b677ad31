"""Handles Ctrl-C. Every write is atomic, so the process may end at any moment."""

import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from types import FrameType


def _exit(message: str) -> None:
    """Prints the message and ends the process, without waiting for threads that are in long kernels."""
    with suppress(OSError, RuntimeError):  # a closed pipe, or a signal in the middle of a write
        sys.stdout.flush()
    os.write(2, f"\n{message}\n".encode())
    os._exit(130)


def stop_at_once() -> None:
    """From now on Ctrl-C ends the process. As an exception, it could surface from an import as any other error."""
    signal.signal(signal.SIGINT, lambda *_: _exit("Stopped."))


@contextmanager
def resumable(how_to_go_on: str) -> Iterator[None]:
    """On Ctrl-C, lets the block clean up, says how to go on, and exits. A second Ctrl-C does not wait."""
    pressed = False

    def interrupt(number: int, frame: FrameType | None) -> None:
        nonlocal pressed
        pressed = True
        stop_at_once()
        raise KeyboardInterrupt

    before = signal.signal(signal.SIGINT, interrupt)
    try:
        yield
    finally:
        if pressed:
            _exit(f"Stopped. {how_to_go_on}")
        signal.signal(signal.SIGINT, before)
