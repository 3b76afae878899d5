"""From gold rows to a teacher: an ordinary Hugging Face folder, with a record of the rows it trained on."""

import logging
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError

from tutelage_core.errors import DataError
from tutelage_core.gold import Gold, GoldData, row_digest
from tutelage_core.metrics import default_metric, measure, metric
from tutelage_core.storage import atomic
from tutelage_trainer.checkpoints import Checkpoints
from tutelage_trainer.finetune.batches import encode, sample
from tutelage_trainer.finetune.classifier import Classifier
from tutelage_trainer.finetune.hardware import Hardware
from tutelage_trainer.finetune.loop import Loop, Plan
from tutelage_trainer.finetune.settings import Compute, Recipe, default_epochs, default_learning_rate
from tutelage_trainer.finetune.tokenizer_fit import choose_max_length, warn_if_foreign
from tutelage_trainer.run_folder import read_json, write_json

FORMAT_VERSION = 1

log = logging.getLogger("tutelage")


def train_teacher(recipe: Recipe, compute: Compute, gold: GoldData, out: Path) -> dict[str, Any]:
    """Train into a folder that the caller has claimed, and return what `metrics.json` holds."""
    if (out / "metrics.json").exists() and (out / "model.safetensors").exists():
        log.info("%s already holds this teacher. Pass --overwrite to train it again.", out)
        return read_json(out / "metrics.json")
    if not gold.train or not gold.dev:
        raise DataError(
            "There are too few labelled rows to train on some and check on others. Add rows, or --dev."
        )
    task, train, dev = gold.task, sample(gold.train, recipe.max_rows, recipe.seed), gold.dev
    selection = recipe.metric or default_metric(task, train.targets)
    # An unknown metric is refused now, not after the first epoch.
    metric(selection, task, np.zeros((len(dev), len(task.labels)), np.float32), dev.targets)

    hardware = Hardware(compute)
    classifier = Classifier(recipe, task, train.targets)
    tokenizer = classifier.tokenizer
    warn_if_foreign(tokenizer, train, recipe.base)
    plan = Plan(
        epochs=recipe.epochs or default_epochs(len(train), recipe.batch_size),
        learning_rate=recipe.learning_rate or default_learning_rate(classifier.model.config.hidden_size),
        batch_size=recipe.batch_size,
        max_length=choose_max_length(tokenizer, train, classifier.length_limit, recipe.max_length),
        metric=selection,
        seed=recipe.seed,
    )
    log.info(
        f"{len(train):,} train and {len(dev):,} dev rows; {plan.epochs} epochs at a rate of "
        f"{plan.learning_rate:.2g}, on {hardware.device} in {hardware.precision}."
    )
    encoded = [encode(tokenizer, rows, plan.max_length) for rows in (train, dev)]
    checkpoints = Checkpoints(out / "checkpoints")
    outcome = Loop(classifier, encoded[0], encoded[1], plan, hardware).run(
        checkpoints, compute.checkpoint_seconds
    )

    _save(classifier, train, plan.max_length, out)
    metrics = {
        "format_version": FORMAT_VERSION,
        "task": task.kind,
        "labels": list(task.labels),
        "rows": {"train": len(train), "dev": len(dev)},
        "settings": asdict(plan) | {"device": hardware.device, "precision": hardware.precision},
        "history": outcome.history,
        "best_epoch": outcome.best_epoch,
        "dev": measure(task, outcome.dev_logits, dev.targets),
    }
    write_json(out / "metrics.json", metrics)
    checkpoints.clear()
    return metrics


def _save(classifier: Classifier, train: Gold, max_length: int, out: Path) -> None:
    classifier.finish()
    notes = {"format_version": FORMAT_VERSION, "pairs": classifier.task.pairs, "max_length": max_length}
    classifier.model.config.tutelage = notes
    classifier.tokenizer.model_max_length = max_length
    digests = map(row_digest, train.texts, train.pairs or [None] * len(train))
    # The config appears last and in one step, so that a folder which has one holds a whole model.
    with atomic(out / "config.json") as config:
        staging = config.with_name(".teacher.partial")
        try:
            classifier.model.save_pretrained(staging)
        except SafetensorError as error:
            raise OSError(str(error)) from error
        classifier.tokenizer.save_pretrained(staging)
        (staging / "seen_rows.bin").write_bytes(b"".join(sorted(set(digests))))
        for file in list(staging.iterdir()):
            if file.name == "config.json":
                file.replace(config)
            else:
                with atomic(out / file.name) as scratch:
                    file.replace(scratch)
        staging.rmdir()
