"""Cuts an unbounded input, plain or asynchronous, into chunks."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterable, Iterable, Iterator
from itertools import islice

from tutelage_core.errors import UsageError

Row = str | tuple[str, str | None]


def columns(rows: list[Row]) -> tuple[list[str], list[str] | None]:
    """The texts and, if the rows are pairs, their second texts."""
    if not all(isinstance(row, str) or (isinstance(row, tuple | list) and len(row) > 1) for row in rows):
        raise UsageError("Each row of a stream must be a text, or a pair of texts.")
    texts = [row if isinstance(row, str) else row[0] for row in rows]
    pairs = [row[1] for row in rows if not isinstance(row, str) and row[1] is not None]
    return texts, pairs or None


def chunks(rows: Iterable[Row], size: int) -> Iterator[list[Row]]:
    if isinstance(rows, str):
        raise UsageError("Pass several texts, not one string: stream([text]).")
    remaining = iter(rows)
    while chunk := list(islice(remaining, size)):
        yield chunk


async def ready_chunks(
    rows: Iterable[Row] | AsyncIterable[Row], size: int
) -> AsyncGenerator[list[Row], None]:
    """A slow asynchronous source gives short chunks, so that no row waits for later ones."""
    if not isinstance(rows, AsyncIterable):
        for chunk in chunks(rows, size):
            yield chunk
        return
    ready: list[Row] = []
    arrived, taken = asyncio.Event(), asyncio.Event()

    async def read() -> None:
        try:
            async for row in rows:
                ready.append(row)
                arrived.set()
                if len(ready) >= size:
                    taken.clear()
                    await taken.wait()
        finally:
            arrived.set()

    reader = asyncio.create_task(read())
    try:
        while ready or not reader.done():
            await arrived.wait()
            arrived.clear()
            chunk, ready[:] = ready[:], []
            taken.set()
            if chunk:
                yield chunk
        await reader
    finally:
        reader.cancel()
