"""Excel workbooks."""

import logging
import warnings
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any

from tutelage_core.errors import DataError, TutelageError
from tutelage_core.tables import columns
from tutelage_core.tables.cells import as_text
from tutelage_core.tables.limits import HEAD_ROWS
from tutelage_core.tables.records import Request, Table
from tutelage_core.tables.streams import open_bytes

log = logging.getLogger("tutelage")


def open_workbook(part: Path, request: Request) -> Table | None:
    rows = _sheet_rows(part, request)
    head = list(islice(rows, HEAD_ROWS))
    place = f"{part}, row"
    if not any(map(columns.filled, head)):
        return None
    header = columns.find_header(head, request)
    start = 0 if header is None else header + 1
    # A table may stand anywhere on its sheet.
    sample = [row for row in head[max(start - 1, 0) :] if columns.filled(row)]
    used = sorted({at for row in sample for at, cell in enumerate(row) if cell.strip()})

    def cut(row: list[str]) -> list[str]:
        return [row[at] if at < len(row) else "" for at in used]

    if header is None:
        names, chosen = columns.by_position([cut(row) for row in sample], request, f"{place} 1")
    else:
        names = [name.strip() for name in cut(head[header])]
        chosen = columns.by_name(names, request, f"{place} {start}")
        if titles := sum(bool(columns.filled(row)) for row in head[:header]):
            log.info("%s: the header is in row %d; skipped %d above it.", part, start, titles)
    numbered = enumerate(chain(head[start:], rows), start + 1)
    return Table(
        place, names, chosen, ((number, cut(row)) for number, row in numbered if columns.filled(row))
    )


def _sheet_rows(part: Path, request: Request) -> Iterator[list[str]]:
    from openpyxl import load_workbook

    with open_bytes(part) as stream:
        try:
            with warnings.catch_warnings(action="ignore"):  # about styles and extensions, never about cells
                book = load_workbook(stream, read_only=True, data_only=True)
            yield from _cells(_choose_sheet(book.worksheets, part, request))
        except TutelageError:
            raise
        except Exception as error:  # the zip, XML and workbook layers each have their own
            raise DataError(
                f"{part} is not a readable xlsx workbook ({error}). Save it again as xlsx or CSV, "
                "without a password."
            ) from error


def _cells(sheet: Any) -> Iterator[list[str]]:
    from openpyxl.utils.escape import unescape

    sheet.reset_dimensions()  # some writers declare a size that leaves rows out
    for row in sheet.iter_rows():
        yield [unescape(_shown(cell)).replace("\r\n", "\n") for cell in row]


def _shown(cell: Any) -> str:
    """A code such as 007 is stored as the number 7 with the format 000."""
    if type(cell.value) is int and set(cell.number_format or "") == {"0"}:
        return str(cell.value).zfill(len(cell.number_format))
    return as_text(cell.value)


def _choose_sheet(sheets: list[Any], part: Path, request: Request) -> Any:
    listing = ", ".join(repr(sheet.title) for sheet in sheets)
    if (wanted := request.options.sheet) is not None:
        for sheet in sheets:
            if sheet.title.strip().casefold() == wanted.strip().casefold():
                return sheet
        if wanted.isdecimal() and 1 <= int(wanted) <= len(sheets):
            return sheets[int(wanted) - 1]
        raise DataError(f"{part} has no sheet {wanted!r}. Give --sheet one of {listing}.")
    heads = {sheet: list(islice(_cells(sheet), 50)) for sheet in sheets if sheet.sheet_state == "visible"}
    used = [sheet for sheet, head in heads.items() if any(map(columns.filled, head))]
    if len(used) <= 1:
        return (used or sheets)[0]
    tables = [sheet for sheet in used if columns.find_header(heads[sheet], request) is not None]
    if len(tables) != 1:
        raise DataError(f"{part} has several sheets: {listing}. Choose one with --sheet.")
    log.info("%s: reading sheet %r of %s.", part, tables[0].title, listing)
    return tables[0]
