"""Opens a part as a table, by its extension or, where that says nothing, by its first line."""

import json
import re
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

from tutelage_core.errors import DataError
from tutelage_core.tables import columns
from tutelage_core.tables.delimited import SEPARATORS, open_delimited, split_line
from tutelage_core.tables.documents import open_json
from tutelage_core.tables.ernie import open_ernie
from tutelage_core.tables.parquet import open_parquet
from tutelage_core.tables.records import Columns, Request, Table
from tutelage_core.tables.streams import extension, name_of, read_lines
from tutelage_core.tables.workbooks import open_workbook

_FASTTEXT = re.compile(r"(?<!\S)__label__(\S+)\s*")
_UNREAD = {".xls", ".xlsb", ".ods", ".numbers", ".doc", ".docx", ".pdf", ".arrow", ".feather", ".pkl"}
_ARCHIVES = {".zip", ".tar", ".tgz", ".7z", ".rar"}


def open_table(part: Path, request: Request) -> Table | None:
    """None for a part that has no rows."""
    file, kind = name_of(part), extension(part)
    if kind in _UNREAD:
        raise DataError(f"{file}: {kind} files are not read. Save it as CSV, xlsx, JSON Lines or Parquet.")
    if kind in _ARCHIVES:
        raise DataError(f"{file}: {kind} archives are not read. Unpack it first.")
    if kind in (".parquet", ".pq"):
        return open_parquet(part, request)
    if kind in (".xlsx", ".xlsm"):
        return open_workbook(part, request)
    lines = read_lines(part, request.options.encoding)
    if request.options.layout == "ernie":
        return open_ernie(lines, file, request)
    if kind in (".json", ".jsonl", ".ndjson"):
        return open_json(lines, file, request)
    if kind in (".csv", ".tsv", ".tab"):
        return open_delimited(lines, file, "," if kind == ".csv" else "\t", request)
    return _open_text(lines, file, request, is_txt=kind == ".txt")


def _open_text(lines: Iterator[str], file: str, request: Request, *, is_txt: bool) -> Table | None:
    head = []
    for line in lines:
        head.append(line)
        if line.strip():
            break
    if not head:
        return None
    first, lines = head[-1], chain(head, lines)
    if _FASTTEXT.search(first) and not request.pairs:
        labels = (1,) if request.labels else ()
        return Table(f"{file}, line", ["text", "label"], Columns((0,), None, labels), _fasttext(lines))
    if _is_json(first, request, is_txt=is_txt):
        return open_json(lines, file, request)
    if request.labels or request.pairs or _is_header(first, request):
        return open_delimited(lines, file, "\t", request)
    return Table(f"{file}, line", ["text"], Columns((0,)), enumerate(zip(lines), 1))


def _is_json(line: str, request: Request, *, is_txt: bool) -> bool:
    if not line.lstrip().startswith(("{", "[")):
        return False
    try:
        value = json.loads(line)
    except (ValueError, RecursionError):
        return line.strip() == "[" and not is_txt
    first = value[0] if isinstance(value, list) and value else value
    return isinstance(first, dict) and (not is_txt or columns.known_roles(list(first), request) > 0)


def _is_header(line: str, request: Request) -> bool:
    """Stricter than in a CSV file, because a first text such as "Review, please" must stay a text."""
    for separator in SEPARATORS:
        cells = split_line(line, separator) or [""]
        roles = columns.known_roles(cells, request)
        unlike_prose = separator == "\t" or " " not in line or columns.is_bookkeeping(cells[0])
        if len(cells) > 1 and roles and (roles == 2 or unlike_prose or request.options.text_columns):
            return True
    return False


def _fasttext(lines: Iterator[str]) -> Iterator[tuple[int, tuple[str, list[str] | str | None]]]:
    for number, line in enumerate(lines, 1):
        labels = _FASTTEXT.findall(line)
        yield number, (_FASTTEXT.sub("", line).strip(), labels[0] if len(labels) == 1 else labels or None)
