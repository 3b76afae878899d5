"""Text to word ids, the same in training and inference. docs/students.md is its specification.

The Python here defines the ids. A kernel finds the same ones faster, and leaves to it the rows that it
cannot settle.
"""

import re
import sys
from array import array
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import chain, islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tutelage_core.options import Split
from tutelage_core.student.id_rows import ID_BYTES, IdRows, Ids
from tutelage_core.student.kernels.reader import Found, Lexicon, Reader
from tutelage_core.student.texts import Texts, as_texts, batches
from tutelage_core.student.words import MASKS, UNKNOWN, Memo, find_words, fold, scan_words, split_words

PADDING = "[pad]"
PART = "##"  # marks an entry that is only ever part of a word
SHORTEST_STEM = 4  # "the" inside "theatrics" means nothing
_LONGEST_PART = 16
_MOST_PARTS = 4
_LAST_START = _MOST_PARTS * _LONGEST_PART
_STRETCH = re.compile(r"\S+")
_MOST_GROWTH = 16  # characters that folding may add to a stretch; one character can become 18


class _LongStretch(Exception):
    """A stretch may hold far more words than are kept, so its text must be read as a long one."""


def splitter(split: Split, text: str) -> list[str]:
    """The words that a featuriser looks up: "spaces" takes text that is already split, as it stands."""
    return text.split() if split == "spaces" else split_words(text)


class Featuriser:
    """An id is a place in `vocabulary`; 0 is padding. A packed row is its ids as int32 bytes."""

    def __init__(self, vocabulary: Sequence[str], max_words: int, split: Split = "words") -> None:
        self.vocabulary = vocabulary
        self.max_words = max_words
        self.split = split
        self._own_reach = _reach(max_words)
        self._ids = {word: index for index, word in enumerate(vocabulary)}
        self.unknown = self._ids["[UNK]" if "[UNK]" in self._ids else UNKNOWN]
        self._ids.update({mask: self.unknown for mask in MASKS if mask not in self._ids})
        self._parts = {word: index for word, index in self._ids.items() if len(word) >= SHORTEST_STEM}
        self._parts.update({word[2:]: index for word, index in self._ids.items() if word.startswith(PART)})
        self._stretches = Memo(self._pack_stretch)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.vocabulary, self.max_words, self.split)

    @cached_property
    def _reader(self) -> Reader:
        parts = {part: index for part, index in self._parts.items() if 2 <= len(part) <= _LONGEST_PART}
        return Reader(Lexicon(self._ids, parts, self.unknown, self.split, _MOST_PARTS, _LAST_START))

    def prepare(self) -> None:
        """Do now what the first texts would otherwise wait for."""
        self.pack_one("")

    def word_ids(self, word: str) -> list[int]:
        """A word's own id, or else those of its known parts, longest first from the left."""
        if word in self._ids:
            return [self._ids[word]]
        found: list[int] = []
        start = 0
        while self.split == "words" and start < len(word) - 1 and len(found) < _MOST_PARTS:
            for end in range(min(len(word), start + _LONGEST_PART), start + 1, -1):
                if (part := word[start:end]) in self._parts:
                    found.append(self._parts[part])
                    start = end
                    break
            else:
                start += 1
            if start > _LAST_START:
                break
        return found or [self.unknown]

    def pack(self, texts: Iterable[str]) -> list[bytes]:
        if len(rows := as_texts(texts)) == 1:
            return [self.pack_one(rows[0])]
        return [
            row
            for (batch,) in batches([rows])
            for row in self._read(batch, self.max_words, self.max_words).packed()
        ]

    def pack_one(self, text: str) -> bytes:
        row = self._reader.pack_one(text, self._own_reach, self.max_words)
        return self.pack_by_rules(text, self.max_words, self.max_words) if row is None else row

    def ids(self, text: str) -> list[int]:
        return array("i", self.pack_one(text)).tolist()

    def read(self, batch: Texts, max_words: int | None = None) -> tuple[IdRows, NDArray[np.bool_]]:
        """The ids of one of `texts.batches`, and whether each row has more than those."""
        max_words = max_words or self.max_words
        rows = self._read(batch, max_words, max_words + 1)
        cut = rows.lengths() > max_words
        return rows.without_last(cut), cut

    def words(self, text: str) -> list[tuple[str, list[int]]]:
        """The folded words that are kept, each with its ids."""
        found, left = [], self.max_words
        for word in self._scan(text):
            found.append((word, self.word_ids(word)[:left]))
            if not (left := left - len(found[-1][1])):
                break
        return found

    def count_words(self, texts: Iterable[str]) -> tuple[int, int]:
        """How many `words` the texts have in all, and how many of those the vocabulary lacks."""
        total = unknown = 0
        for (batch,) in batches([as_texts(texts)]):
            found = self._try(batch, self.max_words, self.max_words)
            others = [word for row in found.given_up for word, _ in self.words(batch[row])]
            total += found.words + len(others)
            unknown += found.unknown_words + sum(word not in self._ids for word in others)
        return total, unknown

    def pack_by_rules(self, text: str, max_words: int, wanted: int) -> bytes:
        """Up to `wanted` ids from as much of the text as is read for `max_words`, without the kernel."""
        if len(text) <= 8 * max_words:
            try:
                return b"".join(map(self._stretches.__getitem__, text.split()))[: wanted * ID_BYTES]
            except _LongStretch:
                pass
        return self._pack_long(text, max_words, wanted)

    def _try(self, batch: Texts, max_words: int, wanted: int) -> Found:
        return self._reader.read(batch, _reach(max_words), wanted)

    def _read(self, batch: Texts, max_words: int, wanted: int) -> IdRows:
        found = self._try(batch, max_words, wanted)
        if not found.given_up:
            return found.rows
        packed = found.rows.packed()
        for row in found.given_up:
            packed[row] = self.pack_by_rules(batch[row], max_words, wanted)
        return IdRows.of(packed)

    def _scan(self, text: str) -> Iterator[str]:
        if self.split == "spaces":
            return iter(text.split(None, self.max_words))
        return chain.from_iterable(
            scan_words(each, self.max_words + 8) for each in _stretches(text, self.max_words)
        )

    def _pack_stretch(self, stretch: str) -> bytes:
        plain = self.split == "words" and stretch.isascii() and stretch.isalnum()
        if plain and (known := self._ids.get(stretch.lower())):  # a shortcut for most stretches
            return known.to_bytes(ID_BYTES, sys.byteorder)
        if self.split == "spaces":
            return array("i", self.word_ids(stretch)).tobytes()
        if len(stretch) > max(self.max_words, Memo.LONGEST):
            raise _LongStretch
        if len(folded := fold(stretch)) > len(stretch) + _MOST_GROWTH:
            raise _LongStretch
        ids, whole = array("i"), self._ids
        for word in find_words(folded):
            if word in whole:
                ids.append(whole[word])
            else:
                ids.extend(self.word_ids(word))
        return ids.tobytes()

    def _pack_long(self, text: str, max_words: int, wanted: int) -> bytes:
        """Fold and look up little more than is kept."""
        if self.split == "spaces":
            return self._pack_words(text.split(None, wanted), wanted)
        row, limit = bytearray(), wanted * ID_BYTES
        for stretch in _stretches(text, max_words):
            try:
                row += self._stretches[stretch]
            except _LongStretch:
                left = wanted - len(row) // ID_BYTES
                row += self._pack_words(scan_words(stretch, left + 8), left)
            if len(row) >= limit:
                break
        return bytes(row[:limit])

    def _pack_words(self, words: Iterable[str], wanted: int) -> bytes:
        return array("i", islice(chain.from_iterable(map(self.word_ids, words)), wanted)).tobytes()


def _reach(max_words: int) -> int:
    """The characters of one stretch that are read at most."""
    return 2048 + 32 * max_words


def _stretches(text: str, max_words: int) -> Iterator[str]:
    """What stands between white space. Text that makes few words is read up to a limit."""
    longest = _reach(max_words)
    left = 4 * longest
    for match in _STRETCH.finditer(text):
        yield (stretch := match[0][:longest])
        if (left := left - len(stretch)) <= 0:
            break


def pad(rows: Sequence[bytes]) -> Ids:
    """Packed rows as one matrix, filled with 0 on the right and at least one column wide."""
    width = max(ID_BYTES, max(map(len, rows)))
    filled = bytearray().join([row.ljust(width, b"\0") for row in rows])
    return np.frombuffer(filled, np.int32).reshape(len(rows), -1)
