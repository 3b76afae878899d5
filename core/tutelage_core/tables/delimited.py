"""CSV and TSV: the separator, the header, and whether a quote is text.

Corpora write TSV with no quoting at all, while spreadsheets and pandas quote it as they do CSV. So each row
that opens a quote is read both ways. A reading that does not give the header's width is out; when both
fit, the habit of the file's first rows decides. A stray quote therefore never swallows later rows.
"""

import csv
import logging
import re
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice

from tutelage_core.errors import DataError
from tutelage_core.tables import columns
from tutelage_core.tables.cells import runs_as_formula
from tutelage_core.tables.limits import HEAD_ROWS
from tutelage_core.tables.records import Request, Table

log = logging.getLogger("tutelage")

SEPARATORS = ",\t;|"
_WHOLE_LINE = "\x1f"  # a separator that no text has
_MOST_LINES_IN_A_ROW = 10_000
csv.field_size_limit(max(csv.field_size_limit(), 2**30))


def open_delimited(lines: Iterator[str], file: str, usual: str, request: Request) -> Table | None:
    """`usual` is the separator that the file's name suggests. None for a file with no rows."""
    head: list[str] = []
    for line in lines:
        head.append(line)
        if len(head) >= HEAD_ROWS and line.strip():
            break
    if head and (declared := re.fullmatch(r'"?sep=(.)"?', head[0])):  # Excel's hint
        usual, head[0] = declared[1], ""
    if not any(line.strip(SEPARATORS + " ") for line in head):
        return None
    separator, header = _find_layout(head, usual, request)
    place = f"{file}, line"
    if header is None:
        start = next(at for at, line in enumerate(head) if line.strip(separator + " "))
        cells = None
        width = _first_width(head[start:], separator)
    else:
        start, cells = header + 1, [cell.strip() for cell in split_line(head[header], separator)]
        while not cells[-1]:
            cells.pop()
        width = len(cells)
        if titles := sum(bool(line.strip(separator + " ")) for line in head[:header]):
            log.info("%s: the header is on line %d; skipped %d above it.", file, start, titles)
    quoted = separator != "\t" or _quotes_cells(head[start if header is None else header :], width)

    def rows(source: Iterable[str]) -> Iterator[tuple[int, list[str]]]:
        return _rows(iter(source), start, separator, width, quoted)

    if cells is None:
        sample = [row[:width] for _, row in rows(head[start:])]
        names, chosen = columns.by_position(sample, request, f"{place} {start + 1}")
    else:
        names, chosen = cells, columns.by_name(cells, request, f"{place} {start}")
    body = _checked(rows(chain(head[start:], lines)), names, cells, place)
    if header is not None and _is_ours(names, head[header]):
        names, body = _unguarded(names), ((number, _unguarded(row)) for number, row in body)
    return Table(place, names, chosen, body)


def _is_ours(names: list[str], header: str) -> bool:
    """The columns of `suggest` or `predict`. In any other file an apostrophe is text."""
    predicted = names[-1].startswith("score_") and bool({"score", "labels"} & set(names))
    return {"guess", "confidence"} <= set(names) or predicted or header.endswith(',"value"')


def _unguarded(row: list[str]) -> list[str]:
    return [cell[1:] if cell.startswith("'") and runs_as_formula(cell) else cell for cell in row]


def split_line(line: str, separator: str) -> list[str]:
    return _parse([line], separator) or line.split(separator)


def _parse(lines: Iterable[str], separator: str) -> list[str] | None:
    """The first row by the rules of CSV, or None where it breaks them."""
    try:
        return next(csv.reader(lines, delimiter=separator, strict=True, skipinitialspace=separator != "\t"))
    except (csv.Error, StopIteration):
        return None


def _find_layout(head: list[str], usual: str, request: Request) -> tuple[str, int | None]:
    """The separator, and the index of the header line if there is one."""
    separators = list(dict.fromkeys(usual + SEPARATORS))
    found = []
    for separator in separators:
        rows = [split_line(line, separator) for line in head[:200]]
        at = columns.find_header(rows, request)
        if at is not None and (at > 0 or len(rows[at]) < 2 or _fits_below(rows[at], head[1:], separator)):
            found.append((columns.known_roles(rows[at], request), len(rows[at]) > 1, separator, at))
    if found:
        _, several, separator, at = max(found, key=lambda layout: layout[:2])
        return separator if several or usual == "\t" else _WHOLE_LINE, at
    lines = [line for line in head if line.strip()]
    # Where the separator may be punctuation, it takes a few rows to show a table.
    for separator in "\t" if usual == "\t" else separators:
        widths = Counter(len(row) for row in _loosely(lines, separator))
        width, count = widths.most_common(1)[0]
        enough = request.labels or request.pairs or separator == "\t" or count > 2
        if width > 1 and count >= 0.7 * widths.total() and enough:
            return separator, None
    return usual if usual == "\t" or request.labels else _WHOLE_LINE, None


def _fits_below(header: list[str], lines: list[str], separator: str) -> bool:
    """A first text such as "Review, in short: dull" is no header when no later line has its separator."""
    below = [line for line in lines if line.strip()]
    return not below or any(separator in line for line in below) or " " not in "".join(header).strip()


def _loosely(lines: list[str], separator: str) -> list[list[str]]:
    if separator != "\t":
        try:
            return list(csv.reader(lines, delimiter=separator, skipinitialspace=True))
        except csv.Error:
            pass
    return [split_line(line, separator) for line in lines]


def _first_width(lines: list[str], separator: str) -> int:
    """The width of a table with no header: that of its first row, less columns that are always blank."""
    literal = lines[0].split(separator)
    parsed = _parse((line + "\n" for line in lines), separator)
    width = len(literal if parsed is None or (separator == "\t" and len(literal) > len(parsed)) else parsed)
    rows = _loosely(lines, separator)
    while width > 1 and not any(columns.filled(row[width - 1 :]) for row in rows):
        width -= 1
    return width


def _quotes_cells(head: list[str], width: int) -> bool | None:
    """Whether a TSV file quotes as CSV does; None when its first rows do not show."""
    if all(re.fullmatch(r'"[^"]*"', cell) for cell in head[0].split("\t")) and width > 1:
        return True
    bare = needed = 0
    for number, row in _rows(iter(head), 0, "\t", width, None):
        if '"' in head[number - 1]:
            literal = head[number - 1].split("\t")
            needed += row != literal
            bare += row == literal and not all(re.fullmatch(r'"[^"]*"|[^"]*', cell) for cell in row)
    return needed > bare if needed or bare else None


def _rows(
    lines: Iterator[str], number: int, separator: str, width: int, quoted: bool | None
) -> Iterator[tuple[int, list[str]]]:
    """Each row that is not empty, with the number of its first line; `number` lines came before."""
    waiting: deque[str] = deque()
    opening = re.compile(f'(?:^|{re.escape(separator)}){"" if separator == chr(9) else " *"}"')
    blank = separator + " \t\xa0\u3000"

    def following(taken: list[str]) -> Iterator[str]:
        yield taken[0] + "\n"
        while len(taken) < _MOST_LINES_IN_A_ROW:
            line = waiting.popleft() if waiting else next(lines, None)
            if line is None:
                return
            taken.append(line)
            yield line + "\n"

    def fits(row: list[str]) -> bool:
        return len(row) >= width and not columns.filled(row[width:])

    while (line := waiting.popleft() if waiting else next(lines, None)) is not None:
        number += 1
        if '"' not in line or not opening.search(line):
            if line.strip(blank):
                yield number, line.split(separator)
            continue
        taken = [line]
        parsed = _parse(following(taken), separator)
        if parsed is not None and not (quoted and fits(parsed)):
            if all(fits(other.split(separator)) for other in taken if other.strip()):
                # Writers quote a cell only for a quote inside it, and Excel for a comma too.
                needed = len(taken) == 1 and fits(parsed) and re.search('[",]', "".join(parsed))
                parsed = parsed if quoted is None and needed else None
            elif not fits(parsed) and fits(line.split(separator)):
                parsed = None
        if parsed is None:
            waiting.extendleft(reversed(taken[1:]))
            yield number, line.split(separator)
            continue
        if width == 1 or columns.filled(parsed):
            yield number, parsed
        number += len(taken) - 1


def _checked(
    rows: Iterator[tuple[int, list[str]]], names: Sequence[str], header: list[str] | None, place: str
) -> Iterator[tuple[int, list[str]]]:
    width = len(names)
    for number, row in rows:
        if len(row) != width:
            if len(row) < width or columns.filled(row[width:]):
                fix = (
                    "Put a text that holds the separator in double quotes, or name every column."
                    if len(row) > width
                    else "End a blank last cell with its separator, and put a text that has line breaks in "
                    "double quotes."
                )
                raise DataError(
                    f"{place} {number}: {len(row)} column{'s' * (len(row) > 1)} "
                    f"({', '.join(repr(cell[:30]) for cell in islice(row, 6))}) "
                    f"where {width} are expected ({', '.join(names[:12])}). {fix}"
                )
            del row[width:]
        if header and width > 1 and row[-1] == header[-1] and [row[0].lstrip("\ufeff"), *row[1:]] == header:
            log.info("%s %d repeats the header; skipped.", place, number)
        else:
            yield number, row
