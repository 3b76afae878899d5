"""Writes batches of rows as JSON Lines, CSV or Parquet, holding one batch at a time."""

import csv
import io
import json
import math
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from tempfile import TemporaryFile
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
    if form is None or form not in _EXTENSIONS.values():
        raise UsageError(
            f"Cannot tell a format from {out}. End it in .jsonl, .csv or .parquet, or give --format."
        )
    if out is None and form == "parquet":
        raise UsageError("Parquet is written to a file. Name one with --out.")
    if out and out.exists() and not out.is_file():
        raise UsageError(f"--out {out} is not a plain file. Name a file, or omit --out for standard output.")
    return form


def write_rows(
    batches: Iterable[Batch], out: Path | None, form: str, example: dict[str, Any] | None = None
) -> None:
    """To standard output, or to a file that appears only once it is whole.

    The `example` row gives the types of columns that may be blank throughout.
    """
    if out is None:
        _TEXT_WRITERS[form](batches, sys.stdout.buffer)
        return
    with atomic(out) as scratch, scratch.open("wb") as stream:
        if form == "csv":
            stream.write(b"\xef\xbb\xbf")  # without the mark, Excel takes UTF-8 for a legacy code page
        if form == "parquet":
            _write_parquet(batches, stream, example or {})
        else:
            _TEXT_WRITERS[form](batches, stream)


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


def _write_parquet(batches: Iterable[Batch], stream: IO[bytes], example: dict[str, Any]) -> None:
    """Batches wait in a temporary file, since the last row may widen a column's type."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    def column(values: list[Any]) -> Any:
        try:
            return pa.array(values)
        except (pa.ArrowException, OverflowError):  # a column of several types
            return pa.array([None if value is None else _as_string(value) for value in values])

    def widest(fields: list[Any]) -> Any:
        try:
            return pa.unify_schemas([pa.schema([each]) for each in fields], promote_options="permissive")[0]
        except pa.ArrowException:
            return fields[0].with_type(pa.string())

    def widened(table: Any, field: Any) -> Any:
        values = table[field.name] if field.name in table.schema.names else pa.nulls(len(table))
        try:
            return values.cast(field.type)
        except pa.ArrowException as error:
            raise DataError(
                f"Column {field.name!r} does not fit Parquet ({error}). Write JSON Lines or CSV."
            ) from error

    seen: dict[str, list[Any]] = defaultdict(list)
    try:
        with TemporaryFile() as spool:
            for batch in batches:
                names = dict.fromkeys(name for row in batch for name in row)
                table = pa.table({name: column([row.get(name) for row in batch]) for name in names})
                with pa.ipc.new_stream(spool, table.schema) as writer:
                    writer.write_table(table)
                for field in (*table.schema, *pa.Table.from_pylist([example]).schema):
                    seen[field.name] += [field] * (field not in seen[field.name])
            schema, end = pa.schema(map(widest, seen.values())), spool.tell()
            spool.seek(0)
            with pq.ParquetWriter(stream, schema) as writer:
                while spool.tell() < end:
                    table = pa.ipc.open_stream(spool).read_all()
                    writer.write_table(pa.table([widened(table, field) for field in schema], schema=schema))
    except (pa.ArrowException, UnicodeError) as error:
        raise DataError(f"The rows do not fit Parquet ({error}). Write JSON Lines or CSV.") from error


_TEXT_WRITERS = {"jsonl": _write_jsonl, "csv": _write_csv}
