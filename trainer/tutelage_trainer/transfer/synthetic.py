"""Endless streams of made-up rows, from a pool of real ones and the teacher's vocabulary."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import count
from random import Random

from tutelage_core.student.words import MASKS, fold
from tutelage_core.tables import Row
from tutelage_trainer.transfer.rows import Shape

_MASK_RATE = 0.1
_SWAP_RATE = 0.2
_SPAN_RATE = 0.5
_SHORT_SPAN = (2, 6)
_CONTEXT_WORDS = 200_000  # of the pool, read to learn which words stand in like places
_EDGE = ""  # the neighbour of a text's first and last word


class Synthesiser:
    def __init__(
        self, pool: Sequence[Row], shape: Shape, vocabulary: Sequence[str], unk_token: str | None
    ) -> None:
        self._shape = shape
        self._vocabulary = vocabulary
        # A teacher whose unknown token the student cannot read is shown the text with the word left out.
        self._mask = [unk_token] if unk_token and fold(unk_token) in MASKS else []
        self._rows = [
            [shape.words(side) for side in (row.text, row.pair) if side is not None] for row in pool
        ]
        self._texts = [side for row in self._rows for side in row if side]
        self._pool = pool
        self._rows_of_texts = [
            row for row, sides in zip(pool, self._rows, strict=True) for side in sides if side
        ]
        self.source: Row | None = None  # the real row that the latest was made from

    def augmented(self, random: Random) -> Iterator[Row]:
        """ERNIE's three changes: mask a word, swap it for one seen in a like place, keep a span."""
        while self._texts:
            at = random.randrange(len(self._rows))
            sides, self.source = self._rows[at], self._pool[at]
            if len(sides) == 2:
                yield self._pair(sides, random)
                continue
            words = self._perturb(sides[0], random)
            if len(words) > 2 and random.random() < _SPAN_RATE:
                words = _span(words, random.randint(2, min(len(words) - 1, self._shape.long)), random)
            yield Row(self._shape.join(words))

    def spans(self, random: Random) -> Iterator[Row]:
        """A few words at a time, which shows the student how neighbours combine."""
        while self._texts:
            yield Row(self._shape.join(self._short_span(random)))

    def vocabulary(self, random: Random) -> Iterator[Row]:
        """The teacher's words, commonest first: each alone, then again and again inside real spans."""
        for turn in count() if self._vocabulary and self._texts else range(1):
            for word in self._vocabulary:
                words, self.source = [word], None
                if turn:
                    words = self._short_span(random)
                    place = random.randrange(len(words))
                    words[place : place + (len(words) > 2)] = [word]
                yield Row(self._shape.join(words))

    def _short_span(self, random: Random) -> list[str]:
        at = random.randrange(len(self._texts))
        self.source = self._rows_of_texts[at]
        return _span(self._texts[at], random.randint(*_SHORT_SPAN), random)

    def _pair(self, sides: list[list[str]], random: Random) -> Row:
        """Besides changing words, turn a pair round, set a text against itself, or against a stranger."""
        first, second = sides if random.random() < 0.5 else sides[::-1]
        second = random.choices([second, first, random.choice(self._texts)], [0.7, 0.2, 0.1])[0]
        if random.random() < 0.5:
            first = self._perturb(first, random)
        if random.random() < 0.5:
            second = self._perturb(second, random)
        return Row(self._shape.join(first), self._shape.join(second))

    def _perturb(self, words: list[str], random: Random) -> list[str]:
        changed = []
        for place, word in enumerate(words):
            draw = random.random()
            if draw < _MASK_RATE:
                changed += self._mask
            elif draw < _MASK_RATE + _SWAP_RATE:
                changed.append(self._stand_in(words, place, random))
            else:
                changed.append(word)
        return changed

    def _stand_in(self, words: list[str], place: int, random: Random) -> str:
        """A word seen between the same two neighbours, or else beside the rarer of them."""
        before = words[place - 1].lower() if place else _EDGE
        after = words[place + 1].lower() if place + 1 < len(words) else _EDGE
        sides = sorted([(before, None), (None, after)], key=lambda side: len(self._contexts[side]))
        for context in ((before, after), *sides):
            if len(seen := self._contexts[context]) > 2 and (word := random.choice(seen)) != words[place]:
                return word
        return words[place]

    @cached_property
    def _contexts(self) -> dict[tuple[str | None, str | None], list[str]]:
        contexts: dict[tuple[str | None, str | None], list[str]] = defaultdict(list)
        read = 0
        for words in self._texts:
            around = [_EDGE, *map(str.lower, words), _EDGE]
            for before, word, after in zip(around, words, around[2:], strict=False):
                contexts[before, after].append(word)
                contexts[before, None].append(word)
                contexts[None, after].append(word)
            if (read := read + len(words)) > _CONTEXT_WORDS:
                break
        # Each word once, so that a rare word is as likely a stand-in as "the".
        for context, words in contexts.items():
            contexts[context] = list(dict.fromkeys(words))
        return contexts


def _span(words: list[str], length: int, random: Random) -> list[str]:
    start = random.randint(0, max(len(words) - length, 0))
    return words[start : start + length]
