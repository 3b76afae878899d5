"""Which columns hold the text and the label in a table that has no header."""

import logging
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from tutelage_core.errors import DataError
from tutelage_core.tables.cells import is_number
from tutelage_core.tables.columns import NoLabelError, Rows, by_name, plain_name, warn_of_unused_flags
from tutelage_core.tables.limits import MOST_COLUMNS, too_wide
from tutelage_core.tables.records import Columns, Request, TableOptions, positions

log = logging.getLogger("tutelage")


def by_position(head: Rows, request: Request, where: str) -> tuple[list[str], Columns]:
    """Names and columns for a table in which no header was recognised."""
    options, width = request.options, len(head[0])
    if width > MOST_COLUMNS:
        raise too_wide(where)
    names = positions(width)
    shown = ", ".join(repr(cell[:30]) for cell in head[0][:12])
    if width == 1 and not (request.labels or request.pairs):
        log.info("%s is no known column name, so it is read as a text.", where)
        if not options.header and any(plain_name(row[0]) == "text" for row in head[:30]):
            log.warning("%s: the line `text` below is read as a row. For a header, pass --header yes.", where)
        warn_of_unused_flags(request, where)
        return ["text"], Columns((0,))
    if width == 1:
        lacks = "second text" if request.pairs else "label"
        raise NoLabelError(
            f"{where}: there is no column for the {lacks}, only {shown}. "
            "Add one, with a header line. Tabs separate the columns, or commas in a file that is named .csv. "
            "Text without labels goes to --unlabeled."
        )
    if (
        not request.pairs
        and width == 2
        and (label := options.label_column) in names
        and not options.text_columns
    ):
        names = ["label", "text"] if label == "1" else ["text", "label"]
        return names, by_name(names, replace(request, options=TableOptions()), where)
    if request.labels and (label := options.label_column) and not re.fullmatch(r"[\d, ]+", label):
        log.warning("%s is no header, so --label-column %s does not apply to it.", where, label)
    if options.text_columns or request.learned.width == width:
        if missing := [name for name in options.text_columns if not name.isdecimal()]:
            raise DataError(f"{where}: there is no column {missing[0]!r}. Give --text-column one of {shown}.")
        return names, by_name(names, request, where)
    texts = 2 if request.pairs else 1
    if width == texts and not request.labels:
        return ["text", "text_pair"], Columns((0,), 1)
    even = [row for row in head if len(row) == width]
    found = label_position(even, headerless=options.header == "no") if width == texts + 1 else None
    if found is not None:
        rest = [at for at in range(width) if at != found]
        names = ["text", "text_pair"][:texts]
        names.insert(found, "label")
        if request.labels:
            log.info("%s is no header; taking the columns as %s.", where, ", ".join(names))
        else:
            log.warning(
                "%s is no header; taking the columns as %s, so the label, such as %r, is not read as text. "
                "--layout lines reads whole lines.",
                where,
                ", ".join(names),
                head[0][found][:30],
            )
        return names, Columns(
            (rest[0],), rest[1] if request.pairs else None, (found,) if request.labels else ()
        )
    if width <= texts:
        raise DataError(
            f"{where}: there is no column for the label, only {shown}. Add one, with a header line. "
            "Text without labels goes to --unlabeled."
        )
    raise DataError(
        f"{where}: cannot tell the text and the label among the {width} columns {shown}. Name them with "
        "--text-column and --label-column; without a header line, give positions such as --text-column 1."
    )


def label_position(head: Rows, *, headerless: bool = False) -> int | None:
    """The first or last column, if it reads as labels and the first row reads as data, not as names."""

    def rank(at: int) -> tuple[bool, int, int]:
        column = [row[at] for row in head]
        return not all(map(is_number, column)), len(set(column)), sum(map(len, column))

    at = min(len(head[0]) - 1, 0, key=rank)
    first, *others = (row[at].strip() for row in head)
    if headerless or is_number(first) or not first or first in others:
        return at
    if stands_out([first, *others]):
        return None
    # A label that never comes again may be a column's name, unless a sentence stands beside it.
    words = max(len(cell.split()) for cell in head[0])
    few = len(others) < 10 and not any(map(is_number, others))
    return at if " " not in first and words >= (2 if few else 4) else None


def stands_out(column: Sequence[str]) -> bool:
    """Whether the first cell is the only one that is rare, as a column's name is above its labels."""
    counts = Counter(column)
    return counts.pop(column[0]) == 1 and len(column) > 10 and min(counts.values()) > 2


def reads_as_labels(column: Sequence[str]) -> bool:
    """Labels are numbers, or they come again."""
    cells = [cell.strip() for cell in column if cell.strip()]
    return len(cells) > 1 and (all(map(is_number, cells)) or 3 * len(set(cells)) <= 2 * len(cells))


def has_label_column(rows: Rows) -> bool:
    """Whether the first or last column reads as labels. Copies of a row count once."""
    distinct = set(map(tuple, rows))
    return any(reads_as_labels([row[at] for row in distinct]) for at in (0, -1))
