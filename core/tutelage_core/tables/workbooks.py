"""Excel workbooks."""

import logging
import warnings
import zipfile
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path
from typing import IO, Any

from tutelage_core.errors import DataError, TutelageError
from tutelage_core.tables import columns, headerless, headers, limits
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
    header = headers.find_header(head, request)
    first = next(at for at, row in enumerate(head) if columns.filled(row))
    padded = [row + [""] * (len(head[first]) - len(row)) for row in head if columns.filled(row)]
    if header is None and headers.starts_with_names(padded, request, f"{place} {first + 1}"):
        header = first
    elif header is None and headers.is_numbering(padded, request, f"{place} {first + 1}"):
        head[first] = []
    start = 0 if header is None else header + 1
    # A table may stand anywhere on its sheet.
    sample = [row for row in head[max(start - 1, 0) :] if columns.filled(row)]
    used = sorted({at for row in sample for at, cell in enumerate(row) if cell and cell.strip()})

    def cut(row: list[str]) -> list[str]:
        return [row[at] if at < len(row) else "" for at in used]

    if header is None:
        names, chosen = headerless.by_position([cut(row) for row in sample], request, f"{place} 1")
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
            _refuse_long_cells(stream, part)
            with warnings.catch_warnings(action="ignore"):  # about styles and extensions, never about cells
                book = load_workbook(stream, read_only=True, data_only=True)
            yield from _cells(_choose_sheet(book.worksheets, part, request), part)
        except TutelageError:
            raise
        except Exception as error:  # the zip, XML and workbook layers each have their own
            raise DataError(
                f"{part} is not a readable xlsx workbook ({error}). Save it again as xlsx or CSV, "
                "without a password."
            ) from error


def _refuse_long_cells(stream: IO[bytes], part: Path) -> None:
    """openpyxl would load such a cell whole. It is a long stretch of XML with no tag."""
    with zipfile.ZipFile(stream) as archive:
        for member in archive.infolist():
            if member.filename.endswith(".xml") and member.file_size > limits.LONGEST_LINE:
                with archive.open(member) as xml:
                    while len(block := xml.read(limits.LONGEST_LINE)) == limits.LONGEST_LINE:
                        if b"<" not in block:
                            raise limits.too_long(f"A cell of {part}")


def _cells(sheet: Any, part: Path) -> Iterator[list[str]]:
    from openpyxl.utils.escape import unescape

    sheet.reset_dimensions()  # some writers declare a size that leaves rows out
    for number, row in enumerate(sheet.iter_rows(), 1):
        if number > limits.SHEET_ROWS:
            raise DataError(f"{part} has a cell past the limit of {limits.SHEET_ROWS:,} rows. Remove it.")
        used = [cell for cell in row if cell.value is not None]
        if used and used[-1].column > limits.MOST_COLUMNS:
            raise limits.too_wide(f"{part}, row {number}, at {used[-1].coordinate},")
        cells = [""] * (used[-1].column if used else 0)
        for cell in used:
            cells[cell.column - 1] = unescape(_shown(cell)).replace("\r\n", "\n")
        yield cells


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
        if headers.is_suggested(next(_cells(sheets[0], part), [])):
            return sheets[0]
        raise DataError(f"{part} has no sheet {wanted!r}. Give --sheet one of {listing}.")
    heads = {
        sheet: list(islice(_cells(sheet, part), 50)) for sheet in sheets if sheet.sheet_state == "visible"
    }
    used = [sheet for sheet, head in heads.items() if any(map(columns.filled, head))]
    if len(used) <= 1:
        return (used or sheets)[0]
    tables = [sheet for sheet in used if headers.find_header(heads[sheet], request) is not None]
    if len(tables) != 1:
        raise DataError(f"{part} has several sheets: {listing}. Choose one with --sheet.")
    log.info("%s: reading sheet %r of %s.", part, tables[0].title, listing)
    return tables[0]
