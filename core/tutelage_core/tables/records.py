"""What goes into the reader and what comes out of it."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

# A file, glob, folder, hf:// address or "-"; a list of `Path`s; or rows: a list or a data frame.
Source = str | os.PathLike[str] | Iterable[Any]

# One label or value as written, a list of labels, or None where the cell is blank.
Label = str | tuple[str, ...] | None

# How many rows are looked at to find the header, the separator and the keys.
HEAD_ROWS = 1000


@dataclass(frozen=True)
class TableOptions:
    """What the user says about their files. A column is a name, or a position counted from 1."""

    text_columns: tuple[str, ...] = ()
    pair_column: str | None = None
    label_column: str | None = None
    sheet: str | None = None
    encoding: str = "utf-8-sig"
    layout: Literal["ernie"] | None = None


@dataclass(frozen=True)
class Request:
    """What one reading needs. With `pairs=None` the file says whether its rows are pairs."""

    options: TableOptions
    labels: bool = False
    pairs: bool | None = False
    cells: bool = False


class Row(NamedTuple):
    text: str
    pair: str | None = None
    teacher_text: str | None = None


class Record(NamedTuple):
    """A row with its label, its place (`place` is like "a.csv, line") and, on request, all its cells."""

    row: Row
    label: Label
    place: str
    number: int
    cells: Mapping[str, Any] | None = None

    @property
    def where(self) -> str:
        return f"{self.place} {self.number}"


@dataclass(frozen=True)
class Columns:
    """Positions in a row. Several `labels` are one 0/1 column for each label."""

    texts: tuple[int, ...]
    pair: int | None = None
    labels: tuple[int, ...] = ()
    teacher_text: int | None = None


@dataclass(frozen=True)
class Table:
    """Any format, opened: numbered rows that are as wide as `names`.

    In a table of `objects`, whose keys may vary from row to row, each row ends with the object itself.
    """

    place: str
    names: Sequence[str]
    columns: Columns
    rows: Iterator[tuple[int, Sequence[Any]]]
    objects: bool = False
