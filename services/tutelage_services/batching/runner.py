"""The engine's thread. It takes its own next batch, so a busy event loop never leaves it idle."""

import logging
import threading
import time
from collections.abc import Callable, Sequence
from typing import Generic

import numpy as np

from tutelage_core.errors import EngineError, TutelageError, UnavailableError
from tutelage_services.batching.cache import Answer
from tutelage_services.batching.queue import Entry, Queue, Waiter
from tutelage_services.engines.base import Engine
from tutelage_services.metrics import Metrics

log = logging.getLogger("tutelage")

Outcome = Answer | TutelageError
_RECOVERY_SECONDS = 1.0


class Runner(Generic[Waiter]):
    def __init__(
        self,
        engine: Engine,
        queue: Queue[Waiter],
        metrics: Metrics,
        deliver: Callable[[list[Entry[Waiter]], Sequence[Outcome]], object],
    ) -> None:
        self._engine, self._queue, self._metrics, self._deliver = engine, queue, metrics, deliver
        self._busy_since: float | None = None
        self.broken = False
        # A daemon, so that a hung engine cannot keep the process from exiting.
        self.thread = threading.Thread(target=self._work, name="tutelage-engine", daemon=True)
        self.thread.start()

    def busy_seconds(self) -> float:
        since = self._busy_since
        return 0.0 if since is None else time.monotonic() - since

    def _work(self) -> None:
        while not self._queue.closed:
            batch = self._queue.take(_RECOVERY_SECONDS if self.broken else None)
            self._busy_since = time.monotonic()
            if batch:
                self._metrics.queue_seconds.observe(self._busy_since - batch[0].queued_at)
                outcomes = self._isolate(batch)
                if not self._queue.closed:
                    self._deliver(batch, outcomes)
            elif not self._queue.closed:
                self.broken = not self._probe()
            self._busy_since = None

    def _isolate(self, batch: list[Entry[Waiter]]) -> list[Outcome]:
        """Halve a batch that fails until the rows at fault stand alone, unless every row would fail."""
        try:
            return self._run(batch)
        except Exception as error:
            # A library's message may quote its input, so ours and the log name only the type.
            cause = str(error).rstrip(".") if isinstance(error, TutelageError) else type(error).__name__
        if not self._probe():
            self.broken = True
            return [UnavailableError(f"The engine has failed ({cause}). Restart the server.")] * len(batch)
        if len(batch) == 1:
            log.error("The engine failed on a row of %d tokens (%s).", batch[0].length, cause)
            return [EngineError(f"The engine failed on a row of this request ({cause}).")]
        return self._isolate(batch[: len(batch) // 2]) + self._isolate(batch[len(batch) // 2 :])

    def _run(self, batch: list[Entry[Waiter]]) -> list[Outcome]:
        started = time.monotonic()
        wanted = any(entry.features for entry in batch)
        logits, features = self._engine.run([entry.row for entry in batch], wanted)
        lengths = [len(entry.row.ids) for entry in batch]
        self._metrics.count_batch(lengths, time.monotonic() - started)
        table = np.asarray(logits if features is None else np.hstack([logits, features]), np.float32)
        if len(table) != len(batch) or not np.isfinite(table).all():
            raise EngineError("it gave values that are not finite; try --precision fp32")
        self.broken = False
        values, wide, narrow = table.tobytes(), table.shape[1] * 4, logits.shape[1] * 4
        return [
            (values[start : start + (wide if entry.features else narrow)], length, entry.row.truncated)
            for entry, length, start in zip(batch, lengths, range(0, len(values), wide), strict=True)
        ]

    def _probe(self) -> bool:
        """Whether the engine still answers a harmless row; a caller's bad row must not fail liveness."""
        try:
            rows = self._engine.encode(["a"], ["a"] if self._engine.description.task.pairs else None)
            return bool(np.isfinite(self._engine.run(rows).logits).all())
        except Exception as error:
            if not self.broken:
                log.error("The engine fails on every row, so liveness now fails: %s", error)
            return False
