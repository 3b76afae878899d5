"""Student first, teacher when unsure, and the student again whenever the teacher cannot answer."""

import asyncio
import logging
import time
from contextlib import suppress
from dataclasses import replace
from itertools import compress, product
from typing import Any

import numpy as np

from tutelage_core.data.labels import label_key
from tutelage_core.errors import (
    LlmError,
    TeacherChangedError,
    TutelageError,
    UnauthorizedError,
    UnavailableError,
    UsageError,
)
from tutelage_core.tasks import Floats, Task
from tutelage_proto.client import AsyncTeacherClient
from tutelage_proto.messages import Labeled
from tutelage_services.batching.queries import TextQuery
from tutelage_services.metrics import Metrics
from tutelage_services.settings import FallbackOptions
from tutelage_services.teachers.base import Teacher
from tutelage_services.teachers.student import StudentTeacher

log = logging.getLogger("tutelage")

_RETRY_SECONDS = 1.0
_REQUEST_ROWS = 32
_UNSUGGESTED_THRESHOLD = 0.8


class Fallback:
    def __init__(self, student: Teacher[Any], options: FallbackOptions, metrics: Metrics) -> None:
        if not isinstance(student, StudentTeacher):
            raise UsageError("--fallback goes with a student, and this model is not one.")
        manifest, self._task = student.manifest, student.description.task
        if self._task.kind == "regression":
            raise UsageError("--fallback needs a confidence, and a regression student gives none.")
        threshold = manifest.fallback_threshold if options.threshold is None else options.threshold
        if (own := self._task.abstains_under) is not None:
            if options.threshold is not None:
                raise UsageError(
                    "This student abstains by a rule, and --fallback passes on exactly those rows. "
                    "Leave out --fallback-threshold."
                )
            threshold = own
        elif self._task.rules:
            log.warning("The student's promise does not cover the rows that the teacher answers.")
        if threshold is None:
            threshold = _UNSUGGESTED_THRESHOLD
            log.warning("This student carries no suggested threshold. Choose one with --fallback-threshold.")
        self._threshold = threshold
        self._teacher_labels = manifest.teacher_labels or self._task.labels
        self._max_tokens = manifest.teacher_max_length
        self._options, self._metrics = options, metrics
        self._client = self._connect()
        self._recovery: asyncio.Task[None] | None = None

    async def check(self) -> None:
        """A teacher that is down may come back, but a wrong key or other labels stop the start."""
        log.info("Rows with a confidence under %.3g go to the teacher.", self._threshold)
        try:
            async with asyncio.timeout(self._options.timeout):
                await self._teacher()
        except (UnavailableError, TimeoutError) as error:
            self._leave(error)

    async def close(self) -> None:
        if self._recovery:
            self._recovery.cancel()
            await asyncio.gather(self._recovery, return_exceptions=True)
        await self._client.close()

    async def predictions(self, query: TextQuery, logits: Floats, top_k: int | None) -> list[dict[str, Any]]:
        rows = [row | {"answered_by": "student"} for row in self._task.predictions(logits, top_k)]
        if rows and (unsure := np.flatnonzero(self._task.confidence(logits) < self._threshold).tolist()):
            answers = {} if self._recovery else await self._ask(query, unsure, top_k)
            for row, answer in answers.items():
                rows[row] = answer | {"answered_by": "teacher"}
            self._metrics.fallback_rows.labels("teacher").inc(len(answers))
            self._metrics.fallback_rows.labels("student").inc(len(unsure) - len(answers))
        return rows

    async def _ask(self, query: TextQuery, rows: list[int], top_k: int | None) -> dict[int, dict[str, Any]]:
        """Predictions for those of `rows` that the teacher got to and answered.

        The time limit restarts with each reply, so that a large request is not taken for an outage.
        """
        chunks = [rows[start : start + _REQUEST_ROWS] for start in range(0, len(rows), _REQUEST_ROWS)]
        calls: list[asyncio.Task[Labeled]] = []
        answers: dict[int, dict[str, Any]] = {}
        try:
            async with asyncio.timeout(self._options.timeout) as limit:
                task, columns = await self._teacher()
                calls += (asyncio.create_task(self._label(query, chunk)) for chunk in chunks)
                for chunk, call in zip(chunks, calls, strict=True):
                    labeled = await call
                    limit.reschedule(asyncio.get_running_loop().time() + self._options.timeout)
                    failed = labeled.failures()
                    predictions = task.predictions(labeled.logits[:, columns], top_k)
                    answers |= compress(zip(chunk, predictions, strict=True), ~failed)
                    self._metrics.failed_rows.inc(int(failed.sum()))
        except (UnavailableError, LlmError, TeacherChangedError, UnauthorizedError, TimeoutError) as error:
            self._leave(error)
        except TutelageError as error:
            log.warning("The student answers a request that the teacher refused. %s", error)
        finally:
            for call in calls:
                call.cancel()
            await asyncio.gather(*calls, return_exceptions=True)
        return answers

    async def _label(self, query: TextQuery, rows: list[int]) -> Labeled:
        pairs = [query.pairs[row] for row in rows] if query.pairs else None
        return await self._client.label([query.texts[row] for row in rows], pairs)

    async def _teacher(self) -> tuple[Task, list[int]]:
        """The teacher's task under the student's label names, and its column for each of them."""
        info = await self._client.info()
        info.check_labels()
        task = info.as_task()
        # Spellings come first, since a model may have two labels that differ in case alone.
        for exact, names in product((True, False), (self._teacher_labels, self._task.labels)):
            ours, theirs = (list(side if exact else map(label_key, side)) for side in (names, task.labels))
            if task.kind == self._task.kind and sorted(ours) == sorted(theirs):
                columns = [theirs.index(label) for label in ours]
                thresholds = task.thresholds and tuple(task.thresholds[column] for column in columns)
                return replace(task, labels=self._task.labels, thresholds=thresholds), columns
        raise UsageError(
            f"The fallback teacher is {task.kind} with the labels {', '.join(task.labels)}, and the student "
            f"is {self._task.kind} with {', '.join(self._teacher_labels)}. Name its own teacher."
        )

    def _connect(self) -> AsyncTeacherClient:
        options = self._options
        return AsyncTeacherClient(
            options.urls,
            batch_size=_REQUEST_ROWS,
            api_key=options.api_key,
            max_length=self._max_tokens,
            wait=0,
            ca_file=options.ca_file,
        )

    def _leave(self, error: Exception) -> None:
        if self._recovery is None:
            reason = "it is out of reach" if isinstance(error, UnavailableError | TimeoutError) else error
            log.warning("The student answers every row until the teacher is back: %s", reason)
            self._recovery = asyncio.create_task(self._recover())

    async def _recover(self) -> None:
        """Off the requests' path, so that a dead teacher costs callers nothing."""
        # A new text for each outage, since a stored answer would say nothing of an LLM behind the teacher.
        probe = [str(time.time_ns())], ["a"] if self._task.pairs else None
        while self._recovery:
            await asyncio.sleep(_RETRY_SECONDS)
            # A new client, since nothing is stored here and an upgraded teacher is welcome.
            await self._client.close()
            self._client = self._connect()
            with suppress(TutelageError, TimeoutError):
                async with asyncio.timeout(self._options.timeout):
                    await self._teacher()
                    await self._client.label(*probe)
                self._recovery = None
        log.info("The teacher is back.")
