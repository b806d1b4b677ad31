"""Keeps float32 true on a GPU."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

import torch


def _change(undo: ExitStack, owner: object, name: str, value: object) -> None:
    undo.callback(setattr, owner, name, getattr(owner, name))
    setattr(owner, name, value)


def _set_flags(undo: ExitStack) -> None:
    """PyTorch 2.9 added `fp32_precision` beside `allow_tf32`, and raises on reading the latter if the two disagree."""
    cudnn = torch.backends.cudnn
    operations = [getattr(cudnn, name, None) for name in ("conv", "rnn")]
    precisions = {each: each.fp32_precision for each in operations if each and hasattr(each, "fp32_precision")}
    for operation, precision in precisions.items():
        undo.callback(setattr, operation, "fp32_precision", precision)
    _change(undo, cudnn, "benchmark", True)
    with suppress(RuntimeError):
        _change(undo, cudnn, "allow_tf32", False)
    for operation in precisions:
        operation.fp32_precision = "ieee"


class _Shared:
    """cuDNN's flags are one for all threads, so the first thread in sets them and the last one out restores them."""

    def __init__(self) -> None:
        self.lock, self.users, self.flags = threading.Lock(), 0, ExitStack()

    @contextmanager
    def __call__(self) -> Iterator[None]:
        with self.lock:
            if not self.users:
                _set_flags(self.flags)
            self.users += 1
        try:
            yield
        finally:
            with self.lock:
                self.users -= 1
                if not self.users:
                    self.flags.close()


true_fp32 = _Shared()
"""A context in which cuDNN does not round float32 to TF32, as it does by default, and may time its kernels."""
