"""A served model through its life: loading, ready, draining. Both protocols call this."""

from dataclasses import replace
from typing import Any

from tutelage_core.errors import TooLargeError, UnavailableError, UsageError
from tutelage_proto.messages import Info, Labeled, Limits, check_labels
from tutelage_services.batching.batcher import Batcher
from tutelage_services.batching.queries import Query, TextQuery
from tutelage_services.engines.base import Description
from tutelage_services.fallback import Fallback
from tutelage_services.metrics import Metrics
from tutelage_services.settings import Capacity, FallbackOptions
from tutelage_services.teachers.base import Teacher


class Service:
    def __init__(self, capacity: Capacity) -> None:
        self.capacity = capacity
        self.metrics = Metrics()
        self.draining = False
        self.active = 0  # accepted requests that still need their reply
        self._batcher: Batcher | None = None
        self._fallback: Fallback | None = None

    async def start(self, teacher: Teacher[Any], fallback: FallbackOptions | None = None) -> None:
        if fallback:
            self._fallback = Fallback(teacher, fallback, self.metrics)
            await self._fallback.check()
        self._batcher = Batcher(teacher, self.capacity, self.metrics)

    async def close(self) -> None:
        if self._batcher:
            await self._batcher.close()
        if self._fallback:
            await self._fallback.close()

    @property
    def batcher(self) -> Batcher:
        if self._batcher is None:
            raise UnavailableError("The model is still loading.")
        return self._batcher

    @property
    def description(self) -> Description:
        return self.batcher.teacher.description

    def check_live(self) -> None:
        if self._batcher and (fault := self._batcher.fault()):
            raise UnavailableError(fault)

    def check_ready(self) -> None:
        if self.draining:
            raise UnavailableError("The server is shutting down.")
        if fault := self.batcher.fault():
            raise UnavailableError(fault)

    def check_room(self, caller: str, large: bool) -> None:
        """Refuses a large body before it is read, so that overload costs no memory."""
        if self.draining:
            raise UnavailableError("The server is shutting down.")
        if large:
            self.batcher.check_room(caller)

    def check_rows(self, rows: int) -> None:
        if rows > self.capacity.max_rows:
            raise TooLargeError(
                f"The request has {rows:,} rows; the limit is {self.capacity.max_rows:,}. Send it in parts."
            )

    def info(self) -> Info:
        model, capacity = self.description, self.capacity
        return Info(
            kind=self.batcher.teacher.kind,
            labels=list(model.task.labels),
            task=model.task.kind,
            pairs=model.task.pairs,
            temperature=model.task.temperature,
            thresholds=None if model.task.thresholds is None else list(model.task.thresholds),
            fingerprint=model.fingerprint,
            device=model.device,
            backend=model.backend,
            precision=model.precision,
            revision=model.revision,
            unk_token=model.unk_token,
            feature_width=model.feature_width,
            size_bytes=model.size_bytes,
            limits=Limits(
                max_length=model.max_tokens,
                max_rows=capacity.max_rows,
                max_body_bytes=capacity.max_body_bytes,
            ),
        )

    async def label(self, caller: str, query: Query) -> Labeled:
        if isinstance(query, TextQuery):
            if self.description.task.pairs and query.pairs is None and query.texts:
                raise UsageError("This model compares two texts. Send text_pairs beside texts.")
            if query.max_tokens is not None and query.max_tokens >= self.description.max_tokens:
                query = replace(query, max_tokens=None)  # the same rows, so the same cache entries
        return await self.batcher.submit(caller, query)

    async def classify(self, caller: str, query: TextQuery, top_k: int | None) -> list[dict[str, Any]]:
        check_labels(self.description.task.labels)
        logits = (await self.label(caller, query)).logits
        if self._fallback:
            return await self._fallback.predictions(query, logits, top_k)
        return self.description.task.predictions(logits, top_k)
