"""A served model through its life: loading, ready, draining. Both protocols call this."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cached_property
from typing import Any, TypeVar

from tutelage_core.errors import TooLargeError, UnavailableError, UsageError
from tutelage_proto.messages import Info, Labeled, Limits, check_labels
from tutelage_services.batching.batcher import Batcher
from tutelage_services.batching.queries import Query, TextQuery
from tutelage_services.engines.base import Description
from tutelage_services.fallback import Fallback
from tutelage_services.metrics import Metrics
from tutelage_services.settings import Capacity, FallbackOptions
from tutelage_services.teachers.base import Teacher

T = TypeVar("T")

_FEW_VALUES = 50_000


class Service:
    def __init__(self, capacity: Capacity) -> None:
        self.capacity = capacity
        self.metrics = Metrics()
        self.draining = False
        self.active = 0  # accepted requests that still need their reply
        self._bulk = ThreadPoolExecutor(1, "tutelage-bulk")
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

    def check_ids(self, ids_a_row: int) -> None:
        if ids_a_row > self.capacity.max_row_ids:
            raise TooLargeError(
                f"A row has {ids_a_row:,} ids; the limit is {self.capacity.max_row_ids:,}. "
                "Cut it, or raise the server's --max-row-ids."
            )

    async def convert(self, values: int, work: Callable[[], T]) -> T:
        """Many values are parsed or written out in a thread, so that the health routes keep answering."""
        if values <= _FEW_VALUES:
            return work()
        return await asyncio.get_running_loop().run_in_executor(self._bulk, work)

    @cached_property
    def _limits(self) -> Limits:
        return Limits(
            max_length=self.description.max_tokens,
            max_rows=self.capacity.max_rows,
            max_body_bytes=self.capacity.max_body_bytes,
            max_reply_values=self.capacity.max_reply_values,
        )

    def _check_reply(self, query: Query) -> None:
        width = len(self.description.task.labels) + query.features * (self.description.feature_width or 0)
        rows = len(query.texts if isinstance(query, TextQuery) else query.ids)
        if rows > (most := self._limits.rows_a_reply(width)):
            raise TooLargeError(
                f"The reply would hold {rows:,} rows of {width:,} values; the limit is "
                f"{self.capacity.max_reply_values:,} values. Send at most {most:,} rows a request."
            )

    def info(self) -> Info:
        model, teacher = self.description, self.batcher.teacher
        return Info(
            kind=teacher.kind,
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
            limits=self._limits,
            descriptions=list(teacher.names.labels.values()) if teacher.names else None,
            instruction=teacher.names.instruction if teacher.names else None,
            template=teacher.template,
            prompt=teacher.prompt,
        )

    async def label(self, caller: str, query: Query) -> Labeled:
        self._check_reply(query)
        if isinstance(query, TextQuery):
            if self.description.task.pairs and query.pairs is None and query.texts:
                raise UsageError("This model compares two texts. Send text_pairs beside texts.")
            if query.max_tokens is not None and query.max_tokens >= self.description.max_tokens:
                query = replace(query, max_tokens=None)  # the same rows, so the same cache entries
        return await self.batcher.submit(caller, query)

    async def classify(self, caller: str, query: TextQuery, top_k: int | None) -> list[dict[str, Any]]:
        check_labels(self.description.task.labels)
        labeled = await self.label(caller, query)
        logits = labeled.logits
        if self._fallback:
            return await self._fallback.predictions(query, logits, top_k)
        rows = await self.convert(logits.size, lambda: self.description.task.predictions(logits, top_k))
        for row in labeled.failures().nonzero()[0]:
            rows[row] = {"label": None, "failed": True}
        return rows
