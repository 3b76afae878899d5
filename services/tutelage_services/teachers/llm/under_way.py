"""The rows that are being asked, so that none is asked twice at once and their end can be awaited."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager


class UnderWay:
    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._keys: set[bytes] = set()

    @contextmanager
    def row(self, key: bytes) -> Iterator[None]:
        with self._changed:
            self._changed.wait_for(lambda: key not in self._keys)
            self._keys.add(key)
        try:
            yield
        finally:
            with self._changed:
                self._keys.remove(key)
                self._changed.notify_all()

    def finish(self, seconds: float) -> None:
        with self._changed:
            begun = set(self._keys)
            self._changed.wait_for(lambda: begun.isdisjoint(self._keys), seconds)
