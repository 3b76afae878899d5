"""The settings of the objective and the schedule, and where training runs."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from tutelage_core.data.options import SeedOptions
from tutelage_core.options import Device, option, read_weights
from tutelage_trainer.students.settings import StudentSettings

Loss = Literal["soft_label", "kl", "l2", "dkd", "hard"]
TrainingPrecision = Literal["auto", "fp32", "bf16", "fp16"]

TEMPERATURE = 4.0


def _read_interleave(given: str) -> str:
    if not re.fullmatch(r"\d{1,4}:[1-9]\d{0,3}", str(given)):
        raise ValueError("Give gold:teacher batches, such as 1:3")
    return given


@dataclass(frozen=True, kw_only=True)
class TrainingSettings(SeedOptions, StudentSettings):
    """None leaves a setting to the student's defaults or to the data."""

    loss: Loss | None = option(None, "For the teacher's batches. Default: kl, or l2 for regression.")
    temperature: float | None = option(
        None,
        "Softens both sides of soft_label, kl and dkd. Default: 4, or 1 under an assistant.",
        gt=0,
        before=TEMPERATURE,
    )
    gold_weight: float | None = option(None, "Of a gold batch's loss, against the teacher's 1.", ge=0)
    feature_weight: float = option(0.0, "Of an l2 term on the teacher's pooled vector.", ge=0)
    class_weights: Literal["balanced"] | Mapping[str, float] | None = option(
        None,
        "Favour rare classes.",
        "balanced|LABEL=WEIGHT,...",
        typed=str,
        read=lambda given: given if given == "balanced" else read_weights(given),
    )
    metric: str | None = option(None, "Picks the best step on dev: accuracy, macro_f1, ...", "NAME")
    interleave: str = option("1:1", "Batches in turn.", "GOLD:TEACHER", read=_read_interleave)
    passes: float | None = option(None, "Over the transfer set, or over gold when it is alone.", ge=1)
    steps: int | None = option(None, "Batches of both kinds, in place of --passes.", ge=1)
    batch_size: int | None = option(None, "Rows in a training batch.", ge=1)
    gold_batch_size: int | None = option(None, "Rows in a gold batch, beside a teacher's.", ge=1)
    learning_rate: float | None = option(None, "At its peak.", gt=0)
    warmup: float = option(0.1, "The share of the steps in which the rate rises.", ge=0, lt=1)
    clip: float = option(1.0, "The largest norm of a gradient.", gt=0)
    sparse: bool = option(True, "Update only the embeddings that a batch uses.")
    group_by_length: bool = option(True, "Batch rows of like length.")
    evaluate_every: int | None = option(None, "Steps between scores on dev. Default: a twentieth.", ge=1)


@dataclass(frozen=True, kw_only=True)
class Compute:
    """These may change between a run and its resumption."""

    device: Device = option("auto", "Where to train; auto takes a GPU when there is one.")
    threads: int | None = option(
        None, "For training. Default: all cores in finetune; half, and at most 4, in distill.", ge=1
    )
    checkpoint_seconds: float | None = option(
        None, "Time between checkpoints. Default: 120 in finetune, 30 in distill.", ge=0
    )
