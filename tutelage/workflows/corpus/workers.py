"""This machine's cores: threads for the batches of one stream, and processes for whole pieces."""

import multiprocessing
import os
import signal
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Sequence
from concurrent.futures import CancelledError, Future, ProcessPoolExecutor, ThreadPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

from tutelage_core.errors import TutelageError

Piece = TypeVar("Piece")
Done = TypeVar("Done")
Count = Callable[[int], None]

_POLL_SECONDS = 0.5


def on_threads(work: Callable[[Piece], Done], pieces: Iterable[Piece], threads: int) -> Generator[Done]:
    """In order, reading only as far ahead as keeps the threads busy."""
    pool = ThreadPoolExecutor(threads)
    ahead: deque[Future[Done]] = deque()
    try:
        for piece in pieces:
            ahead.append(pool.submit(work, piece))
            if len(ahead) > threads:
                yield ahead.popleft().result()
        while ahead:
            yield ahead.popleft().result()
    finally:
        # Ctrl-C must not wait for a teacher. Closing the client ends the calls under way.
        pool.shutdown(wait=False, cancel_futures=True)


def on_processes(
    work: Callable[[Piece, Count], Done], pieces: Sequence[Piece], processes: int, count: Count
) -> Generator[Done]:
    """In any order. Each process keeps one copy of `work`, whose counts of rows reach `count` here.

    When one piece fails, the others stop at their next count.
    """
    if processes == 1:
        yield from (work(piece, count) for piece in pieces)
        return
    context = multiprocessing.get_context("spawn")  # a fork would copy locks that our threads hold
    # Neither has a lock, which a killed process could take with it.
    counts, stop = context.RawArray("q", len(pieces)), context.RawValue("b", 0)
    pool = ProcessPoolExecutor(processes, context, _start, (work, counts, stop))
    ended: SimpleQueue[Future[Done]] = SimpleQueue()
    try:
        for at, piece in enumerate(pieces):
            pool.submit(_do, at, piece).add_done_callback(ended.put)
        left, told = len(pieces), 0
        while left:
            results = []
            with suppress(Empty):
                results.append(ended.get(timeout=_POLL_SECONDS).result())
            count((rows := sum(counts)) - told)
            yield from results
            left, told = left - len(results), rows
    except BrokenProcessPool as error:
        raise TutelageError(
            "A worker process ended before its work did, most likely for lack of memory. "
            "The same command resumes the job; --threads sets how many workers it has."
        ) from error
    finally:
        stop.value = 1
        pool.shutdown(cancel_futures=True)


_given: Any = None  # to this process, if it is a worker


def _start(*given: Any) -> None:
    global _given
    _given = given
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent decides
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent
    parent.join()
    os._exit(1)


def _do(at: int, piece: Any) -> Any:
    work, counts, stop = _given

    def count(rows: int) -> None:
        if stop.value:
            raise CancelledError
        counts[at] += rows

    count(0)
    return work(piece, count)
