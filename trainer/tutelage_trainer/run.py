"""One distillation, from the user's data to a run folder."""

from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from tutelage_core.metrics import calibrate, check_metric, default_metric, measure
from tutelage_proto.blocking import TeacherClient
from tutelage_trainer.checkpoints import Checkpoints
from tutelage_trainer.export import reopen
from tutelage_trainer.fit import Course, Machine, fit, recipe_for
from tutelage_trainer.inputs import Inputs, measure_shape
from tutelage_trainer.objective import class_weights, teacher_loss
from tutelage_trainer.results import DistillResult, finish, judge
from tutelage_trainer.run_folder import claim
from tutelage_trainer.settings import Settings
from tutelage_trainer.teaching import live_teaching, stored_teaching

METRICS_VERSION = 1


@dataclass(frozen=True)
class Job:
    out: Path
    inputs: Inputs
    digests: dict[str, Any]  # of the inputs
    settings: Settings
    machine: Machine
    overwrite: bool = False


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

    resolved = {
        "max_length": shape.max_length,
        "metric": metric,
        "width": recipe_for(settings, data.task).width,
    }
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
                figures["gold_alone"] = judge(alone, dev)
                if teaching.dev_logits is not None:
                    tuned = calibrate(data.task, teaching.dev_logits, dev.targets)
                    taught = measure(tuned, teaching.dev_logits, dev.targets)[metric]
                    course = replace(course, weak_teacher=figures["gold_alone"][metric] > taught)
            course = replace(
                course,
                transfer=teaching.lessons,
                feature_width=teaching.feature_width,
                dev_logits=teaching.dev_logits,
            )
        fitted = fit(course, settings, job.machine, "Training", _checkpoints(job))
        return finish(job.out, settings, config, course, fitted, teaching, figures)


def _checkpoints(job: Job, name: str = "") -> Checkpoints:
    return Checkpoints(job.out / "checkpoints" / name)
