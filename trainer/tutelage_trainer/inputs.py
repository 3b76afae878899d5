"""The user's data for a run: what was given, and what it holds once read."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np

from tutelage_core.errors import DataError, UsageError
from tutelage_core.gold import Gold, GoldData, load_gold
from tutelage_core.labeled import LabeledSet
from tutelage_core.labels import label_key, list_labels
from tutelage_core.student.bundle import Bundle, Manifest
from tutelage_core.student.featuriser import splitter
from tutelage_core.tables import Row, Source, TableOptions, content_digest, read_texts, read_vocabulary
from tutelage_core.tasks import Task
from tutelage_trainer.settings import Settings
from tutelage_trainer.transfer.real import RowSource
from tutelage_trainer.transfer.rows import Shape

_MEASURED_ROWS = 2000  # of unlabeled text, when there is no gold to take lengths from
_LENGTHS = (64, 512)  # the range of the default max_length
_LONGEST_PIECE = 96  # when there is no gold


@dataclass(frozen=True)
class Inputs:
    train: Source | None = None
    dev: Source | None = None
    unlabeled: Sequence[Source] = ()
    labeled: LabeledSet | None = None
    vocabulary: Path | None = None
    start: Bundle | None = None
    options: TableOptions = field(default_factory=TableOptions)
    label_map: Mapping[str, str] = field(default_factory=dict)

    def digests(self) -> dict[str, Any]:
        """Changes when any input's content does, wherever the files lie."""
        single = {"train": self.train, "dev": self.dev, "vocabulary": self.vocabulary}
        return {
            **{name: None if source is None else content_digest(source) for name, source in single.items()},
            "unlabeled": list(map(content_digest, self.unlabeled)),
            "labeled": self.labeled and self.labeled.digest,
            "init_from": self.start and self.start.manifest.sha256,
            "label_map": dict(self.label_map),
            **asdict(self.options),
        }

    def read_gold(self, teacher: Task | None, settings: Settings) -> GoldData:
        old = self.start.manifest if self.start else None
        data = load_gold(
            self.train,
            self.dev,
            self.options,
            known=teacher,
            kind=settings.task or (old.task.kind if old and not teacher else None),
            label_map=self.label_map,
            seed=settings.transfer_seed,
        )
        return _with_old_labels(data, old, teacher) if old else data

    def read_vocabulary(self) -> list[str] | None:
        if self.vocabulary is None:
            return None
        words = read_vocabulary(self.vocabulary, self.options.encoding)
        if "[UNK]" not in words:
            raise DataError(f"{self.vocabulary} has no [UNK] line for unknown words. Add one at its end.")
        return words

    def row_sources(self, data: GoldData) -> list[RowSource]:
        """The unlabeled text. Of a labeled set only its first piece, which is enough to measure."""
        if (labeled := self.labeled) and labeled.pieces:
            return [lambda: map(Row, labeled.read(0)[0])]
        files = [
            partial(read_texts, source, self.options, pairs=data.task.pairs) for source in self.unlabeled
        ]
        return [lambda: data.unlabeled, *files]


def measure_shape(data: GoldData, unlabeled: Sequence[RowSource], settings: Settings) -> Shape:
    gold = data.train or data.dev
    rows = chain.from_iterable(islice(source(), _MEASURED_ROWS) for source in unlabeled)
    texts = gold.texts + (gold.pairs or []) if gold else [text for row in rows for text in row[:2] if text]
    lengths = [len(splitter(settings.split, text)) for text in texts] or [0]
    median, longest = map(int, np.percentile(lengths, [50, 99]))
    # With room for the words that are read in several parts.
    max_length = settings.max_length or int(np.clip(32 * math.ceil(1.25 * longest / 32), *_LENGTHS))
    long = max(longest, 2 * median, 16)
    return Shape(
        max(median, 4), long if gold else min(long, _LONGEST_PIECE), max_length, settings.split
    ).within(max_length)


def as_gold(rows: Sequence[Row], targets: Any) -> Gold:
    pairs = None if rows[0].pair is None else [row.pair or "" for row in rows]
    return Gold([row.text for row in rows], pairs, targets)


def _with_old_labels(data: GoldData, old: Manifest, teacher: Task | None) -> GoldData:
    """Give the old student's labels a place in the task, under the names that it had for them."""
    task = data.task
    if (task.kind, task.pairs) != (old.task.kind, old.task.pairs):
        raise UsageError("--init-from needs a student of the same task and inputs (single texts or pairs).")
    if task.kind == "regression":
        return data
    labels = list(task.labels if teacher else old.task.labels)
    if teacher:
        for name, alias in zip(old.task.labels, old.teacher_labels or old.task.labels, strict=True):
            keys = [[label_key(each) for each in names] for names in (task.labels, teacher.labels)]
            places = [
                names.index(key) for names in keys for key in map(label_key, (name, alias)) if key in names
            ]
            if not places:
                raise UsageError(
                    f"The teacher has no label {name!r}, which the student of --init-from keeps. "
                    f"It has {list_labels(teacher.labels)}. Use a teacher with all of the student's, or none."
                )
            labels[places[0]] = name
        return replace(data, task=replace(task, labels=tuple(labels)))

    labels += [name for name in task.labels if label_key(name) not in map(label_key, old.task.labels)]
    columns = np.array([list(map(label_key, labels)).index(label_key(name)) for name in task.labels])

    def moved(gold: Gold | None) -> Gold | None:
        if gold is None or gold.targets.ndim == 1:
            return gold and replace(gold, targets=columns[gold.targets])
        targets = np.zeros((len(gold), len(labels)), np.int64)
        targets[:, columns] = gold.targets
        return replace(gold, targets=targets)

    return replace(
        data, task=replace(task, labels=tuple(labels)), train=moved(data.train), dev=moved(data.dev)
    )
