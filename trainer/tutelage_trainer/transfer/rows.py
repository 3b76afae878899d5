"""How transfer rows are compared, measured and cut."""

import math
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from hashlib import blake2b
from typing import NamedTuple

from tutelage_core.student.featuriser import Split, splitter
from tutelage_core.student.words import join_words, split_words, written_words
from tutelage_core.tables import Row

# A full stop after an initial or a title such as "Mr" ends nothing.
_SENTENCE_END = re.compile(r"([.!?…।؟](?<!\b[A-Z]\.)(?<!\b[DMSJ][rst]\.)['\"”’)]?\s|[。！？\n]+)")


class Measured(NamedTuple):
    row: Row
    words: list[str]  # of both texts
    key: bytes


def row_key(text: str, pair: str | None = None) -> bytes:
    """Equal for rows of the same words, however they are spaced and cased."""
    return words_key(split_words(text), split_words(pair) if pair else [])


def words_key(words: Iterable[str], pair_words: Iterable[str] = ()) -> bytes:
    return blake2b(f"{' '.join(words)}\t{' '.join(pair_words)}".encode(), digest_size=12).digest()


@dataclass(frozen=True)
class Shape:
    """The words in a typical gold text, in a long one, and in the longest that the student reads."""

    typical: int
    long: int
    max_length: int
    split: Split = "words"

    def within(self, limit: int) -> "Shape":
        return Shape(
            min(self.typical, self.long, limit),
            min(self.long, limit),
            min(self.max_length, limit),
            self.split,
        )

    def measure(self, row: Row) -> Measured:
        words, pair_words = split_words(row.text), split_words(row.pair) if row.pair else []
        key = words_key(words, pair_words)
        if self.split == "spaces":
            return Measured(row, row.text.split() + (row.pair or "").split(), key)
        return Measured(row, words + pair_words if pair_words else words, key)

    def words(self, text: str) -> list[str]:
        return text.split() if self.split == "spaces" else written_words(text)

    def join(self, words: list[str]) -> str:
        return " ".join(words) if self.split == "spaces" else join_words(words)

    def cut(self, row: Row) -> Row:
        """The teacher is shown no more than the student will read."""
        text, pair = self._cut(row.text), row.pair and self._cut(row.pair)
        return Row(text, pair, row.teacher_text)

    def pieces(self, text: str) -> Iterator[Measured]:
        """A document in pieces of about the typical length, which end where its sentences do."""
        held: list[str] = []
        held_words: list[str] = []

        def release() -> Measured:
            row, words = Row(" ".join(held)), held_words.copy()
            held.clear()
            held_words.clear()
            return self.measure(row) if self.split == "spaces" else Measured(row, words, words_key(words))

        parts = _SENTENCE_END.split(text)
        for sentence in map(str.__add__, parts[::2], [*parts[1::2], ""]):
            words = splitter(self.split, sentence)
            if held and len(held_words) + len(words) > self.long:
                yield release()
            if len(words) > self.long:
                yield from self._windows(self.words(sentence))
            elif words:
                held.append(sentence.strip())
                held_words += words
            if 2 * len(held_words) >= self.typical:
                yield release()
        if held:
            yield release()

    def _windows(self, words: list[str]) -> Iterator[Measured]:
        size = math.ceil(len(words) / math.ceil(len(words) / self.typical))
        for start in range(0, len(words), size):
            yield self.measure(Row(self.join(words[start : start + size])))

    def _cut(self, text: str) -> str:
        if len(text) <= self.max_length or len(splitter(self.split, text)) <= self.max_length:
            return text
        return self.join(self.words(text)[: self.max_length])
