"""Streams a file through a student."""

import sys
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tutelage_core.errors import UsageError
from tutelage_core.progress import progress
from tutelage_core.student.runtime import Student
from tutelage_core.tables import Record, Row, Source, TableOptions, read_records
from tutelage_core.tables.sources import find_parts
from tutelage_core.tables.streams import STDIN
from tutelage_core.tables.writing import Rows, output_format, write_rows

_BATCH_ROWS = 4096
_BATCH_CHARACTERS = 2_000_000


@dataclass(frozen=True)
class PredictOptions:
    table: TableOptions = field(default_factory=TableOptions)
    out: Path | None = None
    format: str | None = None
    keep: bool = False
    top_k: int | None = None
    threads: int = 1


def predict(student_path: str | Path, source: Source, options: PredictOptions) -> None:
    """Write one prediction for each row of `source`, in order."""
    form = output_format(options.out, options.format)
    student = Student.load(student_path, threads=options.threads)
    parts = find_parts(source)
    if options.out and any(options.out.resolve() == part.resolve() for part in parts or []):
        raise UsageError(f"--out {options.out} is also the input. Name another file.")
    records = read_records(
        parts or source,
        options.table,
        pairs=student.task.pairs,
        cells=options.keep,
        learned=student.manifest.columns,
    )
    # Someone who types wants each answer at once.
    rows = 1 if parts == [STDIN] and sys.stdin.isatty() else _BATCH_ROWS
    batches = (
        _answer(student, batch, options.top_k, flat=form != "jsonl") for batch in _batched(records, rows)
    )
    [example] = _answer(student, [Record(Row(""), None, "", 0)], None, flat=True)
    example |= {"labels": [""]} if "labels" in example else {}
    write_rows(_counted(batches) if options.out else batches, options.out, form, example)


def _batched(records: Iterable[Record], rows: int) -> Iterator[list[Record]]:
    batch, characters = [], 0
    for record in records:
        batch.append(record)
        characters += len(record.row.text) + len(record.row.pair or "")
        if len(batch) == rows or characters > _BATCH_CHARACTERS:
            yield batch
            batch, characters = [], 0
    if batch:
        yield batch


def _counted(batches: Iterable[Rows]) -> Iterator[Rows]:
    with progress("Predicting", None) as advance:
        for batch in batches:
            yield batch
            advance(len(batch))


def _answer(student: Student, batch: list[Record], top_k: int | None, *, flat: bool) -> Rows:
    """`flat` gives each score a column of its own, blank outside the top k."""
    pairs = [record.row.pair or "" for record in batch] if student.task.pairs else None
    rows = student.task.predictions(student.logits([record.row.text for record in batch], pairs), top_k)
    if flat and student.task.kind != "regression":
        columns = {f"score_{label}": label for label in student.task.labels}
        for row in rows:
            scores = row.pop("scores")
            row.update((column, scores.get(label)) for column, label in columns.items())
    return [
        _beside(record.cells, row) if record.cells else row for record, row in zip(batch, rows, strict=True)
    ]


def _beside(cells: Mapping[str, Any], prediction: dict[str, Any]) -> dict[str, Any]:
    """The input's cells, then the prediction. An input column called `label` becomes `input_label`."""
    row: dict[str, Any] = {}
    for name, value in cells.items():
        if name in prediction:
            while name in prediction or name in cells:
                name = f"input_{name}"
        row[name] = value
    return row | prediction
