"""What training reads: rows with their answers, a piece at a time."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

from numpy.typing import NDArray

from tutelage_core.data.gold import Gold
from tutelage_core.tables import Row


class Piece(NamedTuple):
    rows: Sequence[Row]
    answers: NDArray[Any]  # gold targets, or the teacher's logits
    features: NDArray[Any] | None = None


class Dataset(Protocol):
    size: int  # in rows
    pieces: int

    def rows(self, piece: int) -> Sequence[Row]:
        """The text alone, which never waits for a teacher."""

    def read(self, piece: int) -> Piece: ...


class GoldDataset:
    pieces = 1

    def __init__(self, gold: Gold) -> None:
        self._piece = Piece(gold.rows(), gold.targets if gold.soft is None else gold.soft)
        self.size = len(gold)

    def rows(self, piece: int) -> Sequence[Row]:
        return self._piece.rows

    def read(self, piece: int) -> Piece:
        return self._piece
