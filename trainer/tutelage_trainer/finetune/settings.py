"""What decides a fine-tuned teacher, and what only decides where and how it is computed."""

import math
from dataclasses import dataclass
from typing import Literal

from tutelage_core.errors import UsageError

Device = Literal["auto", "cpu", "cuda"]
Precision = Literal["auto", "fp32", "bf16", "fp16"]


@dataclass(frozen=True)
class Recipe:
    """A setting left as None follows the base model and the data."""

    base: str
    revision: str | None = None
    epochs: int | None = None
    learning_rate: float | None = None
    batch_size: int = 32
    max_length: int | None = None
    max_rows: int | None = None
    layers: int | None = None
    freeze_layers: int = 0
    metric: str | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        for name in ("epochs", "learning_rate", "batch_size", "max_length", "max_rows", "layers"):
            value = getattr(self, name)
            if value is not None and not 0 < value < math.inf:
                raise UsageError(f"--{name.replace('_', '-')} must be above 0, not {value}.")
        for name in ("freeze_layers", "seed"):
            if not 0 <= getattr(self, name) < 2**31:
                raise UsageError(f"--{name.replace('_', '-')} must be from 0 to {2**31 - 1}.")


@dataclass(frozen=True)
class Compute:
    """These may change between a run and its resumption."""

    device: Device = "auto"
    precision: Precision = "auto"
    threads: int | None = None
    checkpoint_seconds: float = 120


def default_learning_rate(width: int) -> float:
    """BERT-base's usual 5e-5, scaled: at that rate narrow encoders crawl and wide ones diverge."""
    return min(5e-5 * (768 / width) ** 2, 2e-3)


def default_epochs(rows: int, batch_size: int) -> int:
    """Three passes, and more over a small file, which needs a few hundred steps all the same."""
    return min(max(3, math.ceil(300 * batch_size / rows)), 20)
