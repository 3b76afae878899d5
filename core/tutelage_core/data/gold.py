"""Loads gold rows: reads them, settles the task, matches the labels and holds out a dev slice."""

import logging
import os
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import compress, repeat

import numpy as np

from tutelage_core.column_names import ColumnNames
from tutelage_core.data.dev_slice import choose_dev
from tutelage_core.data.labels import Matching, label_key, likely_typos, list_labels, match_labels
from tutelage_core.data.misreadings import refuse_header, refuse_pieces, refuse_totals
from tutelage_core.data.printed import read_printed
from tutelage_core.data.rows import row_digest
from tutelage_core.data.scores import Decided, SoftLabels, read_scores
from tutelage_core.data.targets import as_classes, as_label_sets, as_values, infer_kind
from tutelage_core.errors import DataError, UsageError
from tutelage_core.tables import Record, Row, Source, TableOptions, read_records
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
    for_train, unlabeled = _read(train, options, pairs, learned, kind)
    kind = kind or for_train.kind
    for_dev, more = _read(dev, options, pairs, learned, kind)
    kind = kind or for_dev.kind
    train_records, records = for_train.records, for_train.records + for_dev.records
    softs = [
        soft._replace(rows=[start + row for row in soft.rows])
        for start, soft in ((0, for_train.soft), (len(train_records), for_dev.soft))
        if soft
    ]
    if known and kind and (kind == "regression") != (len(known.labels) == 1) and kind != "multi_label":
        raise UsageError(f"The model has {len(known.labels)} outputs, which does not fit --task {kind}.")
    if not records:
        if known is None or kind is None:
            raise UsageError(
                "There is nothing to learn from. Give labelled rows with --train, or a --teacher."
            )
        named = ColumnNames(options.text_columns, options.pair_column) if options else None
        return GoldData(replace(known, kind=kind), None, None, [], columns=named)

    kind = kind or infer_kind(records)
    if kind == "multi_label" and (unlabeled or more):
        log.warning("A blank label means not labelled yet. Where no label applies, write [] or a row of 0s.")
    matching, soft = None, None
    if kind == "regression":
        labels, targets = (
            known.labels if known else ("value",),
            np.array(as_values(records), np.float32),
        )
    else:
        matching, targets = _classes(records, kind, known, label_map or {}, softs)
        labels = matching.names
        if softs:
            targets, soft = _soften(targets, softs, matching)
    paired = _paired(records)
    task = replace(known, kind=kind, labels=labels, pairs=paired) if known else Task(kind, labels, paired)
    second = [(record.row.pair or "").strip() for record in records] if paired else None
    gold = Gold([record.row.text.strip() for record in records], second, targets, soft)

    first, held = list(range(len(train_records))), list(range(len(train_records), len(records)))
    if first:
        _check_classes(task, targets[first], records[0].place, alone=not (known or continued))
        digests = gold.digests()
        if dev is None and len(first) >= hold_out_from:
            chosen = choose_dev(digests, kind, targets, seed)
            held = [row for row in first if digests[row] in chosen]
            first = [row for row in first if digests[row] not in chosen]
            log.info("Holding out %s of %s gold rows as dev.", f"{len(held):,}", f"{len(gold):,}")
        else:
            trained = set(digests[: len(first)])
            if shared := sum(digests[row] in trained for row in held):
                log.warning(
                    "%d of %d dev rows also stand in train, which flatters dev scores.", shared, len(held)
                )
    train_gold, dev_gold = (gold.take(rows) if rows else None for rows in (first, held))
    if train_gold and not for_train.soft:
        train_gold = replace(train_gold, soft=None)
    if dev_gold and dev is not None and not for_dev.soft:
        dev_gold = replace(dev_gold, soft=None)
    return GoldData(task, train_gold, dev_gold, unlabeled + more, matching, records[0].columns)


def _read(
    source: Source | None,
    options: TableOptions | None,
    pairs: bool | None,
    learned: ColumnNames | None,
    kind: TaskKind | None,
) -> tuple[Decided, list[Row]]:
    """The labelled records of a source, and its rows with a blank label."""
    if source is None:
        return Decided([]), []
    name = os.fspath(source) if isinstance(source, str | os.PathLike) else "the given rows"
    options = options or TableOptions()
    labelled, unlabeled, textless = [], [], []
    for record in read_records(source, options, labels=True, pairs=pairs, learned=learned):
        if not (record.row.text.strip() or (record.row.pair or "").strip()):
            textless += [record] * (record.label is not None)
        elif record.label is None:
            unlabeled.append(record.row)
        else:
            labelled.append(record)
    if not labelled:
        raise DataError(
            f"No row of {name} has both a text and a label. Check the file and --label-column; "
            "text without labels goes to --unlabeled."
        )
    refuse_totals(labelled)
    if options.header != "no" and options.layout != "ernie":
        refuse_header(labelled)
    decided = read_scores(read_printed(labelled), kind, options.label_values)
    if (kind or decided.kind) == "single_label" and any(record.label == () for record in decided.records):
        blank = [record.label == () for record in decided.records]
        unlabeled += [record.row for record in compress(labelled, blank)]
        if all(blank):
            raise DataError(f"All rows of {name} have an empty list of labels. Label some rows.")
        rest = [record for record, empty in zip(labelled, blank, strict=True) if not empty]
        decided = read_scores(read_printed(rest), kind, options.label_values)
    if textless:
        log.warning(
            "Rows with a label and no text are left out: %d, first at %s.", len(textless), textless[0].where
        )
    if unlabeled:
        log.info("Rows of %s with a blank label, taken as unlabeled text: %d.", name, len(unlabeled))
    return decided, unlabeled


def _paired(records: Sequence[Record]) -> bool:
    one_of_each = {record.row.pair is not None: record for record in reversed(records)}
    if len(one_of_each) == 2:
        raise DataError(
            f"{one_of_each[True].where} has a pair of texts, and {one_of_each[False].where} has one text. "
            "Give all files the same columns, or name them with --text-column and --pair-column."
        )
    return True in one_of_each


def _classes(
    records: Sequence[Record],
    kind: TaskKind,
    known: Task | None,
    label_map: Mapping[str, str],
    softs: Sequence[SoftLabels],
) -> tuple[Matching, Targets]:
    if kind == "single_label":
        rows = as_classes(records)
    else:
        rows = as_label_sets(records, known.labels if known else ())
    places: dict[str, str] = {}
    for record, row in zip(records, rows, strict=True):
        for label in row:
            if label not in places:
                places[label] = record.where
    counts = Counter(label for row in rows for label in row)
    for soft in softs:  # also the classes that win no row
        counts.update(dict.fromkeys(soft.names, 0))
        places = dict.fromkeys(soft.names, records[soft.rows[0]].where) | places
    if known is None:
        renamed = set(map(label_key, label_map))
        refuse_pieces({label: place for label, place in places.items() if label_key(label) not in renamed})
    matching = match_labels(counts, places, known.labels if known else None, label_map)
    for soft in softs:
        _check_width(soft, matching, records[soft.rows[0]].where)
    if not matching.names:
        raise DataError(
            f"{records[0].where} and all other rows have an empty list of labels. Label some rows."
        )
    if kind == "single_label":
        return matching, np.array([matching.columns[label] for (label,) in rows], np.int64)
    targets = np.zeros((len(rows), len(matching.names)), np.int64)
    for at, row in enumerate(rows):
        targets[at, [matching.columns[label] for label in row]] = 1
    return matching, targets


def _check_width(soft: SoftLabels, matching: Matching, where: str) -> None:
    """A list of scores has no names, so nothing but its length shows that it fits the classes."""
    unnamed = soft.names == list(map(str, range(len(soft.names))))
    if unnamed and len({matching.columns[name] for name in soft.names}) < len(matching.names):
        raise DataError(
            f"{where} has a list of {len(soft.names)} scores, for the classes {list_labels(matching.names)}. "
            "Give a score for each class, and name the list's places with --label-map 0=NAME,1=NAME."
        )


def _soften(targets: Targets, softs: Sequence[SoftLabels], matching: Matching) -> tuple[Targets, Floats]:
    """Probabilities in the task's columns, and what they decide once classes are merged."""
    single = targets.ndim == 1
    soft = (targets[:, None] == np.arange(len(matching.names)) if single else targets).astype(np.float32)
    merge = np.add if single else np.maximum
    for rows, names, probabilities in softs:
        merged = np.zeros((len(rows), len(matching.names)), np.float32)
        for name, column in zip(names, probabilities.T, strict=True):
            merged[:, matching.columns[name]] = merge(merged[:, matching.columns[name]], column)
        soft[rows] = merged
    return soft.argmax(axis=1) if single else targets, soft


def _check_classes(task: Task, targets: Targets, place: str, *, alone: bool) -> None:
    """`alone`: no model brings classes of its own."""
    if task.kind == "regression":
        return
    single = task.kind == "single_label"
    counts = np.bincount(targets, minlength=len(task.labels)) if single else targets.sum(axis=0)
    if alone and single and np.count_nonzero(counts) < 2:
        raise DataError(
            f"Every row of {place.rpartition(',')[0]} has the label {task.labels[int(counts.argmax())]!r}. "
            "A classifier needs two classes or more: add rows, or check --label-column."
        )
    if typos := list_labels(likely_typos(dict(zip(task.labels, counts.tolist(), strict=True)))):
        log.warning("Only one row has the label %s; it stays in train. Is it a typing mistake?", typos)
    if lacking := list_labels(compress(task.labels, counts == 0)):
        log.warning("No gold training row has the label %s.", lacking)
