"""One engine for many callers.

A query is admitted, and its rows go in parts to the tokenizer's thread, except those that are cached or
already on their way. They wait in the queue until the runner takes them, and their answers come back
to the event loop, which alone touches jobs, the cache and the table of rows in flight.
"""

import asyncio
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple
from weakref import WeakValueDictionary

import numpy as np

from tutelage_core.errors import TutelageError, UnavailableError, UsageError
from tutelage_proto.messages import Labeled
from tutelage_services.batching.admission import Admission
from tutelage_services.batching.cache import Answer, RowCache
from tutelage_services.batching.queries import Query
from tutelage_services.batching.queue import Entry, Queue
from tutelage_services.batching.runner import Outcome, Runner
from tutelage_services.engines.base import Encoded, Engine
from tutelage_services.metrics import Metrics
from tutelage_services.settings import Capacity

# A part is what others may have to wait for at the tokenizer.
_PART_ROWS, _PART_CHARACTERS = 512, 100_000
# Requests this small get a lane of their own, even beside a trainer with the same key or address,
# and a tokenizer thread that trainers do not use.
_INTERACTIVE_ROWS = 8


class _LaneName(NamedTuple):
    caller: str
    interactive: bool


class _Job:
    """Rows of one query that are in the queue together."""

    def __init__(self, query: Query, rows: range, lane: _LaneName) -> None:
        self.query, self.size, self.lane = query, len(rows), lane
        self.answers: dict[int, Answer] = {}
        self.entries: list[Entry[tuple[_Job, int]]] = []
        self.error: TutelageError | None = None
        self.finished = asyncio.Event()

    def settle(self, row: int, outcome: Outcome) -> None:
        if isinstance(outcome, tuple):
            self.answers[row] = outcome
            if len(self.answers) == self.size:
                self.finished.set()
        else:
            self.error = outcome
            self.finished.set()


_Entry = Entry[tuple[_Job, int]]


class Batcher:
    """Create it inside the event loop that will call it."""

    def __init__(self, engine: Engine, capacity: Capacity, metrics: Metrics) -> None:
        self.engine = engine
        self._admission = Admission(capacity.queue_rows)
        self._capacity, self._metrics = capacity, metrics
        self._loop = asyncio.get_running_loop()
        self._cache = RowCache(capacity.cache_rows)
        self._in_flight: dict[bytes, _Entry] = {}
        self._jobs: set[_Job] = set()
        self._tokenizers = {small: ThreadPoolExecutor(1, "tutelage-tokenizer") for small in (False, True)}
        self._tokenizer_turns: WeakValueDictionary[_LaneName, asyncio.Semaphore] = WeakValueDictionary()
        self._queue: Queue[tuple[_Job, int]] = Queue(engine.description.token_budget)
        self._runner = Runner(
            engine, self._queue, metrics, lambda *done: self._loop.call_soon_threadsafe(self._finish, *done)
        )
        metrics.queue_rows.set_function(lambda: self._queue.rows)

    def fault(self) -> str | None:
        """Why the process should be restarted, if it should. Work goes on in case the engine recovers."""
        if self._runner.broken or not (self._runner.thread.is_alive() or self._queue.closed):
            return "The engine fails on every row."
        if self._runner.busy_seconds() > self._capacity.hung_seconds:
            return f"The engine has been on one batch for over {self._capacity.hung_seconds:g} s."
        return None

    def check_room(self, caller: str) -> None:
        """Raises `OverloadedError` if a large request of this caller would be refused now."""
        self._admission.check(_LaneName(caller, interactive=False))

    async def close(self) -> None:
        self._queue.close()
        for job in self._jobs:
            job.settle(0, _stopping())
        for tokenizer in self._tokenizers.values():
            tokenizer.shutdown(wait=False)
        await asyncio.to_thread(self._runner.thread.join, 5)

    async def submit(self, caller: str, query: Query) -> Labeled:
        """Cancelling this drops the queued rows that nobody else waits for."""
        description = self.engine.description
        if query.features and description.feature_width is None:
            raise UsageError("This model gives no features. Ask for logits alone.")
        sizes = query.sizes()
        lane = _LaneName(caller, len(sizes) <= _INTERACTIVE_ROWS)
        answers: list[Answer] = []
        with self._admission.hold(lane, sizes):
            for start in range(0, len(sizes), self._capacity.queue_rows):
                rows = range(start, min(start + self._capacity.queue_rows, len(sizes)))
                answers += await self._answer(_Job(query, rows, lane), rows, sizes)
        self._metrics.count_rows(caller, len(sizes))
        labels = len(description.task.labels)
        width = labels + ((description.feature_width or 0) if query.features else 0)
        values, counts, truncated = zip(*answers, strict=True) if answers else ((), (), ())
        table = np.frombuffer(b"".join(values), np.float32).reshape(len(answers), width)
        features = table[:, labels:] if query.features else None
        return Labeled(table[:, :labels], np.array(counts, np.int64), np.array(truncated, np.bool_), features)

    async def _answer(self, job: _Job, rows: range, sizes: list[int]) -> list[Answer]:
        # Two parts a lane keep the tokenizer fed, and let other lanes in between.
        turn = self._tokenizer_turns.setdefault(job.lane, asyncio.Semaphore(2))
        self._jobs.add(job)
        try:
            for part in _parts(rows, sizes):
                async with turn:
                    if job.error is None:
                        await self._enqueue(job, part)
            await job.finished.wait()
            if job.error:
                raise type(job.error)(*job.error.args)
            return [job.answers[row] for row in rows]
        finally:
            self._jobs.remove(job)
            if len(job.answers) < job.size:
                self._abandon(job)
            job.entries.clear()

    async def _enqueue(self, job: _Job, part: range) -> None:
        if self._queue.closed:
            raise _stopping()
        query, reuse = job.query, self._capacity.cache_rows > 0
        shared: list[_Entry] = []
        keys = dict.fromkeys(part, b"")
        if reuse:
            pairs = zip(part, query.keys(part), strict=True)
            keys = {row: key for row, key in pairs if not self._reuse(job, row, key, shared)}
            if shared:
                self._queue.add(job.lane, [], shared)
        new: list[_Entry] = []
        if keys:
            tokenizer = self._tokenizers[job.lane.interactive]
            encoded = await self._loop.run_in_executor(tokenizer, self._encode, query, list(keys))
            now, features, shared = time.monotonic(), query.features, []
            for (row, key), tokens in zip(keys.items(), encoded, strict=True):
                # An equal row may have come while this one was tokenised, or stand in the same part.
                if not (reuse and self._reuse(job, row, key, shared)):
                    new.append(Entry(tokens, key, features, (job, row), now))
                    if reuse:
                        self._in_flight[key] = new[-1]
            job.entries += new
            self._queue.add(job.lane, new, shared)
        if len(new) < len(part):
            self._metrics.cache_hits.inc(len(part) - len(new))

    def _encode(self, query: Query, rows: list[int]) -> list[Encoded]:
        started = time.monotonic()
        encoded = query.encode(self.engine, rows)
        self._metrics.tokenize_seconds.observe(time.monotonic() - started)
        return encoded

    def _reuse(self, job: _Job, row: int, key: bytes, shared: list[_Entry]) -> bool:
        if answer := self._cache.get(key):
            job.settle(row, answer)
        elif entry := self._in_flight.get(key):
            entry.waiters.append((job, row))
            job.entries.append(entry)
            shared.append(entry)
        else:
            return False
        return True

    def _finish(self, batch: list[_Entry], outcomes: Sequence[Outcome]) -> None:
        for entry, outcome in zip(batch, outcomes, strict=True):
            if entry.key:
                del self._in_flight[entry.key]
                if isinstance(outcome, tuple):
                    self._cache.put(entry.key, outcome)
            for job, row in entry.waiters:
                job.settle(row, outcome)

    def _abandon(self, job: _Job) -> None:
        entries = set(job.entries)
        for entry in entries:
            entry.waiters = [waiter for waiter in entry.waiters if waiter[0] is not job]
        dropped = self._queue.drop(entry for entry in entries if not entry.waiters)
        for entry in dropped:
            self._in_flight.pop(entry.key, None)
        self._metrics.dropped.inc(len(dropped))


def _parts(rows: range, sizes: list[int]) -> Iterator[range]:
    if len(rows) == 1 or (len(rows) <= _PART_ROWS and sum(sizes[rows.start : rows.stop]) <= _PART_CHARACTERS):
        yield rows
    else:
        yield from _parts(rows[: len(rows) // 2], sizes)
        yield from _parts(rows[len(rows) // 2 :], sizes)


def _stopping() -> UnavailableError:
    return UnavailableError("The server is shutting down.")
