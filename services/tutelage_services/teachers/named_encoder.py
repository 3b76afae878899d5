"""A sentence encoder with labels: a logit is the scaled cosine between the text and a label's words."""

from dataclasses import replace

import numpy as np

from tutelage_core.tasks import Floats, TaskKind
from tutelage_services.engines.base import Encoded, Outputs
from tutelage_services.label_names import LabelNames
from tutelage_services.preparation.transformer import TransformerEngine
from tutelage_services.teachers.base import Answer
from tutelage_services.teachers.encoder import EncoderTeacher
from tutelage_services.teachers.local import row_values
from tutelage_services.teachers.naming import named_fingerprint, named_task

_SCALE = 20  # at which most sentence encoders are trained
_NO_SUBJECT = ("other", "something else", "a text", "general")


class NamedEncoderTeacher(EncoderTeacher):
    def __init__(
        self, engine: TransformerEngine, names: LabelNames, template: str | None, kind: TaskKind | None
    ) -> None:
        super().__init__(engine)
        task = named_task(names, kind)
        self.names, self.template = names, template or "{}"
        phrases = names.phrases(self.template)
        self._labels = self._embed(phrases)
        self._unrelated = float((self._labels @ self._embed(list(_NO_SUBJECT)).T).mean())
        fingerprint = named_fingerprint(self.kind, task, engine.description.fingerprint, phrases)
        self.description = replace(engine.description, task=task, fingerprint=fingerprint)

    def compute(self, questions: list[Encoded], features: bool) -> list[Answer]:
        vectors = self._vectors(questions)
        cosines = _unit(vectors) @ self._labels.T
        if self.description.task.kind == "multi_label":
            # Encoders differ in the cosine of unrelated texts, so a yes is halfway from that to the nearest.
            cosines -= (self._unrelated + cosines.max(axis=1, keepdims=True)) / 2
        logits = _SCALE * cosines
        rows = zip(row_values(Outputs(logits, vectors if features else None)), questions, strict=True)
        return [Answer(values, len(row.ids), row.truncated) for values, row in rows]

    def _vectors(self, rows: list[Encoded]) -> Floats:
        vectors = self.engine.run(rows, features=True).features
        assert vectors is not None
        return vectors

    def _embed(self, phrases: list[str]) -> Floats:
        return _unit(np.concatenate([self._vectors([row]) for row in self.read(phrases, None, None)]))


def _unit(vectors: Floats) -> Floats:
    return np.asarray(vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12), np.float32)
