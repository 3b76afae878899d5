"""Label cells with a number for each class: marks of 0 and 1, or another model's probabilities or logits."""

import logging
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tutelage_core.errors import DataError
from tutelage_core.tables import Record
from tutelage_core.tables.cells import as_number, is_number
from tutelage_core.tables.columns import class_names, plain_name
from tutelage_core.tables.records import Scores
from tutelage_core.tasks import Floats, Task, TaskKind

log = logging.getLogger("tutelage")

_ROUNDING = 0.1  # how far from 1 a row of rounded probabilities may sum


class SoftLabels(NamedTuple):
    """The probabilities of some `rows` of a source, with a column for each of the `names`."""

    rows: list[int]
    names: list[str]
    probabilities: Floats


class Decided(NamedTuple):
    """Records whose numbers have become labels, and the task if the numbers show it."""

    records: list[Record]
    kind: TaskKind | None = None
    soft: SoftLabels | None = None


def read_scores(records: list[Record], kind: TaskKind | None, meaning: str | None) -> Decided:
    """`meaning` is that of --label-values."""
    named = {at: record.label for at, record in enumerate(records) if isinstance(record.label, Scores)}
    scores = named or ({} if kind == "regression" else _listed(records, meaning))
    if not scores:
        return Decided(records)
    order = {
        name: at for at, name in enumerate(dict.fromkeys(n for row in scores.values() for n in row.names))
    }
    names, rows = list(order), list(scores)
    values = np.full((len(rows), len(names)), -np.inf)  # a class that a row leaves out has no chance
    for at, row in enumerate(scores.values()):
        values[at, [order[name] for name in row.names]] = row.values
    if bad := np.flatnonzero(~(values < np.inf).all(axis=1) | np.isinf(values).all(axis=1)).tolist():
        raise DataError(f"{records[rows[bad[0]]].where} has a score that is no finite number. Mend the row.")

    soft = None
    if meaning in (None, "classes") and np.isin(values, (0, 1, -np.inf)).all():
        marks, kind = values == 1, None if named else kind or "multi_label"
    else:
        names = class_names(names)
        probabilities, kind = _probabilities(values, [records[row] for row in rows], kind, meaning)
        best = probabilities.argmax(axis=1)[:, None] == np.arange(len(names))
        marks = best if kind == "single_label" else probabilities >= 0.5
        soft = SoftLabels(rows, names, probabilities)
    decided = list(records)
    for at, marked in zip(rows, marks, strict=True):
        decided[at] = records[at]._replace(label=tuple(names[column] for column in np.flatnonzero(marked)))
    return Decided(decided, kind, soft)


def _listed(records: Sequence[Record], meaning: str | None) -> dict[int, Scores]:
    """The lists that have a number for each class, in order. Other lists of numbers name classes."""
    lists = {
        at: record.label
        for at, record in enumerate(records)
        if isinstance(record.label, tuple) and record.label
    }
    items = {item for cell in lists.values() for item in cell}
    if (
        meaning == "classes"
        or not any(is_number(item.removesuffix("%")) or item in ("True", "False") for item in items)
        or any(as_number(item) is None for item in items)
    ):
        return {}
    numbers = {item: as_number(item) or 0.0 for item in items}
    width, *others = dict.fromkeys(map(len, lists.values()))
    if {*numbers.values()} <= {0, 1}:  # [0, 1] beside [0] or [] names two classes
        listed = max([width, *others]) > 2 or (
            width == 2
            and (len(lists) == len(records) or any(len({*cell}) < len(cell) for cell in lists.values()))
            and not others
        )
    else:
        fractions = not all(value.is_integer() and value >= 0 for value in numbers.values())
        # Votes and percentages: no list of classes names one twice, or always has the same sum.
        repeats = 10 * sum(len({*cell}) < len(cell) for cell in lists.values()) > len(lists)
        distinct = {*lists.values()}
        one_sum = len(distinct) > 3 and len({sum(map(numbers.__getitem__, cell)) for cell in distinct}) == 1
        listed = (fractions or repeats or one_sum) and (
            not others or all(value <= 1 for value in numbers.values())
        )
    if not (listed or meaning or _meaning_of_name(records[0])) or (width == 1 and not others):
        return {}
    if others:
        odd = next(at for at, cell in lists.items() if len(cell) != width)
        raise DataError(
            f"{records[odd].where} has {others[0]} numbers as its label, and earlier rows have {width}. "
            "Give each row one for every class; if they name classes, pass --label-values classes."
        )
    names = tuple(map(str, range(width)))
    return {at: Scores(names, tuple(numbers[item] for item in cell)) for at, cell in lists.items()}


def _meaning_of_name(record: Record) -> str | None:
    columns = [plain_name(name) for name in record.columns.labels]
    for part, meaning in (("logit", "logits"), ("logprob", "log-probabilities"), ("prob", "probabilities")):
        if columns and all(part in name and "problem" not in name for name in columns):
            return meaning
    return None


def _probabilities(
    values: NDArray[Any], records: Sequence[Record], kind: TaskKind | None, given: str | None
) -> tuple[Floats, TaskKind]:
    """The column's name and the values must agree on what the numbers are, unless the user said."""
    where, finite = records[0].where, values[np.isfinite(values)]
    meaning = None if given == "classes" else given or _meaning_of_name(records[0])
    sums = np.maximum(values, 0).sum(axis=1)
    shares = finite.min() >= 0 and finite.max() <= 1 + 1e-6
    sum_to_one = bool((abs(sums - 1) <= _ROUNDING).all())
    if given is None:
        signed = finite.min() < 0 and bool((finite % 1).any())
        meaning = meaning or ("probabilities" if shares else "logits" if signed else None)
        if (meaning == "probabilities" and not shares) or (meaning == "logits" and shares and sum_to_one):
            meaning = None
    if meaning is None or kind == "regression":
        raise DataError(
            f"{where}: the labels are numbers from {finite.min():g} to {finite.max():g}, several a row, and "
            "neither they nor their column's name say what. Pass --label-values probabilities (also for "
            "votes or percentages), logits or classes; for marks, write 1 or 0."
        )
    if meaning == "logits":
        kind = kind or "single_label"
        probabilities = Task(kind, ()).scores(values.clip(-1e30, 1e30).astype(np.float32))
    else:
        probabilities = (
            np.exp(values.clip(max=0)) if meaning == "log-probabilities" else np.maximum(values, 0)
        )
        sums = probabilities.sum(axis=1)
        if kind is None and sums.max() <= 1 + _ROUNDING and sums.min() < 1 - _ROUNDING:
            raise DataError(
                f"{records[int(sums.argmin())].where}: the probabilities sum to {sums.min():.2g}. Pass "
                "--task single_label if they are the best few of one choice, or --task multi_label."
            )
        kind = kind or (
            "multi_label"
            if probabilities.max() <= 1 + 1e-6 and sums.max() > 1 + _ROUNDING
            else "single_label"
        )
        single = kind == "single_label"
        wrong = sums == 0 if single else (probabilities > 1 + 1e-6).any(axis=1)
        if meaning == "probabilities":
            wrong |= ((values < 0) & np.isfinite(values)).any(axis=1)
        if wrong.any():
            raise DataError(
                f"{records[int(wrong.argmax())].where}: these are no probabilities for a {kind} task. "
                "Mend the row, or check --task and --label-values."
            )
        probabilities = probabilities / sums[:, None] if single else probabilities.clip(max=1)
    log.info("%s: the labels are read as %s for a %s task, and are soft targets.", where, meaning, kind)
    return probabilities.astype(np.float32), kind
