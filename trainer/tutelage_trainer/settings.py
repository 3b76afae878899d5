"""Every choice that shapes a student. None leaves one to the student's defaults or to the data."""

from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from tutelage_core.student.featuriser import Split
from tutelage_core.tasks import TaskKind

Loss = Literal["soft_label", "kl", "l2", "dkd", "hard"]


class Mix(BaseModel):
    """Weights of the transfer set's sources. What real text cannot fill goes to the others."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    real: float = Field(default=0, ge=0)
    augmented: float = Field(default=0, ge=0)
    spans: float = Field(default=0, ge=0)
    vocabulary: float = Field(default=0, ge=0)

    @model_validator(mode="after")
    def _has_a_source(self) -> Self:
        if not any(self.model_dump().values()):
            raise ValueError("at least one weight must be above 0")
        return self

    def shares(self, pairs: bool) -> dict[str, float]:
        weights: dict[str, float] = self.model_dump()
        if pairs:  # a span or a word alone is no pair
            weights.update(augmented=self.augmented + self.spans + self.vocabulary, spans=0, vocabulary=0)
        return {name: weight / sum(weights.values()) for name, weight in weights.items()}


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    task: TaskKind | None = None

    # The transfer set
    budget: int = Field(default=1_000_000, ge=1)
    mix: Mix = Mix(real=0.85, augmented=0.05, spans=0.04, vocabulary=0.06)
    transfer_seed: int = Field(default=0, ge=0, lt=2**32)

    # The student
    student: str = "bow"
    width: int | None = Field(default=None, ge=2, le=4096)
    max_length: int | None = Field(default=None, ge=1, le=65536)
    split: Split = "words"
    vocabulary_size: int = Field(default=50_000, ge=16, le=1_000_000)
    min_count: int | None = Field(default=None, ge=1)
    quantise: bool = True

    # The objective
    loss: Loss | None = None
    temperature: float = Field(default=4.0, gt=0)
    gold_weight: float | None = Field(default=None, ge=0)
    feature_weight: float = Field(default=0.0, ge=0)
    class_weights: Literal["balanced"] | dict[str, float] | None = None
    metric: str | None = None

    # The schedule
    seed: int = Field(default=0, ge=0, lt=2**32)
    interleave: str = Field(default="1:1", pattern=r"^\d{1,4}:[1-9]\d{0,3}$")  # gold:teacher batches
    passes: float | None = Field(default=None, ge=1)
    steps: int | None = Field(default=None, ge=1)
    batch_size: int | None = Field(default=None, ge=1)
    gold_batch_size: int | None = Field(default=None, ge=1)
    learning_rate: float | None = Field(default=None, gt=0)
    warmup: float = Field(default=0.1, ge=0, lt=1)
    clip: float = Field(default=1.0, gt=0)
    dropout: float | None = Field(default=None, ge=0, lt=1)
    sparse: bool = True
    group_by_length: bool = True
    evaluate_every: int | None = Field(default=None, ge=1)
    baseline: bool = True
