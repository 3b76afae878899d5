"""Rows with their answers, from gold, a live teacher or a labeled set, read a piece at a time."""

from collections.abc import Iterable, Iterator, Sequence, Set
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, NamedTuple, Protocol

from numpy.typing import NDArray

from tutelage_core.gold import Gold
from tutelage_core.labeled import LabeledSet
from tutelage_core.tables import Row
from tutelage_trainer.labeller import Answers, Labeller
from tutelage_trainer.transfer.rows import row_key

_PIECE_ROWS = 512
_CALLS_IN_FLIGHT = 3  # each is cut into chunks that the client's coroutines send


class Lesson(NamedTuple):
    rows: Sequence[Row]
    answers: NDArray[Any]  # gold targets, or the teacher's logits
    features: NDArray[Any] | None = None


class Lessons(Protocol):
    size: int  # in rows
    pieces: int

    def rows(self, piece: int) -> Sequence[Row]:
        """The text alone, which never waits for a teacher."""

    def read(self, piece: int) -> Lesson: ...


def gold_rows(gold: Gold) -> list[Row]:
    return list(map(Row, gold.texts, gold.pairs) if gold.pairs else map(Row, gold.texts))


class GoldLessons:
    pieces = 1

    def __init__(self, gold: Gold) -> None:
        self._lesson = Lesson(gold_rows(gold), gold.targets)
        self.size = len(gold)

    def rows(self, piece: int) -> Sequence[Row]:
        return self._lesson.rows

    def read(self, piece: int) -> Lesson:
        return self._lesson


class TeacherLessons:
    """A transfer set, whose answers arrive in the background while the first pass trains."""

    def __init__(self, rows: Sequence[Row]) -> None:
        self.all_rows = rows
        self._answers: dict[int, Future[Answers]] = {}
        self.size = len(rows)
        self.pieces = -(-len(rows) // _PIECE_ROWS)

    @contextmanager
    def fetching(self, labeller: Labeller, order: Iterable[int], features: bool) -> Iterator[None]:
        pool = ThreadPoolExecutor(_CALLS_IN_FLIGHT, "fetch")
        try:
            self._answers = {
                piece: pool.submit(labeller.label, self.rows(piece), features) for piece in order
            }
            yield
        finally:
            pool.shutdown(wait=False, cancel_futures=True)

    @property
    def tokens(self) -> int:
        return sum(answers.result().tokens for answers in self._answers.values())

    def rows(self, piece: int) -> Sequence[Row]:
        return self.all_rows[piece * _PIECE_ROWS : (piece + 1) * _PIECE_ROWS]

    def read(self, piece: int) -> Lesson:
        answers = self._answers[piece].result()
        return Lesson(self.rows(piece), answers.logits, answers.features)


class LabeledLessons:
    """A labeled set of any size, without its blank rows and those whose keys are in `dev`."""

    def __init__(self, labeled: LabeledSet, dev: Set[bytes]) -> None:
        self._labeled = labeled
        self._dev = dev
        self.pieces = labeled.pieces
        self.size = self.blank = 0
        for piece in range(self.pieces):
            self.size += len(self.rows(piece))
            self.blank += sum(not text.strip() for text in labeled.read(piece)[0])
        self.tokens = labeled.tokens

    def rows(self, piece: int) -> Sequence[Row]:
        return self.read(piece).rows

    def read(self, piece: int) -> Lesson:
        texts, pairs, logits = self._labeled.read(piece)
        rows = list(map(Row, texts, pairs) if pairs else map(Row, texts))
        kept = [at for at, row in enumerate(rows) if row.text.strip() and row_key(*row[:2]) not in self._dev]
        return Lesson([rows[at] for at in kept], logits[kept])
