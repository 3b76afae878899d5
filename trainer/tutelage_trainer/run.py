"""One distillation, from the user's data to a run folder."""

import time
from contextlib import ExitStack
from dataclasses import dataclass, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

from tutelage_core.gold import Gold
from tutelage_core.metrics import calibrate, check_metric, compare, default_metric, measure, suggest_threshold
from tutelage_core.progress import log
from tutelage_core.student.bundle import RUN_BUNDLE, Manifest, open_bundle
from tutelage_core.student.featuriser import Featuriser
from tutelage_core.student.runtime import Student
from tutelage_core.tasks import Floats
from tutelage_proto.blocking import TeacherClient
from tutelage_trainer import summary
from tutelage_trainer.batches import pack_rows
from tutelage_trainer.checkpoints import Checkpoints
from tutelage_trainer.export import export, reopen
from tutelage_trainer.fit import Course, Fitted, Machine, fit, recipe_for
from tutelage_trainer.inputs import Inputs, measure_shape
from tutelage_trainer.lessons import gold_rows
from tutelage_trainer.objective import class_weights, teacher_loss
from tutelage_trainer.report import RunReport, write_report
from tutelage_trainer.run_folder import claim, write_json
from tutelage_trainer.settings import Settings
from tutelage_trainer.teaching import Teaching, live_teaching, stored_teaching

METRICS_VERSION = 1


@dataclass(frozen=True)
class Job:
    out: Path
    inputs: Inputs
    digests: dict[str, Any]  # of the inputs
    settings: Settings
    machine: Machine
    overwrite: bool = False


@dataclass(frozen=True)
class DistillResult:
    student: Student
    metrics: dict[str, Any]  # as in metrics.json
    out: Path


def run(job: Job, teacher: TeacherClient | None) -> DistillResult:
    inputs, settings, labeled = job.inputs, job.settings, job.inputs.labeled
    data = inputs.read_gold(
        teacher.info().as_task() if teacher else labeled.task if labeled else None, settings
    )
    targets = data.train.targets if data.train else None
    metric = settings.metric or default_metric(data.task, targets)
    # Settings that do not fit the task are refused before the teacher spends time.
    check_metric(metric, data.task)
    teacher_loss(data.task, settings)
    class_weights(data.task, settings, targets)
    vocabulary = inputs.read_vocabulary()
    unlabeled = inputs.row_sources(data)
    shape = measure_shape(data, unlabeled, settings)
    if inputs.start and not settings.max_length:
        shape = replace(shape, max_length=max(shape.max_length, inputs.start.manifest.max_length))

    resolved = {"max_length": shape.max_length, "metric": metric, "width": recipe_for(settings).width}
    identity = {"teacher": teacher and [teacher.info().fingerprint, teacher.max_length]}
    config = settings.model_dump() | resolved | {"inputs": job.digests | identity}
    with claim(job.out, config, overwrite=job.overwrite), ExitStack() as stack:
        teaching = None
        if teacher:
            teaching = stack.enter_context(live_teaching(teacher, data, unlabeled, shape, settings))
        elif labeled:
            teaching = stored_teaching(labeled, data, settings)
        dev = teaching.dev if teaching else data.dev or data.train
        assert dev is not None
        start = reopen(inputs.start) if inputs.start else None
        course = Course(data.task, data.train, None, dev, metric, shape.max_length, None, vocabulary, start)

        figures: dict[str, Any] = {"format_version": METRICS_VERSION, "metric": metric}
        figures["dev_labels"] = "gold" if data.dev else "teacher" if teaching else "train"
        if teaching:
            if data.train and data.dev and settings.baseline:  # while the first labels arrive
                alone = fit(course, settings, job.machine, "Gold alone", _checkpoints(job, "gold_alone"))
                figures["gold_alone"] = _judge(alone, dev)
            course = replace(course, transfer=teaching.lessons, feature_width=teaching.feature_width)
        fitted = fit(course, settings, job.machine, "Training", _checkpoints(job))
        return _finish(job, config, course, fitted, teaching, figures)


def _checkpoints(job: Job, name: str = "") -> Checkpoints:
    return Checkpoints(job.out / "checkpoints" / name)


def _judge(fitted: Fitted, dev: Gold) -> dict[str, Any]:
    model = fitted.model
    logits = model.logits(pack_rows(model.featuriser, gold_rows(dev)))
    return measure(calibrate(model.task, logits, dev.targets), logits, dev.targets)


def _finish(
    job: Job,
    config: dict[str, Any],
    course: Course,
    fitted: Fitted,
    teaching: Teaching | None,
    figures: dict[str, Any],
) -> DistillResult:
    """Write the bundle, then judge the student that it holds."""
    model, dev, teacher_logits = fitted.model, course.dev, teaching.dev_logits if teaching else None

    def describe(logits: Floats) -> Manifest:
        task = calibrate(model.task, logits, dev.targets)
        threshold = (
            None if teacher_logits is None else suggest_threshold(task, logits, teacher_logits, dev.targets)
        )
        return Manifest(
            task=task,
            student=model.student,
            width=model.width,
            max_length=model.featuriser.max_length,
            split=model.featuriser.split,
            fallback_threshold=threshold,
            teacher_labels=teaching.labels if teaching else None,
            teacher_fingerprint=teaching.fingerprint if teaching else None,
            teacher_max_length=teaching.max_length if teaching else None,
            provenance={"tutelage": version("tutelage"), "config": config},
        )

    export(model, job.out / RUN_BUNDLE, gold_rows(dev), describe, small=job.settings.quantise)
    bundle = open_bundle(job.out)
    student = Student(bundle, threads=1)
    logits, seconds = _timed(student, dev)
    figures["dev"] = measure(student.task, logits, dev.targets)
    figures["student"] = {
        "name": model.student,
        "size_bytes": bundle.size_bytes,
        "rows_per_second": len(dev) / seconds,
        "max_length": model.featuriser.max_length,
        "share_cut": _share_cut(model.featuriser, course.gold, dev),
        "fallback_threshold": student.manifest.fallback_threshold,
    }
    figures["teacher"] = {"rows": 0, "tokens": 0}
    if teaching:
        figures["teacher"] = {
            "rows": teaching.lessons.size,
            "tokens": teaching.lessons.tokens,
        } | teaching.facts
    if teacher_logits is not None:
        figures["dev"] |= compare(student.task, logits, teacher_logits)
        figures["teacher"]["dev"] = measure(model.task, teacher_logits, dev.targets)
    if (threshold := student.manifest.fallback_threshold) is not None:
        figures["student"]["fallback_share"] = float((student.task.confidence(logits) < threshold).mean())
    figures["history"] = fitted.history
    figures["notes"] = summary.notes(figures, job.settings)

    report = RunReport(
        title=job.out.resolve().name,
        task=student.task,
        dev=dev,
        student_logits=logits,
        teacher_logits=teacher_logits,
        history=fitted.history,
        metric=figures["metric"],
        summary=summary.table(figures),
        notes=figures["notes"],
        settings={name: value for name, value in config.items() if name != "inputs" and value is not None},
    )
    write_report(job.out / "report.html", report)
    write_json(job.out / "metrics.json", figures)
    log.info("Wrote %s and %s.", job.out / RUN_BUNDLE, job.out / "report.html")
    return DistillResult(student, figures, job.out)


def _timed(student: Student, dev: Gold) -> tuple[Floats, float]:
    student.logits(dev.texts, dev.pairs)  # the first call sets up buffers
    start = time.perf_counter()
    return student.logits(dev.texts, dev.pairs), time.perf_counter() - start


def _share_cut(featuriser: Featuriser, *golds: Gold | None) -> float:
    longer = Featuriser(featuriser.vocabulary, featuriser.max_length + 1, featuriser.split)
    rows = [row for gold in golds if gold for row in gold_rows(gold)]
    return sum(
        any(len(longer.ids(text or "")) > featuriser.max_length for text in row[:2]) for row in rows
    ) / len(rows)
