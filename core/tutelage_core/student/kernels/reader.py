"""Feed the reader's kernel: texts in, word ids out, less the rows that it gives up."""

from collections.abc import Mapping
from functools import partial
from typing import NamedTuple

import numpy as np

from tutelage_core.options import Split
from tutelage_core.student.id_rows import IdRows
from tutelage_core.student.kernels import characters
from tutelage_core.student.kernels import reader_kernel as kernel
from tutelage_core.student.kernels.machine import Pool, Record, compiled, slots_for, zeros
from tutelage_core.student.kernels.translation import source_of
from tutelage_core.student.texts import BATCH_ROWS, BATCH_SIZE, Texts, Utf8

_SEPARATOR = bytes([kernel.SEPARATOR])
_CAPACITY = 4 * BATCH_SIZE  # bytes of text, and ids

source_of(kernel)  # read now, before an upgrade can replace the file


class Lexicon(NamedTuple):
    """What a featuriser looks up."""

    words: Mapping[str, int]
    parts: Mapping[str, int]
    unknown: int
    split: Split
    most_parts: int
    last_start: int


class Found(NamedTuple):
    rows: IdRows
    given_up: list[int]  # these rows are empty, and not counted
    words: int
    unknown_words: int


class Reader:
    """For any number of threads. Of each row it takes up to `limit` ids from the first `reach` bytes."""

    def __init__(self, lexicon: Lexicon) -> None:
        self._read, fill = compiled(kernel, "read", "fill")
        self._split, folds = lexicon.split, lexicon.split == "words"
        tables = (_table(lexicon.words), _table(lexicon.parts))
        beginnings = zeros(1 << kernel.BEGINNING_BITS - 2, np.uint8)
        lookup = kernel.Lookup(
            *tables, beginnings, lexicon.unknown, folds, lexicon.most_parts * folds, lexicon.last_start
        )
        record = Record(lookup)
        for of_parts, table in enumerate(tables):
            fill(record.address, of_parts, len(table.ids))
        self._workers = Pool(partial(_Worker, lookup))

    def read(self, batch: Texts, reach: int, limit: int) -> Found:
        """`batch` is one of `texts.batches`, so a row that does not fit the buffer stands alone."""
        worker, rows, reach = self._workers.take(), len(batch), min(reach, _CAPACITY - 1)
        assert rows <= BATCH_ROWS
        if isinstance(batch, Utf8):
            start, size = batch.offsets[0], min(batch.offsets[-1] - batch.offsets[0], _CAPACITY)
            worker.text[:size] = batch.data[start : start + size]
            worker.work.text_ends[:rows] = np.minimum(batch.offsets[1:] - start, size)
        else:
            text = _separated(batch) if rows != 1 else _start(batch[0], reach)
            worker.text[: len(text)] = text
        total = self._run(worker, rows, not isinstance(batch, Utf8), reach, limit)
        words, unknown_words, given_up, _ = worker.counts
        found = Found(
            IdRows(worker.work.ids[:total].copy(), worker.work.id_ends[:rows].copy()),
            np.flatnonzero(worker.work.given_up[:rows]).tolist() if given_up else [],
            words,
            unknown_words,
        )
        self._workers.give_back(worker)
        return found

    def pack_one(self, text: str, reach: int, limit: int) -> bytes | None:
        """`read` with the least overhead. None when the row is given up."""
        worker, reach = self._workers.take(), reach if reach < _CAPACITY else _CAPACITY - 1
        start = _start(text, reach)
        worker.text[: len(start)] = start
        total = self._run(worker, 1, True, reach, limit)
        row = None if worker.counts[kernel.ROWS_GIVEN_UP] else worker.ids[:total].tobytes()
        self._workers.give_back(worker)
        return row

    def _run(self, worker: "_Worker", rows: int, separated: bool, reach: int, limit: int) -> int:
        """Gives the number of all ids."""
        done = 0
        while (done := self._read(worker.record.address, done, rows, separated, reach, limit)) < rows:
            codes = worker.work.wanted[: worker.counts[kernel.CHARACTERS_WANTED]]
            entries = b"".join(characters.describe(chr(code), self._split) for code in codes.tolist())
            described = worker.work.characters.view(f"V{characters.ENTRY.size}")
            described[codes] = np.frombuffer(entries, described.dtype)
        return rows and worker.id_ends[rows - 1]


class _Worker:
    def __init__(self, lookup: kernel.Lookup) -> None:
        self.work = work = kernel.Work(
            lookup=lookup,
            capacity=_CAPACITY,
            text=zeros(_CAPACITY + BATCH_ROWS, np.uint8),
            text_ends=zeros(BATCH_ROWS, np.int32),
            ids=zeros(_CAPACITY, np.int32),
            id_ends=zeros(BATCH_ROWS, np.int32),
            given_up=zeros(BATCH_ROWS, np.uint8),
            counts=zeros(4, np.int64),
            characters=zeros(kernel.CHARACTERS * characters.ENTRY.size, np.uint8),
            wanted=zeros(kernel.CHARACTERS, np.int32),
            folded=zeros(_CAPACITY, np.uint8),
            kinds=zeros(_CAPACITY, np.uint8),
            notes=zeros(kernel.NOTE * kernel.STRETCH, np.int64),
        )
        self.record = Record(work)
        # Small pieces of a memoryview cost less than those of an array.
        self.text, self.counts = work.text.data, work.counts.data
        self.ids, self.id_ends = work.ids.data, work.id_ends.data


def _table(entries: Mapping[str, int]) -> kernel.Table:
    words = [word for word in entries if word]
    spelt, bits = _separated(words), slots_for(len(words))
    spellings = zeros(len(spelt), np.uint8)
    spellings.data[:] = spelt
    ids = np.fromiter(map(entries.__getitem__, words), np.int32, len(words))
    return kernel.Table(bits, zeros(2 << bits, np.int64), spellings, zeros(1 << bits, np.int32), ids)


def _separated(texts: list[str]) -> bytes:
    try:
        return _SEPARATOR.join([*map(str.encode, texts), b""])
    except UnicodeEncodeError:
        return _SEPARATOR.join([*map(characters.encode, texts), b""])


def _start(text: str, reach: int) -> bytes:
    """One byte more than is read tells that the text goes on."""
    return text[: reach + 1].encode("utf-8", "surrogatepass")[: reach + 1] + _SEPARATOR
