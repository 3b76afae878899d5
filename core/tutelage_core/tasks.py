"""What a model's logits mean, and how they become scores and predictions."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tutelage_core.options import TaskKind as TaskKind

Floats = NDArray[np.float32]

# Gold answers by task: class indexes [rows], 0 or 1 [rows, labels], or values [rows].
Targets = NDArray[Any]


@dataclass(frozen=True)
class Task:
    """`labels` name the logits' columns; regression has one column.

    `temperature` calibrates scores and `thresholds` (multi-label) cut them; neither touches logits.
    """

    kind: TaskKind
    labels: tuple[str, ...]
    pairs: bool = False
    temperature: float = 1.0
    thresholds: tuple[float, ...] | None = None

    def scores(self, logits: Floats) -> Floats:
        """Probabilities in the order of `labels`; for regression, the values."""
        if self.kind == "regression":
            return logits
        scaled = logits / np.float32(self.temperature)
        if self.kind == "multi_label":
            return np.asarray(np.exp(-np.logaddexp(0, -scaled)), np.float32)
        weights = np.exp(scaled - scaled.max(axis=1, keepdims=True))
        return np.asarray(weights / weights.sum(axis=1, keepdims=True), np.float32)

    def decide(self, logits: Floats) -> Targets:
        """The model's answers, in the form of gold targets."""
        if self.kind == "single_label":
            return np.asarray(logits.argmax(axis=1))
        if self.kind == "multi_label":
            return (self.scores(logits) >= np.asarray(self.thresholds or 0.5)).astype(np.int64)
        return logits[:, 0]

    def name(self, targets: Targets) -> list[Any]:
        """Per row a label, a list of labels or a value."""
        if self.kind == "single_label":
            return [self.labels[index] for index in targets.tolist()]
        if self.kind == "multi_label":
            return [[self.labels[index] for index in np.flatnonzero(row)] for row in targets]
        return list(targets.tolist())

    def confidence(self, logits: Floats) -> Floats:
        """How sure each row is: its top score, or that of its least sure label when multi-label.

        A label's odds are taken against those of its threshold, so a score on the threshold gives 0.5.
        """
        scores = self.scores(logits)
        if self.kind == "multi_label":
            cuts = np.asarray(self.thresholds or 0.5, np.float32)
            above, below = scores * (1 - cuts), (1 - scores) * cuts
            return np.asarray((np.maximum(above, below) / (above + below)).min(axis=1))
        return np.asarray(scores.max(axis=1))

    def predictions(self, logits: Floats, top_k: int | None = None) -> list[dict[str, Any]]:
        """Rows as `predict` prints them and `/v1/classify` returns them."""
        answers = self.name(self.decide(logits))
        if self.kind == "regression":
            return [{"value": value} for value in answers]
        rows = []
        for answer, row in zip(answers, self.scores(logits).tolist(), strict=True):
            scores = dict(zip(self.labels, row, strict=True))
            if top_k is not None:
                scores = dict(sorted(scores.items(), key=lambda item: -item[1])[:top_k])
            if self.kind == "multi_label":
                rows.append({"labels": answer, "scores": scores})
            else:
                rows.append({"label": answer, "score": max(row), "scores": scores})
        return rows
