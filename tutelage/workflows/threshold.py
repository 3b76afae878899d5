"""Writes a copy of a student that keeps a promise of precision, recall or accuracy."""

import logging
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from difflib import SequenceMatcher
from pathlib import Path
from typing import Any

import numpy as np

from tutelage.workflows.scoring import ScoredRows, seen_as
from tutelage_core.data.labels import label_key, list_labels
from tutelage_core.errors import DataError, UsageError
from tutelage_core.metrics.quality import same_rows
from tutelage_core.metrics.rules import Evidence, with_rule
from tutelage_core.storage import atomic
from tutelage_core.student.bundle import FILES, find_bundle, open_bundle, write_manifest
from tutelage_core.student.card import write_card
from tutelage_core.student.runtime import Student
from tutelage_core.tables import Source, TableOptions
from tutelage_core.tasks import Aim, Floats, Rule, Targets, Task
from tutelage_trainer.distill.report import write_rule_report

log = logging.getLogger("tutelage")

REPORT = "report.html"


@dataclass(frozen=True)
class Promise:
    aim: Aim
    label: str | None
    target: float
    level: float = 0.95

    @classmethod
    def parse(cls, given: dict[Aim, str | None], level: str) -> "Promise":
        """`given` holds what was typed after each aim's flag."""
        chosen = [(aim, typed) for aim, typed in given.items() if typed is not None]
        if len(chosen) != 1:
            raise UsageError("Give one of --precision LABEL=P, --recall LABEL=P and --accuracy P.")
        [(aim, typed)] = chosen
        label, _, share = typed.rpartition("=")
        if bool(label.strip()) == (aim == "accuracy"):
            example = "0.95, with no label" if aim == "accuracy" else "LABEL=0.9"
            raise UsageError(f"--{aim} cannot be {typed!r:.80}. Write it as --{aim} {example}.")
        return cls(aim, label.strip() or None, _share(aim, share), _share("confidence", level))


def threshold(
    student_path: str | Path,
    data: Source,
    promise: Promise,
    out: Path,
    table: TableOptions,
    label_map: Mapping[str, str],
) -> dict[str, Any]:
    """The `rule`, the figures `before` and `after` it on these rows, and the `curve` of other cuts."""
    bundle, out = open_bundle(student_path), out.expanduser().resolve()
    old = bundle.manifest.task
    if old.kind == "regression":
        raise UsageError("This student predicts a value, and has no scores to cut.")
    label = promise.label and _own_label(old, promise.label, label_map)
    _check_out(out)
    rows = ScoredRows.read(data, old, table, label_map, bundle.manifest.columns)
    _check_unseen(seen_as(bundle.manifest, data, table))
    logits = Student(bundle, 1).logits(rows.gold.texts, rows.gold.pairs)
    rows.doubt_matching(logits)

    evidence = Evidence.of(old, label, logits, rows.gold.targets)
    rule = evidence.fit(promise.aim, promise.target, promise.level)
    task = with_rule(old, rule)
    for dropped in (each for each in old.rules if each not in task.rules):
        log.warning("The new rule takes the place of the promise of %s.", dropped)
    figures: dict[str, Any] = {
        "rule": asdict(rule) | {"promise": str(rule)},
        "before": _figures(old, rule, logits, rows.gold.targets),
        "after": _figures(task, rule, logits, rows.gold.targets),
        "curve": evidence.curve(),
    }
    with atomic(out) as folder:
        bundle.copy_to(folder)
        manifest = write_manifest(folder, bundle.manifest.model_copy(update={"task": task}))
        scores = {name: f"{value:.1%}" for name, value in figures["after"].items()}
        write_card(folder, manifest, scores, f"the {rule.rows:,} rows that set the last rule")
        write_rule_report(folder / REPORT, out.name, figures)
    log.info("Wrote %s, with its curve in %s.", out, REPORT)
    return figures


def _figures(task: Task, rule: Rule, logits: Floats, targets: Targets) -> dict[str, float]:
    """What the rule is about, of the answers that `task` gives."""
    answers, answered = task.decide(logits), ~task.abstains(logits)
    right = same_rows(answers, targets) & answered
    if rule.label is None:
        return {
            "accuracy": int(right.sum()) / max(int(answered.sum()), 1),
            "coverage": float(answered.mean()),
        }
    column = task.labels.index(rule.label)
    given, gold = (side[:, column] > 0 if side.ndim == 2 else side == column for side in (answers, targets))
    hits = int(np.sum(given & gold & answered))
    return {
        "precision": hits / max(int(np.sum(given & answered)), 1),
        "recall": hits / max(int(gold.sum()), 1),
        "accuracy": float(right.mean()),
    }


def _share(name: str, typed: str) -> float:
    try:
        share = round(float(typed.strip().removesuffix("%")) / (100 if "%" in typed else 1), 10)
    except ValueError:
        share = 0
    if not 0 < share < 1:
        raise UsageError(
            f"--{name} cannot be {typed!r:.80}. Give a share above 0 and under 1, as 0.95 or 95%; "
            "no number of rows proves 100%."
        )
    return share


def _own_label(task: Task, typed: str, label_map: Mapping[str, str]) -> str:
    mapped = {label_key(ours): theirs for ours, theirs in label_map.items()}
    key = label_key(mapped.get(label_key(typed), typed))
    found = [typed] if typed in task.labels else [label for label in task.labels if label_key(label) == key]
    if not found:
        # The nearest first, since a long list is cut.
        nearest = sorted(
            task.labels, key=lambda label: -SequenceMatcher(None, key[:200], label_key(label)).ratio()
        )
        raise UsageError(f"This student has no label {typed!r:.80}. It has {list_labels(nearest, 10)}.")
    return found[0]


def _check_out(out: Path) -> None:
    """Only what this command wrote is replaced."""
    if out.is_file():
        raise UsageError(f"{out} is a file. Give --out a new or empty folder.")
    names = {entry.name for entry in out.iterdir()} if out.is_dir() else set()
    ours = names <= {*FILES, REPORT} and find_bundle(out) and open_bundle(out).manifest.task.rules
    if names and not ours:
        raise UsageError(
            f"{out} holds files that are not from `tutelage threshold`. Give --out a new or empty folder."
        )


def _check_unseen(seen: str | None) -> None:
    if seen == "train":
        raise DataError(
            "These rows trained the student, so a promise made on them would not hold on new ones. "
            "Give --data rows that it has not seen."
        )
    if seen == "dev":
        log.warning(
            "These dev rows also chose the student, which flatters it a little. Fresh rows are safer."
        )
