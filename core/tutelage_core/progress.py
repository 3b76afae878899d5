"""Progress on stderr: a bar on a terminal, plain log lines anywhere else."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Protocol

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn
from rich.text import Text

from tutelage_core.terminal import printable


class PlainConsole(Console):
    """Prints strings as they are, in tables too: no markup, and no escape code that a terminal would obey."""

    def __init__(self, *, stderr: bool = False) -> None:
        super().__init__(stderr=stderr, markup=False, highlight=False, emoji=False, soft_wrap=stderr)

    def render_str(self, text: str, **options: Any) -> Text:
        return super().render_str(printable(text), **options)


log = logging.getLogger("tutelage")
stderr = PlainConsole(stderr=True)

_LINE_SECONDS = 10


class Advance(Protocol):
    def __call__(self, amount: int = 1, note: str | None = None) -> None: ...


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


@contextmanager
def progress(title: str, total: int | None, done: int = 0) -> Iterator[Advance]:
    """Yield `advance(amount, note)`. Nothing shows unless the `tutelage` logger is at INFO."""
    if not (stderr.is_terminal and log.isEnabledFor(logging.INFO)):
        yield _lines(title, total, done, time.monotonic)
        return
    columns = (BarColumn(), MofNCompleteColumn(), TimeRemainingColumn())
    with Progress(title, *columns, TextColumn("{task.description}", markup=False), console=stderr) as bar:
        task = bar.add_task("", total=total, completed=done)

        def advance(amount: int = 1, note: str | None = None) -> None:
            bar.update(task, advance=amount, description=note)

        yield advance


def _lines(title: str, total: int | None, first: int, clock: Callable[[], float]) -> Advance:
    start = shown = clock()
    done, latest = first, ""

    def advance(amount: int = 1, note: str | None = None) -> None:
        nonlocal done, latest, shown
        done += amount
        latest = f", {note}" if note else latest
        if clock() - shown < _LINE_SECONDS or done == first:
            return
        shown = clock()
        if total:
            left = (shown - start) / (done - first) * max(total - done, 0)
            log.info(
                "%s: %s of %s, about %s left%s", title, f"{done:,}", f"{total:,}", duration(left), latest
            )
        else:
            log.info("%s: %s%s", title, f"{done:,}", latest)

    return advance
