"""Text to word ids, the same in training and inference. docs/students.md is its specification."""

import re
import sys
from array import array
from collections.abc import Iterable, Sequence
from itertools import chain, islice

import numpy as np
from numpy.typing import NDArray

from tutelage_core.options import Split
from tutelage_core.student.words import MASKS, UNKNOWN, Memo, find_words, fold, scan_words, split_words

Ids = NDArray[np.int32]

PADDING = "[pad]"
PART = "##"  # marks an entry that is only ever part of a word
SHORTEST_STEM = 4  # "the" inside "theatrics" means nothing
_LONGEST_PART = 16
_MOST_PARTS = 4
_ID_BYTES = 4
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
        self._ids = {word: index for index, word in enumerate(vocabulary)}
        self.unknown = self._ids["[UNK]" if "[UNK]" in self._ids else UNKNOWN]
        self._ids.update({mask: self.unknown for mask in MASKS if mask not in self._ids})
        self._parts = {word: index for word, index in self._ids.items() if len(word) >= SHORTEST_STEM}
        self._parts.update({word[2:]: index for word, index in self._ids.items() if word.startswith(PART)})
        self._longest_stretch = 2048 + 32 * max_words
        self._stretches = Memo(self._pack_stretch)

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
            if start > _MOST_PARTS * _LONGEST_PART:
                break
        return found or [self.unknown]

    def pack(self, texts: Iterable[str]) -> list[bytes]:
        lookup, limit, join = self._stretches.__getitem__, self.max_words * _ID_BYTES, b"".join
        rows = []
        for text in texts:
            try:
                short = len(text) <= 2 * limit
                rows.append(join(map(lookup, text.split()))[:limit] if short else self._pack_long(text))
            except _LongStretch:
                rows.append(self._pack_long(text))
        return rows

    def ids(self, text: str) -> list[int]:
        return array("i", self.pack([text])[0]).tolist()

    def _pack_stretch(self, stretch: str) -> bytes:
        plain = self.split == "words" and stretch.isascii() and stretch.isalnum()
        if plain and (known := self._ids.get(stretch.lower())):  # a shortcut for most stretches
            return known.to_bytes(_ID_BYTES, sys.byteorder)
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

    def _pack_long(self, text: str) -> bytes:
        """Fold and look up little more than is kept. Text that makes few words is read up to a limit."""
        if self.split == "spaces":
            return self._pack_words(text.split(None, self.max_words), self.max_words)
        row, limit, left = bytearray(), self.max_words * _ID_BYTES, 4 * self._longest_stretch
        for match in _STRETCH.finditer(text):
            stretch = match[0][: self._longest_stretch]
            try:
                row += self._stretches[stretch]
            except _LongStretch:
                wanted = self.max_words - len(row) // _ID_BYTES
                row += self._pack_words(scan_words(stretch, wanted + 8), wanted)
            left -= len(stretch)
            if len(row) >= limit or left <= 0:
                break
        return bytes(row[:limit])

    def _pack_words(self, words: Iterable[str], wanted: int) -> bytes:
        return array("i", islice(chain.from_iterable(map(self.word_ids, words)), wanted)).tobytes()


def pad(rows: Sequence[bytes]) -> Ids:
    """Packed rows as one matrix, filled with 0 on the right and at least one column wide."""
    width = max(_ID_BYTES, max(map(len, rows)))
    filled = bytearray().join([row.ljust(width, b"\0") for row in rows])
    return np.frombuffer(filled, np.int32).reshape(len(rows), -1)
