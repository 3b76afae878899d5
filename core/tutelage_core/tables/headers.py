"""Which row is the header. Taking a row for one, or for a title above one, must lose no text."""

import logging
from collections.abc import Sequence

from tutelage_core.errors import DataError
from tutelage_core.tables.cells import is_number
from tutelage_core.tables.columns import Rows, filled, known_roles, plain_name
from tutelage_core.tables.headerless import reads_as_labels, stands_out
from tutelage_core.tables.records import Request

log = logging.getLogger("tutelage")

_TITLE_ROWS = 30


def is_suggested(row: Sequence[str]) -> bool:
    """The header that `suggest` writes. The flags that read its file describe the user's other files."""
    return len(row) > 2 and "picked_as" in row


def find_header(head: Rows, request: Request) -> int | None:
    """The index of the header among the first rows, by its names; what stands above it is a title."""
    if head and is_suggested(head[0]):
        return 0
    if request.options.header == "no":
        return None
    roles = [known_roles(row, request) for row in head[:_TITLE_ROWS]]
    candidates = sorted((index for index, count in enumerate(roles) if count), key=lambda at: -roles[at])
    for index in candidates:
        row, above = head[index], [other for other in head[:index] if filled(other)]
        if roles[index] == 1 and _names_a_class(row, head, request):
            continue
        said = request.options.header == "yes" and [*map(plain_name, row)] == ["text"]
        if (
            said
            or not above
            or _is_title(above, head[index:], roles[index], apart=not filled(head[index - 1]))
        ):
            return index
    return None


def _names_a_class(row: Sequence[str], head: Rows, request: Request) -> bool:
    """One usual name may be a label called "question". It then comes again, outside the wordiest column."""
    others = [other for other in head if other != row and len(other) == len(row)]
    words = [sum(len(other[at].split()) for other in others) for at in range(len(row))]
    return len(row) > 1 and any(
        any(other[at] == cell for other in others)
        and words[at] + (plain_name(cell) == "text") <= max(words[:at] + words[at + 1 :])
        for at, cell in enumerate(row)
        if known_roles([cell], request)
    )


def _is_title(above: Rows, table: Rows, roles: int, *, apart: bool) -> bool:
    """A title differs from the rows: it is a comment, narrower, or a few lines set apart."""
    header, below = table[0], [row for row in table[1:] if filled(row)]
    if all("".join(row).startswith("#") for row in above) or (apart and len(above) <= 5 and below):
        return True
    if filled(header) == 1:
        return False
    if roles == 2:  # unless the rows above have the labels of those below, as in a shuffled file
        cells = {(at, cell) for row in below for at, cell in enumerate(row) if cell.strip()}
        wide = [row for row in above if filled(row) == filled(header)]
        return 2 * sum(not cells.isdisjoint(enumerate(row)) for row in wide) <= len(above)
    as_wide = 2 * sum(len(row) >= filled(header) for row in below) > len(below)
    return as_wide and (apart or all(filled(row) < filled(header) for row in above))


def is_numbering(rows: Rows, request: Request, where: str) -> bool:
    """Whether the first row is 0, 1, 2, as pandas heads columns that have no names. They stay positions."""
    first = [cell.strip() for cell in rows[0]]
    numbers = first if first[0] else first[1:]
    counts = len(first) > 1 and len(rows) > 1 and numbers == [*map(str, range(len(numbers)))]
    if request.options.header or not counts or all(map(is_number, rows[1])):
        return False
    log.info("%s only numbers the columns, so it is skipped; --header no changes that.", where)
    return True


def starts_with_names(rows: Rows, request: Request, where: str) -> bool:
    """Whether the first row is a header, though none of its names is known.

    Only asked where the user gave positions; otherwise the columns cannot be told anyway.
    """
    if request.options.header:
        return request.options.header == "yes"
    first, others = rows[0], [row for row in rows[1:] if len(row) == len(rows[0])]
    given = (
        request.options.text_columns or request.options.label_column or request.learned.width == len(first)
    )
    if not given or len(first) < 2 or any(map(is_number, first)):
        return False
    short = all(len(cell.split()) <= 3 for cell in first)
    odd = [
        column
        for cell, *column in zip(first, *others, strict=True)
        if cell.strip() and cell not in column
        if (reads_as_labels(column) if short else stands_out([cell, *column]))
    ]
    if any(all(map(is_number, column)) for column in odd):
        log.info("%s has words above numbers, so it is read as the header; --header no changes that.", where)
        return True
    if odd:
        raise DataError(
            f"{where} ({', '.join(repr(cell[:30]) for cell in first[:12])}) could be the header or a row. "
            "Say which with --header yes or --header no."
        )
    return False
