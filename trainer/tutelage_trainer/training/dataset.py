"""What training reads: rows with their answers, a piece at a time."""

from collections.abc import Callable, Sequence
from itertools import compress
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from tutelage_core.data.gold import Gold
from tutelage_core.tables import Row

PIECE_ROWS = 512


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


class StoredDataset:
    """Rows whose logits are all at hand."""

    def __init__(self, rows: Sequence[Row], logits: NDArray[Any]) -> None:
        self._rows, self._logits = rows, logits
        self.size, self.pieces = len(rows), -(-len(rows) // PIECE_ROWS)

    def rows(self, piece: int) -> Sequence[Row]:
        return self._rows[piece * PIECE_ROWS : (piece + 1) * PIECE_ROWS]

    def read(self, piece: int) -> Piece:
        return Piece(self.rows(piece), self._logits[piece * PIECE_ROWS : (piece + 1) * PIECE_ROWS])


class Without:
    """A dataset less the rows that are `hidden`."""

    def __init__(self, dataset: Dataset, hidden: Callable[[Row], bool]) -> None:
        self._dataset, self.pieces = dataset, dataset.pieces
        self._kept = [
            np.array([not hidden(row) for row in dataset.rows(piece)], bool) for piece in range(self.pieces)
        ]
        self.size = sum(int(kept.sum()) for kept in self._kept)

    def rows(self, piece: int) -> Sequence[Row]:
        return list(compress(self._dataset.rows(piece), self._kept[piece]))

    def read(self, piece: int) -> Piece:
        (rows, answers, features), kept = self._dataset.read(piece), self._kept[piece]
        return Piece(list(compress(rows, kept)), answers[kept], None if features is None else features[kept])
