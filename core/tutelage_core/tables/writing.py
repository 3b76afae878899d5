"""Writes batches of rows as JSON Lines, CSV or Parquet, holding one batch at a time."""

import csv
import io
import json
import math
import sys
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import IO, Any

from tutelage_core.errors import DataError, UsageError
from tutelage_core.storage import atomic
from tutelage_core.tables.columns import is_number

Batch = list[dict[str, Any]]

_EXTENSIONS = {".jsonl": "jsonl", ".ndjson": "jsonl", ".csv": "csv", ".parquet": "parquet"}
_FORMULA_STARTS = tuple("=+-@＝＋－＠")


def output_format(out: Path | None, chosen: str | None = None) -> str:
    """The chosen format, else that of the extension, else JSON Lines."""
    form = chosen or ("jsonl" if out is None else _EXTENSIONS.get(out.suffix.lower()))
    if form is None or form not in _WRITERS:
        raise UsageError(
            f"Cannot tell a format from {out}. End it in .jsonl, .csv or .parquet, or give --format."
        )
    if out is None and form == "parquet":
        raise UsageError("Parquet is written to a file. Name one with --out.")
    if out and out.exists() and not out.is_file():
        raise UsageError(f"--out {out} is not a plain file. Name a file, or omit --out for standard output.")
    return form


def write_rows(batches: Iterable[Batch], out: Path | None, form: str) -> None:
    """To standard output, or to a file that appears only once it is whole."""
    if out is None:
        _WRITERS[form](batches, sys.stdout.buffer)
        return
    with atomic(out) as scratch, scratch.open("wb") as stream:
        if form == "csv":
            stream.write(b"\xef\xbb\xbf")  # without the mark, Excel takes UTF-8 for a legacy code page
        _WRITERS[form](batches, stream)


def _send(text: str, stream: IO[bytes]) -> None:
    stream.write(text.encode(errors="backslashreplace"))
    stream.flush()


_encode = json.JSONEncoder(ensure_ascii=False, allow_nan=False, default=str).encode


def _json(value: Any) -> str:
    try:
        text = _encode(value)
    except ValueError:  # a kept cell is NaN, which JSON lacks
        text = _encode(_finite(value))
    # Some readers of lines break at these three.
    return text.replace("\u2028", "\\u2028").replace("\u2029", "\\u2029").replace("\x85", "\\u0085")


def _finite(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _write_jsonl(batches: Iterable[Batch], stream: IO[bytes]) -> None:
    for batch in batches:
        _send("".join(_json(row) + "\n" for row in batch), stream)


def _with_columns(batches: Iterable[Batch]) -> Iterator[tuple[list[str], Batch]]:
    """The first batch fixes the columns."""
    names: list[str] = []
    for batch in batches:
        present = dict.fromkeys(name for row in batch for name in row)
        names = names or list(present)
        if late := present.keys() - set(names):
            raise DataError(
                f"Column {min(late)!r} is not in the input's first rows, and this format has fixed columns. "
                "Write JSON Lines, or predict each part by itself."
            )
        yield names, batch


def _write_csv(batches: Iterable[Batch], stream: IO[bytes]) -> None:
    for index, (names, batch) in enumerate(_with_columns(batches)):
        text = io.StringIO()
        writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC)
        if index == 0:
            writer.writerow(map(_spreadsheet_cell, names))
        writer.writerows([_spreadsheet_cell(row.get(name)) for name in names] for row in batch)
        _send(text.getvalue(), stream)


def _spreadsheet_cell(value: Any) -> Any:
    """An apostrophe keeps a spreadsheet from running a text as a formula."""
    if value is None or isinstance(value, int | float):
        return value
    if isinstance(value, list) and all(isinstance(item, str) for item in value):
        value = ",".join(value)
    text = _as_string(value)
    runs = text.startswith(("\t", "\r")) or text.lstrip().startswith(_FORMULA_STARTS)
    return "'" + text if runs and not is_number(text) else text


def _as_string(value: Any) -> str:
    return _json(value) if isinstance(value, list | dict) else str(value)


def _write_parquet(batches: Iterable[Batch], stream: IO[bytes]) -> None:
    import pyarrow
    import pyarrow.parquet

    unfit = (pyarrow.ArrowException, OverflowError, UnicodeError)

    def first_type(values: list[Any]) -> Any:
        try:
            found = pyarrow.array(values).type
        except unfit:
            return pyarrow.string()
        if found == pyarrow.list_(pyarrow.null()):  # no row has had a label yet
            return pyarrow.list_(pyarrow.string())
        return pyarrow.string() if found == pyarrow.null() else found

    def column(batch: Batch, field: Any) -> Any:
        values = [row.get(field.name) for row in batch]
        if field.type == pyarrow.string():
            values = [None if value is None else _as_string(value) for value in values]
        try:
            return pyarrow.array(values).cast(field.type)
        except unfit as error:
            raise DataError(
                f"Column {field.name!r} does not fit Parquet ({error}). Write JSON Lines or CSV."
            ) from error

    writer = None
    try:
        for names, batch in _with_columns(batches):
            if writer is None:
                schema = pyarrow.schema(
                    (name, first_type([row.get(name) for row in batch])) for name in names
                )
                writer = pyarrow.parquet.ParquetWriter(stream, schema)
            writer.write_table(pyarrow.table([column(batch, field) for field in schema], schema=schema))
    finally:
        (writer or pyarrow.parquet.ParquetWriter(stream, pyarrow.schema([]))).close()


_WRITERS: dict[str, Callable[[Iterable[Batch], IO[bytes]], None]] = {
    "jsonl": _write_jsonl,
    "csv": _write_csv,
    "parquet": _write_parquet,
}
