"""The record of the rows that `--bad-rows skip` passes over: one line each, with its place and its fault."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path
from typing import IO

from tutelage_core.storage import atomic


@contextmanager
def recording(path: Path) -> Iterator[Callable[[Iterable[str]], None]]:
    """Yields the function that takes the messages. Where there are none, no file is left at `path`."""
    with ExitStack() as stack:

        @cache
        def file() -> IO[str]:
            scratch = stack.enter_context(atomic(path))
            return stack.enter_context(scratch.open("w", encoding="utf-8", errors="backslashreplace"))

        def record(messages: Iterable[str]) -> None:
            for message in messages:
                file().write(message.replace("\n", "\\n") + "\n")

        yield record
        if path.is_file():
            path.unlink()


def recorded(path: Path) -> Iterator[str]:
    if path.exists():
        with path.open(encoding="utf-8", newline="\n") as lines:
            yield from (line.rstrip("\r\n") for line in lines)
