"""A small, closed set of batch shapes, so that a GPU can record the work for each before it serves."""

from bisect import bisect_left
from collections.abc import Iterator
from typing import NamedTuple

_NARROWEST = 16
# A GPU takes no less time for fewer tokens than this.
_FEWEST_TOKENS = 256
# A shape is taken half empty only if it wastes few tokens, or a small share; else the rows go in two runs.
_SPARE_TOKENS, _SPARE_SHARE = 1024, 0.25


class BatchLimits(NamedTuple):
    """In tokens: the longest row, and the largest batch."""

    length: int
    tokens: int


class Shape(NamedTuple):
    lines: int
    width: int


class Shapes:
    """Widths rise in two steps a doubling. For each, the numbers of lines halve from a full batch down."""

    def __init__(self, limits: BatchLimits) -> None:
        doublings = (_NARROWEST << step for step in range(limits.length.bit_length()))
        widths = [width for each in doublings for width in (each, each * 3 // 2) if width < limits.length]
        self._widths = [*widths, limits.length]
        self._lines = {width: _halvings(limits.tokens // width, width) for width in self._widths}

    def __iter__(self) -> Iterator[Shape]:
        """The largest first, so that the others fit in the memory that it claims."""
        shapes = [Shape(lines, width) for width, counts in self._lines.items() for lines in counts]
        return iter(sorted(shapes, key=lambda shape: (shape.lines * shape.width, shape.width), reverse=True))

    def width_for(self, length: int) -> int:
        return self._widths[bisect_left(self._widths, length)]

    def choose(self, lines: int, width: int) -> Shape:
        """The shape for the next run. Where it has fewer than `lines`, the rest go in later runs."""
        counts = self._lines[width]
        index = min(bisect_left(counts, lines), len(counts) - 1)
        spare = counts[index] - lines
        wasteful = index > 0 and spare * width > _SPARE_TOKENS and spare > _SPARE_SHARE * counts[index]
        return Shape(counts[index - wasteful], width)

    def discard(self, shape: Shape) -> bool:
        """Give up a shape that does not fit in memory, unless it is the last of its width."""
        counts = self._lines[shape.width]
        if shape.lines == counts[0]:
            return False
        counts.remove(shape.lines)
        return True


def _halvings(most: int, width: int) -> list[int]:
    counts = [max(most, 1)]
    while counts[0] // 2 * width >= _FEWEST_TOKENS:
        counts.insert(0, counts[0] // 2)
    return counts
