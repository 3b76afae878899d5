"""How transfer rows are compared, measured and cut."""

import re
from collections.abc import Iterator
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
    return _key(split_words(text), split_words(pair) if pair else [])


def _key(words: list[str], pair_words: list[str]) -> bytes:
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
        key = _key(words, pair_words)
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

    def pieces(self, text: str) -> Iterator[str]:
        """A document in pieces of about the typical length, which end where its sentences do."""
        held: list[str] = []
        held_words = 0
        parts = _SENTENCE_END.split(text)
        for sentence in map(str.__add__, parts[::2], [*parts[1::2], ""]):
            count = len(splitter(self.split, sentence))
            if held and held_words + count > self.long:
                yield " ".join(held)
                held, held_words = [], 0
            if count > self.long:
                words = self.words(sentence)
                size = -(-len(words) // -(-len(words) // self.typical))
                yield from (self.join(words[start : start + size]) for start in range(0, len(words), size))
            elif count:
                held.append(sentence.strip())
                held_words += count
            if held and 2 * held_words >= self.typical:
                yield " ".join(held)
                held, held_words = [], 0
        if held:
            yield " ".join(held)

    def _cut(self, text: str) -> str:
        if len(text) <= self.max_length or len(splitter(self.split, text)) <= self.max_length:
            return text
        return self.join(self.words(text)[: self.max_length])
