"""Text to word ids, the same in training and inference. docs/students.md is its specification."""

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
        return [
            join(map(lookup, text.split()))[:limit] if len(text) <= 2 * limit else self._pack_long(text)
            for text in texts
        ]

    def ids(self, text: str) -> list[int]:
        return array("i", self.pack([text])[0]).tolist()

    def _pack_stretch(self, stretch: str) -> bytes:
        plain = self.split == "words" and stretch.isascii() and stretch.isalnum()
        if plain and (known := self._ids.get(stretch.lower())):  # a shortcut for most stretches
            return known.to_bytes(_ID_BYTES, sys.byteorder)
        ids = array("i")
        for word in [stretch] if self.split == "spaces" else find_words(fold(stretch)):
            ids.extend(self.word_ids(word))
        return ids.tobytes()

    def _pack_long(self, text: str) -> bytes:
        """Look up no more words than are kept."""
        words = text.split(None, self.max_words) if self.split == "spaces" else scan_words(fold(text))
        ids = chain.from_iterable(map(self.word_ids, words))
        return array("i", islice(ids, self.max_words)).tobytes()


def pad(rows: Sequence[bytes]) -> Ids:
    """Packed rows as one matrix, filled with 0 on the right and at least one column wide."""
    width = max(_ID_BYTES, max(map(len, rows)))
    filled = bytearray().join([row.ljust(width, b"\0") for row in rows])
    return np.frombuffer(filled, np.int32).reshape(len(rows), -1)
