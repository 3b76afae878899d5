"""Answers for rows: from the label store where it has them, else from the teacher by way of the store."""

import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tutelage_core.data.labeled import Identity
from tutelage_core.label_store import LabelStore, Output, Stored, damaged_store, store_key, store_path
from tutelage_core.progress import duration, log
from tutelage_core.tables import Row
from tutelage_core.tasks import Floats
from tutelage_proto.blocking import TeacherClient
from tutelage_proto.messages import Features, Info

_ROWS_TO_TIME = 32
_PROBE_ROWS = 128


class Answers(NamedTuple):
    logits: Floats
    features: NDArray[np.float16] | None
    tokens: int
    failed: NDArray[np.bool_]  # the rows that an LLM gave no label for; their logits are zeros


class Labeller:
    """May be called from several threads."""

    def __init__(self, teacher: TeacherClient, store: LabelStore) -> None:
        self._teacher = teacher
        self.store = store

    @property
    def identity(self) -> Identity:
        return identify(self._teacher)

    @property
    def info(self) -> Info:
        return self._teacher.info()

    def announce(self, rows: Sequence[Row], features: bool) -> int:
        """Say how many of these shuffled rows the teacher will be asked, and how long that takes."""
        if not (missing := self.missing(rows, features)):
            log.info("All of its labels are in the label store.")
            return 0
        probe = missing[:_PROBE_ROWS]
        tokens = self.label(probe, features, timed=len(probe) == _PROBE_ROWS).tokens
        rate = self.store.tokens_per_second
        takes = f", which takes about {duration(tokens * len(missing) / len(probe) / rate)}" if rate else ""
        log.info("Asking the teacher for %s rows%s.", f"{len(missing):,}", takes)
        return len(missing)

    def missing(self, rows: Sequence[Row], features: bool = False) -> list[Row]:
        keys = list(map(_key, rows))
        stored = self.store.has("logits", keys)
        if features:
            stored &= self.store.has("features", keys)
        stored |= self.store.has("failures", [key for key in keys if key not in stored])
        return [row for row, key in zip(rows, keys, strict=True) if key not in stored]

    def label(self, rows: Sequence[Row], features: bool = False, *, timed: bool = False) -> Answers:
        """`timed` notes the teacher's speed, and is for a call that has the teacher to itself."""
        if missing := self.missing(rows, features):
            self._ask(missing, features, timed)
        # What is read back counts, since another trainer may have written the row first.
        keys = list(map(_key, rows))
        found = self.store.get("logits", keys)
        if failures := self.store.get("failures", [key for key in keys if key not in found]):
            zeros = bytes(4 * len(self.info.labels))
            found |= {key: Stored(zeros, failure.tokens) for key, failure in failures.items()}
        return Answers(
            self._table(found, keys, "<f4"),
            self._table(self.store.get("features", keys), keys, "<f2") if features else None,
            sum(found[key].tokens for key in keys),
            np.array([key in failures for key in keys], np.bool_),
        )

    def _ask(self, rows: list[Row], features: bool, timed: bool) -> None:
        pairs = None if rows[0].pair is None else [row.pair or "" for row in rows]
        wanted: Features = "all" if features and self.info.inner_width else features
        start = time.perf_counter()
        reply = self._teacher.label([row.teacher_text or row.text for row in rows], pairs, features=wanted)
        tokens = np.asarray(reply.token_counts).tolist()
        if timed and len(rows) >= _ROWS_TO_TIME:
            self.store.tokens_per_second = sum(tokens) / (time.perf_counter() - start)
        outputs: dict[Output, NDArray[np.floating]] = {"logits": reply.logits.astype("<f4")}
        if reply.features is not None:
            outputs["features"] = reply.features.clip(-65504, 65504).astype("<f2")
        keys, failed = list(map(_key, rows)), reply.failures()
        for output, values in outputs.items():  # logits first, so that a row with features has both
            stored = map(Stored, map(np.ndarray.tobytes, values), tokens)
            self.store.put(output, dict(compress(zip(keys, stored, strict=True), ~failed)))
        if failed.any():
            self.store.put("failures", {keys[at]: Stored(b"", tokens[at]) for at in np.flatnonzero(failed)})

    def _table(self, found: dict[bytes, Stored], keys: list[bytes], dtype: str) -> NDArray[Any]:
        if len(found) < len(set(keys)):
            raise damaged_store(self.store.path, "it does not give back what was just stored")
        values = np.frombuffer(bytearray().join(found[key].value for key in keys), dtype)
        return values.reshape(len(keys), -1)


def identify(teacher: TeacherClient) -> Identity:
    info = teacher.info()
    most = info.limits.max_length
    return Identity(info.as_task(), info.fingerprint, min(teacher.max_length or most, most))


@contextmanager
def open_labeller(teacher: TeacherClient) -> Iterator[Labeller]:
    identity, info = identify(teacher), teacher.info()
    widths: dict[Output, int] = {"logits": len(info.labels), "features": info.width("all")}
    # A release that knows no inner vectors would misread these wider rows, so they have a file apart.
    name = identity.fingerprint + " all" * bool(info.inner_width)
    with closing(LabelStore(store_path(name, identity.max_length), widths)) as store:
        yield Labeller(teacher, store)


def _key(row: Row) -> bytes:
    return store_key(row.teacher_text or row.text, row.pair)
