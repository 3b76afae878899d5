"""From the classes that records name, and the scores that they give, to targets in a task's columns."""

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from tutelage_core.data.labels import Matching, label_key, list_labels, match_labels
from tutelage_core.data.misreadings import refuse_pieces
from tutelage_core.data.scores import SoftLabels
from tutelage_core.data.targets import as_classes, as_label_sets
from tutelage_core.errors import DataError
from tutelage_core.tables import Record
from tutelage_core.tasks import Floats, Targets, Task, TaskKind


def class_targets(
    records: Sequence[Record],
    kind: TaskKind,
    known: Task | None,
    label_map: Mapping[str, str],
    softs: Sequence[SoftLabels],
) -> tuple[Matching, Targets]:
    """The columns are those of the `known` task, or else the records' own classes."""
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


def soften(targets: Targets, softs: Sequence[SoftLabels], matching: Matching) -> tuple[Targets, Floats]:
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
