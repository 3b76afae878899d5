"""Loads gold rows: reads them, settles the task, matches the labels and holds out a dev slice."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import compress, repeat

import numpy as np

from tutelage_core.column_names import ColumnNames
from tutelage_core.data.classes import class_targets, soften
from tutelage_core.data.dev_slice import choose_dev
from tutelage_core.data.gold_records import read_labelled
from tutelage_core.data.labels import Matching, likely_typos, list_labels
from tutelage_core.data.rows import row_digest
from tutelage_core.data.scores import Decided, SoftLabels
from tutelage_core.data.targets import as_values, infer_kind
from tutelage_core.errors import DataError, UsageError
from tutelage_core.tables import Record, Row, Source, TableOptions
from tutelage_core.tasks import Floats, Targets, Task, TaskKind

log = logging.getLogger("tutelage")


@dataclass(frozen=True)
class Gold:
    """`soft` holds probabilities [rows, labels] where the file gave scores. They decide `targets`."""

    texts: list[str]
    pairs: list[str] | None
    targets: Targets
    soft: Floats | None = None

    def __len__(self) -> int:
        return len(self.texts)

    @classmethod
    def of(cls, rows: Sequence[Row], targets: Targets, soft: Floats | None = None) -> "Gold":
        pairs = None if rows[0].pair is None else [row.pair or "" for row in rows]
        return cls([row.text for row in rows], pairs, targets, soft)

    def rows(self) -> list[Row]:
        return list(map(Row, self.texts, self.pairs or repeat(None)))

    def take(self, rows: Sequence[int]) -> "Gold":
        pairs = None if self.pairs is None else [self.pairs[row] for row in rows]
        soft = None if self.soft is None else self.soft[list(rows)]
        return Gold([self.texts[row] for row in rows], pairs, self.targets[list(rows)], soft)

    def digests(self) -> list[bytes]:
        return list(map(row_digest, self.texts, self.pairs or repeat(None)))


@dataclass(frozen=True)
class GoldData:
    task: Task
    train: Gold | None
    dev: Gold | None
    unlabeled: list[Row]  # the rows whose label is blank
    matching: Matching | None = None  # for `check_matching`
    columns: ColumnNames | None = None  # for the student to remember


def load_gold(
    train: Source | None,
    dev: Source | None,
    options: TableOptions | None = None,
    *,
    known: Task | None = None,
    kind: TaskKind | None = None,
    label_map: Mapping[str, str] | None = None,
    seed: int = 0,
    hold_out_from: int = 0,
    learned: ColumnNames | None = None,
    continued: bool = False,
) -> GoldData:
    """`known` is the task of a teacher or a student: targets then follow its columns.

    `learned` are the columns of the table that a student was trained on. One that is `continued` brings
    classes of its own, so the rows may all be of one.
    Without `dev`, a slice of `train` is held out if it has `hold_out_from` rows, and a class of two or more.
    """
    pairs = True if known and known.pairs else None
    kind = kind or (known.kind if known else None)
    for_train, unlabeled = read_labelled(train, options, pairs, learned, kind)
    kind = kind or for_train.kind
    for_dev, more = read_labelled(dev, options, pairs, learned, kind)
    kind = kind or for_dev.kind
    if known and kind and (kind == "regression") != (len(known.labels) == 1) and kind != "multi_label":
        raise UsageError(f"The model has {len(known.labels)} outputs, which does not fit --task {kind}.")
    if not (records := for_train.records + for_dev.records):
        if known is None or kind is None:
            raise UsageError(
                "There is nothing to learn from. Give labelled rows with --train, or a --teacher."
            )
        named = ColumnNames(options.text_columns, options.pair_column) if options else None
        return GoldData(replace(known, kind=kind), None, None, [], columns=named)

    kind = kind or infer_kind(records)
    if kind == "multi_label" and (unlabeled or more):
        log.warning("A blank label means not labelled yet. Where no label applies, write [] or a row of 0s.")
    task, gold, matching = _as_gold(records, _soft_labels(for_train, for_dev), kind, known, label_map or {})
    train_gold = _part(gold, range(len(for_train.records)), for_train)
    dev_gold = _part(gold, range(len(for_train.records), len(records)), for_dev)
    if train_gold:
        _check_classes(task, train_gold.targets, records[0].place, alone=not (known or continued))
        if dev_gold:
            _warn_of_shared_rows(train_gold, dev_gold)
        elif len(train_gold) >= hold_out_from:
            train_gold, dev_gold = _hold_out(train_gold, kind, seed)
    return GoldData(task, train_gold, dev_gold, unlabeled + more, matching, records[0].columns)


def _soft_labels(train: Decided, dev: Decided) -> list[SoftLabels]:
    """With their rows counted through train and on through dev."""
    return [
        soft._replace(rows=[start + row for row in soft.rows])
        for start, soft in ((0, train.soft), (len(train.records), dev.soft))
        if soft
    ]


def _as_gold(
    records: Sequence[Record],
    softs: Sequence[SoftLabels],
    kind: TaskKind,
    known: Task | None,
    label_map: Mapping[str, str],
) -> tuple[Task, Gold, Matching | None]:
    """Train and dev go through together, so that they get the same columns."""
    matching, soft = None, None
    if kind == "regression":
        labels = known.labels if known else ("value",)
        targets = np.array(as_values(records), np.float32)
    else:
        matching, targets = class_targets(records, kind, known, label_map, softs)
        labels = matching.names
        if softs:
            targets, soft = soften(targets, softs, matching)
    paired = _paired(records)
    task = replace(known, kind=kind, labels=labels, pairs=paired) if known else Task(kind, labels, paired)
    pairs = [(record.row.pair or "").strip() for record in records] if paired else None
    return task, Gold([record.row.text.strip() for record in records], pairs, targets, soft), matching


def _part(gold: Gold, rows: range, source: Decided) -> Gold | None:
    """The rows of one source, which have soft targets only if that source gave scores."""
    if not rows:
        return None
    return gold.take(rows) if source.soft else replace(gold.take(rows), soft=None)


def _hold_out(gold: Gold, kind: TaskKind, seed: int) -> tuple[Gold, Gold | None]:
    digests = gold.digests()
    chosen = choose_dev(digests, kind, gold.targets, seed)
    rest = [row for row, digest in enumerate(digests) if digest not in chosen]
    held = [row for row, digest in enumerate(digests) if digest in chosen]
    log.info("Holding out %s of %s gold rows as dev.", f"{len(held):,}", f"{len(gold):,}")
    return gold.take(rest), gold.take(held) if held else None


def _warn_of_shared_rows(train: Gold, dev: Gold) -> None:
    trained = set(train.digests())
    if shared := sum(digest in trained for digest in dev.digests()):
        log.warning("%d of %d dev rows also stand in train, which flatters dev scores.", shared, len(dev))


def _paired(records: Sequence[Record]) -> bool:
    one_of_each = {record.row.pair is not None: record for record in reversed(records)}
    if len(one_of_each) == 2:
        raise DataError(
            f"{one_of_each[True].where} has a pair of texts, and {one_of_each[False].where} has one text. "
            "Give all files the same columns, or name them with --text-column and --pair-column."
        )
    return True in one_of_each


def _check_classes(task: Task, targets: Targets, place: str, *, alone: bool) -> None:
    """`alone`: no model brings classes of its own."""
    if task.kind == "regression":
        return
    counts = task.count(targets)
    if alone and task.kind == "single_label" and np.count_nonzero(counts) < 2:
        raise DataError(
            f"Every row of {place.rpartition(',')[0]} has the label {task.labels[int(counts.argmax())]!r}. "
            "A classifier needs two classes or more: add rows, or check --label-column."
        )
    if typos := list_labels(likely_typos(dict(zip(task.labels, counts.tolist(), strict=True)))):
        log.warning("Only one row has the label %s; it stays in train. Is it a typing mistake?", typos)
    if lacking := list_labels(compress(task.labels, counts == 0)):
        log.warning("No gold training row has the label %s.", lacking)
