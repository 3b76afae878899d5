"""From a cell of any typed format to text. Nothing is ever read as a number or as missing by its spelling."""

import re
from collections.abc import Sequence
from typing import Any

from tutelage_core.tables.records import Label

_YES = {"1", "1.0", "true", "yes", "y", "x"}
_NO = {"0", "0.0", "false", "no", "n", ""}
_SURROGATE = re.compile("[\ud800-\udfff]")
_NUMBER = re.compile(r"\s*[-+]?(\d+(\.\d*)?|\.\d+)([eE][-+]?\d+)?\s*")
_FORMULA_STARTS = tuple("=+-@＝＋－＠")
_FORMULA_ERRORS = {"#N/A", "#REF!", "#VALUE!", "#NAME?", "#DIV/0!", "#NUM!", "#NULL!"}


def is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell))


def runs_as_formula(text: str) -> bool:
    """Our CSV files put an apostrophe before such a text. One that has its own gets another."""
    text = text.lstrip("'")
    runs = text.startswith(("\t", "\r", "\n")) or text.lstrip().startswith(_FORMULA_STARTS)
    return runs and not is_number(text)


def as_text(cell: Any) -> str:
    """Raises ValueError, with the cause and the fix, for a cell that is no single value."""
    if isinstance(cell, str):
        return str(cell)
    cell = cell.tolist() if hasattr(cell, "tolist") else cell
    if cell is None or cell != cell:
        return ""
    if isinstance(cell, list | tuple | dict | set):
        raise ValueError(
            f"a {type(cell).__name__} stands where one text or label should. Flatten that column."
        )
    if isinstance(cell, bytes):
        return cell.decode()
    # A column of whole numbers with one blank in it reaches us as floats.
    return str(int(cell)) if isinstance(cell, float) and cell.is_integer() else str(cell)


def as_label(cell: Any) -> Label:
    cell = cell.tolist() if hasattr(cell, "tolist") else cell
    if isinstance(cell, list | tuple | set):
        return tuple(label for item in cell if (label := _one_label(item)))
    return _one_label(cell) or None


def _one_label(cell: Any) -> str:
    label = as_text(cell).strip()
    if _SURROGATE.search(label):
        raise ValueError(f"the label {label!a} holds half of a character (a lone surrogate). Retype it.")
    if label in _FORMULA_ERRORS:
        raise ValueError(f"the label is the spreadsheet error {label}. Mend the formula, or clear the cell.")
    return label


def ticked(names: Sequence[str], cells: Sequence[Any]) -> Label:
    """The labels of a row that has one yes-or-no column for each."""
    marks = [as_text(cell).strip().casefold() for cell in cells]
    for name, mark in zip(names, marks, strict=True):
        if mark not in _YES and mark not in _NO:
            raise ValueError(f"column {name!r} holds {mark!r}. With several label columns, write 1 or 0.")
    return (
        tuple(name for name, mark in zip(names, marks, strict=True) if mark in _YES) if any(marks) else None
    )
