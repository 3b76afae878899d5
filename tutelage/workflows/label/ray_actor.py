"""What runs in Ray's workers. One row of the Ray data set is one whole part, as bytes."""

import asyncio
import os
from collections.abc import Iterator, Set
from dataclasses import dataclass, replace
from typing import Any

import msgpack

from tutelage.extras import explain_missing_extra
from tutelage.workflows.label.corpus import Corpus
from tutelage_core.data.labeled import Identity, Part
from tutelage_core.errors import TeacherChangedError
from tutelage_proto.messages import check_labels
from tutelage_services.batching.batcher import Batcher
from tutelage_services.batching.queries import TextQuery
from tutelage_services.engines.base import Description
from tutelage_services.metrics import Metrics
from tutelage_services.settings import Capacity, EngineOptions
from tutelage_services.teachers.base import Teacher
from tutelage_services.teachers.loading import load_teacher

Batch = dict[str, Any]


@dataclass(frozen=True)
class TeacherModel:
    name: str
    options: EngineOptions

    def load(self) -> Teacher[Any]:
        os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
        with explain_missing_extra("cpu"):
            return load_teacher(self.name, self.options)


def describe(model: TeacherModel) -> Description:
    description = model.load().description
    check_labels(description.task.labels)
    return replace(description, seen_rows=None)


def read_parts(_: Batch, corpus: Corpus, wanted: Set[int]) -> Iterator[Batch]:
    for part in corpus.parts(wanted):
        yield {"part": [msgpack.packb(part)]}


class Actor:
    """The server's teacher and batcher, with no HTTP around them."""

    def __init__(self, model: TeacherModel, teacher: Identity) -> None:
        self._model, self._teacher = model, teacher
        self._loop = asyncio.Runner()
        # Loaded with the first part: Ray keeps only the text of an error that a constructor raises.
        self._batcher: Batcher | None = None

    def __call__(self, batch: Batch) -> Batch:
        parts = [Part(*msgpack.unpackb(packed)) for packed in batch["part"]]
        files = [self._loop.run(self._label(part)) for part in parts]
        return {"number": [part.number for part in parts], "file": files}

    async def _label(self, part: Part) -> bytes:
        self._batcher = self._batcher or Batcher(self._load(), Capacity(), Metrics())
        answers = await self._batcher.submit(
            "ray", TextQuery(part.texts, part.pairs, self._teacher.max_length)
        )
        return part.encode(self._teacher, answers.logits, answers.token_counts, answers.truncated)

    def _load(self) -> Teacher[Any]:
        teacher = self._model.load()
        if teacher.description.fingerprint != self._teacher.fingerprint:
            raise TeacherChangedError(
                f"On one node {self._model.name} is another teacher than on the first. "
                "Give every node the same files, then run the same command again."
            )
        return teacher
