"""A student as applications call it."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any, Self

from tutelage_core.errors import UsageError
from tutelage_core.student.bundle import Bundle, open_bundle
from tutelage_core.student.scoring import Scorer
from tutelage_core.tasks import Floats


class Student:
    """A distilled classifier. One instance may be called from any number of threads."""

    def __init__(self, bundle: Bundle, threads: int) -> None:
        self._scorer = Scorer(bundle, threads)
        self.manifest = bundle.manifest
        self.task = bundle.manifest.task

    @classmethod
    def load(cls, path: str | Path, *, threads: int = 1) -> Self:
        """Open a bundle, or the run folder that holds one. `threads` is for each call."""
        return cls(open_bundle(path), threads)

    @property
    def labels(self) -> list[str]:
        """The names of the columns of `logits` and `predict_proba`."""
        return list(self.task.labels)

    def predict(self, texts: Iterable[str], pairs: Iterable[str] | None = None) -> list[Any]:
        """For each text a label; a list of labels when multi-label; a number in regression.

        A student with a rule of accuracy gives None where it abstains.
        """
        return self.task.answers(self.logits(texts, pairs))

    def predict_proba(self, texts: Iterable[str], pairs: Iterable[str] | None = None) -> Floats:
        """Calibrated probabilities, a row for each text."""
        if self.task.kind == "regression":
            raise UsageError("This student predicts a value and has no probabilities. Call predict.")
        return self.task.scores(self.logits(texts, pairs))

    def logits(self, texts: Iterable[str], pairs: Iterable[str] | None = None) -> Floats:
        return self._scorer.logits(texts, pairs)

    def features(self, texts: Iterable[str], pairs: Iterable[str] | None = None) -> Floats:
        """The vector that the last layer reads."""
        return self._scorer.features(texts, pairs)
