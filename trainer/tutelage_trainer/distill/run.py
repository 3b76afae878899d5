"""One distillation, from the user's data to a run folder."""

from contextlib import ExitStack
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from tutelage_core.data.gold import Gold
from tutelage_core.metrics import calibrate, check_metric, default_metric, measure
from tutelage_core.options import absent_values
from tutelage_core.tables import TableOptions
from tutelage_core.tasks import Floats, Task
from tutelage_proto.blocking import TeacherClient
from tutelage_trainer.distill.inputs import Inputs
from tutelage_trainer.distill.results import DistillResult, write_results
from tutelage_trainer.distill.settings import Settings
from tutelage_trainer.labels.checks import check_gold, dev_rows_trained_on
from tutelage_trainer.labels.datasets import LabeledDataset, TransferSet, hold_out
from tutelage_trainer.labels.labeller import open_labeller
from tutelage_trainer.runs.checkpoints import Checkpoints
from tutelage_trainer.runs.folder import claim
from tutelage_trainer.students.export import reopen
from tutelage_trainer.training.fit import TrainingData, fit, recipe_for, rows_reached
from tutelage_trainer.training.objective import class_weights, teacher_loss
from tutelage_trainer.training.settings import Compute
from tutelage_trainer.transfer.plan import TransferText, plan_transfer

METRICS_VERSION = 1


@dataclass(frozen=True)
class Job:
    out: Path
    inputs: Inputs
    digests: dict[str, Any]  # of the inputs
    settings: Settings
    compute: Compute
    overwrite: bool = False


def run(job: Job, teacher: TeacherClient | None) -> DistillResult:
    inputs, settings, labeled = job.inputs, job.settings, job.inputs.labeled

    # Read the data, and refuse settings that do not fit its task before the teacher spends time.
    info = teacher.info() if teacher else None
    data = inputs.read_gold(info.as_task() if info else labeled.identity.task if labeled else None, settings)
    task, gold, dev = data.task, data.train, data.dev
    metric = settings.metric or default_metric(task, gold.targets if gold else None)
    check_metric(metric, task)
    teacher_loss(task, settings)
    class_weights(task, settings, gold.targets if gold else None)
    feature_width = inputs.feature_width(info, settings)
    vocabulary, shape = inputs.read_vocabulary(settings), inputs.measure_shape(data, settings)

    resolved = {"max_length": shape.max_words, "metric": metric, "width": recipe_for(settings, task).width}
    reached = {"teacher": teacher and [teacher.info().fingerprint, teacher.max_length]}
    config = asdict(settings) | resolved | {"inputs": job.digests | reached}
    absent = absent_values(Settings) | {"inputs": absent_values(TableOptions)}
    with claim(job.out, config, overwrite=job.overwrite, absent=absent), ExitStack() as stack:
        # Settle what the teacher says of dev, and which rows it labels for the student.
        transfer: TransferSet | LabeledDataset | None = None
        identity, dev_logits, facts = None, None, {}
        if teacher:
            labeller = stack.enter_context(open_labeller(teacher))
            identity = labeller.identity
            check_gold(labeller, data)
            text = TransferText(
                gold.rows() if gold else [],
                inputs.row_sources(data),
                # A row that the teacher would cut has a label that does not belong to all of its words.
                shape.within(max(identity.max_length - 2, 1)),
                dev.rows() if dev else [],
                teacher.vocabulary() if settings.mix["vocabulary"] else (),
                teacher.info().unk_token,
                task.pairs,
            )
            plan = plan_transfer(text, settings, settings.transfer_seed, settings.rules)
            dev_rows = dev.rows() if dev else plan.held_out
            dev_logits, _, dev_tokens, _ = labeller.label(dev_rows, timed=True)
            facts = plan.facts() | {"dev_rows_trained_on": dev_rows_trained_on(teacher, dev)}
            dev = dev or Gold.of(dev_rows, task.decide(dev_logits))
            rows = plan.rows[: rows_reached(settings, len(plan.rows), has_gold=gold is not None)]
            plan.announce(len(rows))
            facts["rows_asked"] = labeller.announce(rows, bool(feature_width))
            rate = labeller.store.tokens_per_second
            facts["rows_per_second"] = rate and rate * len(dev) / dev_tokens
            facts["size_bytes"] = teacher.info().size_bytes
            transfer = TransferSet(rows)
            stack.enter_context(transfer.fetching(labeller, settings.seed, bool(feature_width)))
        elif labeled:
            identity = labeled.identity
            if not dev:
                dev, dev_logits = hold_out(labeled, task)
            transfer = LabeledDataset(labeled, dev, settings.rules)
            facts = {"dev_rows_left_out": transfer.left_out if data.dev else 0}
        dev = dev or gold
        assert dev is not None

        # Train on gold alone while the first labels arrive, and then on all.
        start = reopen(inputs.start) if inputs.start else None
        training = TrainingData(task, gold, dev, metric, shape.max_words, vocabulary, start)
        figures: dict[str, Any] = {"format_version": METRICS_VERSION, "metric": metric}
        figures["dev_labels"] = "gold" if data.dev else "teacher" if transfer else "train"
        if transfer and gold and data.dev and settings.baseline:
            saver = Checkpoints(job.out / "checkpoints" / "gold_alone")
            alone = fit(training, settings, job.compute, "Gold alone", saver).model
            figures["gold_alone"] = _tuned_scores(task, alone.logits_of(dev.rows()), dev)
            if dev_logits is not None:
                weak = figures["gold_alone"][metric] > _tuned_scores(task, dev_logits, dev)[metric]
                training = replace(training, weak_teacher=weak)
        training = replace(training, transfer=transfer, feature_width=feature_width, dev_logits=dev_logits)
        fitted = fit(training, settings, job.compute, "Training", Checkpoints(job.out / "checkpoints"))

        size, tokens = (transfer.size, transfer.tokens) if transfer else (0, 0)
        figures["teacher"] = {"rows": size, "tokens": tokens} | facts
        return write_results(job.out, settings, config, training, fitted, identity, figures, data.columns)


def _tuned_scores(task: Task, logits: Floats, dev: Gold) -> dict[str, Any]:
    return measure(calibrate(task, logits, dev.targets), logits, dev.targets)
