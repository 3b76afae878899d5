"""When the next call to an API may start, for all the threads that call it."""

import threading
import time

from tutelage_core.errors import UnavailableError


class Pace:
    def __init__(self, calls_a_minute: float | None) -> None:
        self._gap = 60 / calls_a_minute if calls_a_minute else 0
        self._changed = threading.Condition()
        self._next = 0.0
        self._closed = False

    def wait_turn(self) -> None:
        with self._changed:
            while not self._closed and (early := self._next - time.monotonic()) > 0:
                self._changed.wait(early)
            if self._closed:
                raise UnavailableError("The server is shutting down.")
            self._next = time.monotonic() + self._gap

    def hold(self, seconds: float) -> None:
        """A limit that one thread has met holds for them all."""
        with self._changed:
            self._next = max(self._next, time.monotonic() + seconds)

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify_all()
