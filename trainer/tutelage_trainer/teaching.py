"""Set up what a teacher gives a run: lessons, and its own answers on dev."""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from tutelage_core.errors import DataError, UsageError
from tutelage_core.gold import Gold, GoldData
from tutelage_core.labeled import LabeledSet
from tutelage_core.labels import check_matching
from tutelage_core.progress import duration, log
from tutelage_core.tables import Row
from tutelage_core.tasks import Floats, Task
from tutelage_proto.blocking import TeacherClient
from tutelage_trainer.batches import piece_order
from tutelage_trainer.fit import batch_size
from tutelage_trainer.inputs import as_gold
from tutelage_trainer.label_store import LabelStore, store_path
from tutelage_trainer.labeller import Labeller
from tutelage_trainer.lessons import LabeledLessons, TeacherLessons, gold_rows
from tutelage_trainer.settings import Settings
from tutelage_trainer.transfer.plan import Material, Plan, plan_transfer
from tutelage_trainer.transfer.real import RowSource
from tutelage_trainer.transfer.rows import Shape, row_key

_MATCHING_ROWS = 200  # of gold, on which the teacher shows whether the labels are matched rightly
_PROBE_ROWS = 128
_HELD_OUT_ROWS = 1000


@dataclass(frozen=True)
class Teaching:
    lessons: TeacherLessons | LabeledLessons
    dev: Gold  # with no gold dev, held-out rows with the teacher's answers as targets
    dev_logits: Floats | None
    labels: tuple[str, ...]
    fingerprint: str
    max_length: int
    feature_width: int | None = None
    facts: dict[str, Any] = field(default_factory=dict)  # for the summary


@contextmanager
def live_teaching(
    teacher: TeacherClient, data: GoldData, unlabeled: Sequence[RowSource], shape: Shape, settings: Settings
) -> Iterator[Teaching]:
    """While this is open, the transfer set is labelled in the background."""
    info = teacher.info()
    features = settings.feature_weight > 0
    if features and not info.feature_width:
        raise UsageError("This teacher gives no pooled vector. Leave out --feature-weight.")
    max_length = min(teacher.max_length or info.limits.max_length, info.limits.max_length)
    with closing(LabelStore(store_path(info.fingerprint, max_length))) as store:
        labeller = Labeller(teacher, store)
        if data.dev:
            labeller.label(gold_rows(data.dev), timed=True)
        _check_gold(labeller, data)
        # A row that the teacher would cut has a label that does not belong to all of its words.
        plan = _plan(teacher, data, unlabeled, shape.within(max(max_length - 2, 1)), settings)
        dev_rows = gold_rows(data.dev) if data.dev else plan.held_out
        on_dev = labeller.label(dev_rows, timed=True)
        lessons = TeacherLessons(_within_steps(plan.rows, settings, has_gold=data.train is not None))
        asked = _announce(labeller, plan, lessons.all_rows, features)
        rate = store.tokens_per_second
        facts = {
            "size_bytes": info.size_bytes,
            "rows_per_second": rate and rate * len(dev_rows) / on_dev.tokens,
            "rows_asked": asked,
            "words": plan.words,
            "coverage": plan.coverage,
            "dev_rows_left_out": plan.dev_rows,
            "dev_rows_trained_on": len(teacher.seen_rows().intersection(data.dev.digests()))
            if data.dev
            else 0,
        }
        if facts["dev_rows_trained_on"]:
            log.warning(
                "%d of the %d dev rows trained the teacher, so dev scores flatter it. "
                "Use the --dev file or the --transfer-seed that `finetune` had.",
                facts["dev_rows_trained_on"],
                len(dev_rows),
            )
        with lessons.fetching(labeller, piece_order(lessons.pieces, settings.seed), features):
            yield Teaching(
                lessons,
                data.dev or as_gold(dev_rows, data.task.decide(on_dev.logits)),
                on_dev.logits,
                tuple(info.labels),
                info.fingerprint,
                max_length,
                info.feature_width if features else None,
                facts,
            )


def stored_teaching(labeled: LabeledSet, data: GoldData, settings: Settings) -> Teaching:
    if settings.feature_weight:
        raise UsageError("A labeled set holds no pooled vectors. Leave out --feature-weight.")
    if labeled.task.pairs != data.task.pairs:
        raise DataError(f"{labeled.folder} and the gold rows must both be pairs, or both single texts.")
    dev, dev_logits = (data.dev, None) if data.dev else _hold_out(labeled, data.task)
    lessons = LabeledLessons(labeled, {row_key(*row[:2]) for row in gold_rows(dev)})
    if not lessons.size:
        raise DataError(f"{labeled.folder} has no text besides the dev rows. Label more text.")
    log.info("Training on %s rows of %s.", f"{lessons.size:,}", labeled.folder)
    facts = {"dev_rows_left_out": labeled.rows - lessons.size - lessons.blank if data.dev else 0}
    return Teaching(
        lessons, dev, dev_logits, labeled.task.labels, labeled.fingerprint, labeled.max_length, facts=facts
    )


def _hold_out(labeled: LabeledSet, task: Task) -> tuple[Gold, Floats]:
    """Rows from all along the set, which may be sorted."""
    if not labeled.rows:
        raise DataError(f"{labeled.folder} has no rows. Label some text first.")
    pieces = np.unique(np.linspace(0, labeled.pieces - 1, 20).astype(int)).tolist()
    rows: list[Row] = []
    logits = []
    for piece in pieces:
        texts, pairs, answers = labeled.read(piece)
        chosen = range(0, len(texts), max(10, len(texts) * len(pieces) // _HELD_OUT_ROWS))
        rows += [Row(texts[at], pairs[at] if pairs else None) for at in chosen]
        logits.append(answers[chosen])
    return as_gold(rows, task.decide(np.concatenate(logits))), np.concatenate(logits)


def _check_gold(labeller: Labeller, data: GoldData) -> None:
    parts = [data.dev] if data.dev else []
    if data.train and sum(map(len, parts)) < _MATCHING_ROWS:
        parts.append(data.train.take(range(0, len(data.train), max(len(data.train) // _MATCHING_ROWS, 1))))
    if parts:
        # Each row once, since a repeat is no more evidence.
        answers = {
            row: target for part in parts for row, target in zip(gold_rows(part), part.targets, strict=True)
        }
        logits = labeller.label(list(answers)).logits
        check_matching(data.task, np.array(list(answers.values())), logits, data.matching)


def _plan(
    teacher: TeacherClient, data: GoldData, unlabeled: Sequence[RowSource], shape: Shape, settings: Settings
) -> Plan:
    log.info("Planning the transfer set.")
    gold = gold_rows(data.train) if data.train else []
    material = Material(
        gold=gold,
        unlabeled=unlabeled,
        shape=shape,
        dev={row_key(*row[:2]) for row in gold_rows(data.dev)} if data.dev else set(),
        vocabulary=teacher.vocabulary() if settings.mix.vocabulary else (),
        unk_token=teacher.info().unk_token,
        pairs=data.task.pairs,
    )
    plan = plan_transfer(material, settings.budget, settings.mix, settings.transfer_seed)
    if not plan.rows:
        raise DataError(
            "There is no text for the teacher to label. Give --train or --unlabeled, or a larger --budget."
        )
    if not data.dev and not plan.held_out:  # too little real text to spare any
        count = min(len(plan.rows) // 10, _HELD_OUT_ROWS)
        return replace(plan, held_out=plan.rows[: max(count, 1)], rows=plan.rows[count:])
    return plan


def _within_steps(rows: list[Row], settings: Settings, has_gold: bool) -> list[Row]:
    """With --steps, ask for no more rows than those steps can reach."""
    if settings.steps is None:
        return rows
    gold_turns, turns = map(int, settings.interleave.split(":"))
    batches = max(settings.steps * turns // (turns + gold_turns * has_gold), 1)
    while (reached := batches * batch_size(settings, len(rows))) < len(rows):
        rows = rows[:reached]
    return rows


def _announce(labeller: Labeller, plan: Plan, rows: Sequence[Row], features: bool) -> int:
    """Say what the set covers and how long it will take. Gives the rows that the teacher is asked."""
    log.info(
        "Transfer set: %s rows from %s words (%s), covering %.0f%% of your text.",
        f"{len(rows):,}",
        f"{sum(plan.words.values()):,}",
        ", ".join(f"{name} {words:,}" for name, words in plan.words.items()),
        100 * plan.coverage,
    )
    if plan.dev_rows:
        log.info("Rows kept out of it because they stand in dev: %s.", f"{plan.dev_rows:,}")
    missing = labeller.missing(rows, features)
    if not missing:
        log.info("All of its labels are in the label store.")
        return 0
    # The rows are shuffled, so the first few tell what the rest will cost.
    probe = missing[:_PROBE_ROWS]
    tokens = (
        labeller.label(probe, features, timed=len(probe) == _PROBE_ROWS).tokens * len(missing) / len(probe)
    )
    rate = labeller.store.tokens_per_second
    log.info(
        "Asking the teacher for %s rows%s.",
        f"{len(missing):,}",
        f", which takes about {duration(tokens / rate)}" if rate else "",
    )
    return len(missing)
