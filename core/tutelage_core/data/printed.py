"""A label cell that prints a list or an object is that list or object, whichever program printed it."""

import ast
import json
import re
from collections.abc import Sequence
from contextlib import suppress

from tutelage_core.errors import DataError
from tutelage_core.tables import Record
from tutelage_core.tables.cells import as_label, as_number, is_number
from tutelage_core.tables.records import Label

_STRING = r"""(?:'(?:\\.|[^'\\])*+'|"(?:\\.|[^"\\])*+")"""
_ITEM = re.compile(rf"[ub]?({_STRING})|([^,\s][^,]*)", re.DOTALL)
_SCALAR = re.compile(rf"\b(?:np|numpy)\.\w+\(({_STRING}|[^()]*)\)|\bnp\.(True|False)_")  # np.int64(1)
# Any name will do before a list. Before bare items it must be a list's, since "Other(rare)" is a class.
_CALL = re.compile(
    r"[\w.]++(?=\([\[{]|[(\[]['\"])|(?:[\w.]*(?:array|tensor|vector)|list|seq|(?:frozen)?set|c)(?=[(\[])",
    re.IGNORECASE,
)
_KEYWORDS = re.compile(r"(?<=[\])]),\s+\w+=.*", re.DOTALL)  # , dtype=int64
_CAST = re.compile(r"::[\w ]+(\[\])?$")
_BRACKETS = {"[": "]", "(": ")", "{": "}", "<": ">"}
_STRAIGHT_QUOTES = str.maketrans("\u2018\u2019\u201c\u201d", "''\"\"")


def read_printed(records: Sequence[Record]) -> list[Record]:
    """Brackets may also be part of a class's name, as in "(other)", so the whole column decides."""
    cells = {record.label: record for record in reversed(records) if isinstance(record.label, str)}
    read: dict[Label, Label] = {}
    certain = False
    for cell, record in cells.items():
        try:
            if found := _read(str(cell)):
                read[cell], sure = found
                certain |= sure
        except ValueError as error:
            raise DataError(f"{record.where}: {error}") from None
    everywhere = len(read) == len(cells) and any(re.match(r"\{|[^'\"].*,", str(cell)) for cell in read)
    if not (certain or everywhere):
        read = _bare_vectors([str(cell) for cell in cells])
    return [
        record._replace(label=read[record.label]) if record.label in read else record for record in records
    ]


def _read(cell: str, depth: int = 0) -> tuple[Label, bool] | None:
    """What a cell prints, and whether that is certain. None where it has no brackets or quotes around it."""
    if cell.startswith("__label__") and all(re.match(r"__label__\S", word) for word in cell.split()):
        return tuple(word.removeprefix("__label__") for word in cell.split()), True
    written, cell = cell, _unwrapped(cell)
    if not depth and re.fullmatch(rf"{_STRING}(,\s*{_STRING})*+", cell):  # a list with no brackets
        names = [_unquoted(quoted) for quoted, _ in _ITEM.findall(cell)]
        return as_label(names), len(names) > 1 or cell != written
    if call := _CALL.match(cell):
        cell = cell[call.end() :]
    if len(cell) < 2 or _BRACKETS.get(cell[0]) != cell[-1]:
        return None
    inner = _KEYWORDS.sub("", cell[1:-1]).strip()
    if re.match(rf"\[*\{{\s*u?({_STRING}|\d+)\s*:|\[\s*[(\[]{_STRING},\s*-?[\d.]", cell):
        for parse in (json.loads, ast.literal_eval):
            value = None
            with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                value = parse(cell)
            if value is not None:
                return as_label(value), True
        return None
    one_inside = depth < 3 and not re.search(r"[\])}]\s*+,?\s*+[\[({]", inner)
    if one_inside and (nested := _read(inner, depth + 1)) and (call or nested[1]):
        return nested[0], True
    if (numbers := _numbers(inner)) and (len(numbers) > 1 or cell[0] != "(" or "," in inner or call):
        return numbers, True
    items = _ITEM.findall(inner)
    labels = as_label([_unquoted(quoted) if quoted else bare for quoted, bare in items])
    return labels, bool(
        call or not items or any(quoted for quoted, _ in items) or (cell[0] == "[" and items[1:])
    )


def _unwrapped(cell: str) -> str:
    """Without what a second printing adds: quotes around a list, escapes before its own quotes, types."""
    cell = _CAST.sub("", _SCALAR.sub(r"\1\2", cell))
    if re.fullmatch(r"""(['"])[\[({].*[\])}]\1""", cell, re.DOTALL):
        cell = _unquoted(cell)
    if escaped := re.match(r'[\[({]+(\\"|""(?=\w))', cell):
        return cell.replace(escaped[1], '"')
    return cell.translate(_STRAIGHT_QUOTES) if re.match(r"[\[({][\u2018\u201c]", cell) else cell


def _unquoted(string: str) -> str:
    with suppress(ValueError):
        return str(json.loads(string))
    with suppress(ValueError, SyntaxError):
        return str(ast.literal_eval(string))
    return string[1:-1]


def _numbers(text: str) -> tuple[str, ...]:
    """The items, if all are numbers or truth values. numpy writes 1 as `1.` or `1.e+00`."""
    items = re.findall(r"[^\s,;|]+", text)
    if {*items} <= {"t", "f"} and len(items) == len({*items}) == 1:
        return ()
    if not all(
        as_number(item) is not None and item.casefold() not in ("x", "y", "n", "yes", "no") for item in items
    ):
        return ()
    values = [as_number(item) or 0.0 for item in items]
    return tuple(
        str(int(value)) if value.is_integer() and not item.isdecimal() else item
        for item, value in zip(items, values, strict=True)
    )


def _bare_vectors(cells: list[str]) -> dict[Label, Label]:
    """`1 0 0` and `0.8,0.1,0.1` are lists when all cells are alike. `1,0` could be one number."""
    vectors: dict[Label, Label] = {}
    widths, items = set(), set[str]()
    for cell in cells:
        numbers = _numbers(cell)
        if len(numbers) < 2 or not is_number(numbers[0]) or re.fullmatch(r"[-+]?[\d.\s]+,\d+", cell):
            return {}
        vectors[cell] = numbers
        widths.add(len(numbers))
        items.update(numbers)
    return vectors if len(widths) == 1 and (items <= {"0", "1"} or any("." in item for item in items)) else {}
