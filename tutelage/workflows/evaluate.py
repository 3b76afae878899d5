"""Measures a student on gold rows, and against a teacher."""

import logging
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np

from tutelage.workflows.options import TeacherOptions
from tutelage.workflows.scoring import ScoredRows
from tutelage.workflows.teacher import open_teacher
from tutelage_core.data.gold import Gold
from tutelage_core.data.labels import list_labels, match_labels
from tutelage_core.errors import DataError, NoAnswerError, UsageError
from tutelage_core.metrics import compare, measure
from tutelage_core.metrics.agreement import project, uncalibrated
from tutelage_core.metrics.distances import evaluate_distances, parse_distance
from tutelage_core.metrics.rules import rule_figures
from tutelage_core.progress import progress
from tutelage_core.student.runtime import Student
from tutelage_core.tables import Source, TableOptions
from tutelage_core.tasks import Floats
from tutelage_proto.blocking import TeacherClient
from tutelage_proto.messages import Labeled

log = logging.getLogger("tutelage")

_ROWS_AT_ONCE = 2048


@dataclass(frozen=True)
class EvaluateOptions:
    """A distance is written `kind` or `kind:option=value,...`, and is measured on `representation`."""

    table: TableOptions = field(default_factory=TableOptions)
    label_map: Mapping[str, str] = field(default_factory=dict)
    teacher: TeacherOptions | None = None
    distances: tuple[str, ...] = ()
    representation: Literal["logits", "scores", "features"] = "logits"


def evaluate(student_path: str | Path, data: Source, options: EvaluateOptions) -> dict[str, Any]:
    """The student's figures; with a teacher also `teacher`, `agreement`, `kl` and any `distances`."""
    distances = {written: parse_distance(written) for written in options.distances}
    if distances and not options.teacher:
        raise UsageError("A distance is measured from a teacher. Name one with --teacher.")
    student = Student.load(student_path)
    task = student.task
    rows = ScoredRows.read(data, task, options.table, options.label_map, student.manifest.columns)
    gold = rows.gold
    logits = student.logits(gold.texts, gold.pairs)
    figures = _measure(rows, logits)
    if not options.teacher:
        return figures

    with_features = bool(distances) and options.representation == "features"
    # A teacher that is made from label names takes the student's task.
    with open_teacher(
        replace(options.teacher, task=task.kind) if options.teacher.labels else options.teacher
    ) as teacher:
        columns = _teacher_columns(student, teacher)
        answers = _ask(teacher, gold, features=with_features)
    teacher_logits, teacher_features = answers.logits[:, columns], answers.features
    if answers.failed is not None:
        if not (kept := np.flatnonzero(~answers.failed).tolist()):
            raise NoAnswerError("The teacher gave no label for any row. Leave out --teacher.")
        figures["teacher_failed"] = len(gold) - len(kept)
        gold, logits, teacher_logits = gold.take(kept), logits[kept], teacher_logits[kept]
    figures |= compare(task, logits, teacher_logits)
    figures["teacher"] = measure(uncalibrated(task), teacher_logits, gold.targets)
    ours, theirs = logits, teacher_logits
    if teacher_features is not None:
        ours, theirs = student.features(gold.texts, gold.pairs), teacher_features
        ours = ours if ours.shape == theirs.shape else project(ours, theirs)
    elif options.representation == "scores":
        ours, theirs = task.scores(ours), uncalibrated(task).scores(theirs)
    if distances:
        figures["representation"] = options.representation
        figures["distances"] = {
            written: evaluate_distances(ours, theirs, [kind], **settings)[kind]
            for written, (kind, settings) in distances.items()
        }
    return figures


def _measure(rows: ScoredRows, logits: Floats) -> dict[str, Any]:
    rows.doubt_matching(logits)
    task, targets = rows.task, rows.gold.targets
    figures = {"task": task.kind, "labels": list(task.labels)} | measure(task, logits, targets)
    return figures | rule_figures(task, logits, targets)


def _teacher_columns(student: Student, teacher: TeacherClient) -> list[int]:
    """For each of the student's columns, the teacher's column of the same class."""
    teacher.info().check_labels()
    theirs, manifest = tuple(teacher.info().labels), student.manifest
    if len(theirs) == len(student.labels) == 1:
        return [0]
    # The student's own names come first unless this is its teacher: another's LABEL_0 may mean anything.
    candidates = [student.task.labels, manifest.teacher_labels or student.task.labels]
    for names in reversed(candidates) if manifest.teacher_labels == theirs else candidates:
        try:
            columns = match_labels(Counter(names), dict.fromkeys(names, ""), theirs, {}).columns
        except DataError:
            continue
        if sorted(columns.values()) == list(range(len(theirs))):
            return [columns[name] for name in names]
    raise UsageError(
        f"The student has the labels {list_labels(student.labels)}, and the teacher {list_labels(theirs)}. "
        "Compare it with a teacher of the same labels."
    )


def _ask(teacher: TeacherClient, gold: Gold, *, features: bool) -> Labeled:
    trained_on = teacher.seen_rows()
    if seen := sum(digest in trained_on for digest in gold.digests()):
        log.warning("%d of these %d rows trained the teacher, which flatters its figures.", seen, len(gold))
    replies = []
    with progress("Asking the teacher", len(gold)) as advance:
        for start in range(0, len(gold), _ROWS_AT_ONCE):
            rows = gold.take(range(start, min(start + _ROWS_AT_ONCE, len(gold))))
            replies.append(teacher.label(rows.texts, rows.pairs, features=features))
            advance(len(rows))
    return Labeled.join(replies)
