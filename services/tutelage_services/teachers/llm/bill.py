"""What a server has spent on its LLM since it started. A stored row costs nothing, and is not counted."""

import logging
import threading
from collections.abc import Callable

log = logging.getLogger("tutelage")


class Bill:
    def __init__(self) -> None:
        self.listener: Callable[[int], None] = lambda _: None
        self._lock = threading.Lock()
        self._calls = self._tokens = 0

    def add_call(self, tokens: int) -> None:
        with self._lock:
            self._calls += 1
            self._tokens += tokens
        self.listener(tokens)

    def tell(self) -> None:
        log.info("Spent on the LLM just now: %s calls, %s tokens.", f"{self._calls:,}", f"{self._tokens:,}")
