"""A lock that many threads may share, or that one may hold alone."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager


class SharedLock:
    """A thread that waits to be alone does not hold up those that come to share."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._holders = 0
        self._held_alone = False

    @contextmanager
    def hold(self, alone: bool) -> Iterator[None]:
        with self._changed:
            self._changed.wait_for(lambda: not self._holders or not (alone or self._held_alone))
            self._holders += 1
            self._held_alone = alone
        try:
            yield
        finally:
            with self._changed:
                self._holders -= 1
                self._changed.notify_all()
