"""Texts to a student's logits, a batch at a time: featurise, run the network, and join windows."""

from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Literal, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from tutelage_core.errors import UsageError
from tutelage_core.student.bundle import Bundle
from tutelage_core.student.graph import StudentGraph
from tutelage_core.student.id_rows import IdRows
from tutelage_core.student.kernels.network import COMPILED, CompiledNetwork
from tutelage_core.student.texts import BATCH_ROWS, Texts, batches, between, checked, unchecked
from tutelage_core.tasks import Floats

Long = Literal["first", "mean", "max"]

MOST_WORDS = 1 << 20  # of a document that is scored by windows
_ROWS_A_THREAD = 64  # fewer do not pay for starting it
_BLOCKS_A_THREAD = 8  # at least, so that the threads end at about the same time


class Network(Protocol):
    """Word ids to `"logits"` or `"features"`. There is one side of rows, or two for pairs."""

    widths: dict[str, int]

    def run(self, output: str, sides: Sequence[Sequence[bytes]]) -> Floats:
        """Of packed rows."""

    def run_rows(self, output: str, sides: Sequence[IdRows]) -> Floats: ...

    def logits_of_one(self, row: bytes) -> Floats:
        """Of a student that reads no pairs."""


class Scored(NamedTuple):
    logits: Floats
    cut: NDArray[np.bool_]  # whether the row has words beyond those that were scored


def open_network(bundle: Bundle, threads: int = 1) -> Network:
    return CompiledNetwork(bundle) if bundle.manifest.student in COMPILED else StudentGraph(bundle, threads)


class Scorer:
    """Takes lists or Arrow arrays of texts, from any number of threads. Each call may use `threads`."""

    def __init__(self, bundle: Bundle, threads: int = 1) -> None:
        if threads < 1:
            raise UsageError(f"threads must be 1 or more, not {threads}.")
        # Whole batches go to each thread, which scales better than ONNX Runtime's own threads do.
        self.network = open_network(bundle)
        self._featuriser, self._task, self._threads = bundle.featuriser, bundle.manifest.task, threads
        self._featuriser.prepare()

    def score(
        self,
        texts: Iterable[str],
        pairs: Iterable[str] | None = None,
        *,
        long: Long = "first",
        toward: int | None = None,
    ) -> Scored:
        """A long text is scored by its start, or split evenly into windows that the student reads whole.

        `"mean"` averages the windows' logits, and `"max"` takes each column's highest. As the columns of a
        single-label student compete, it takes one window there: the one in which column `toward` scores
        highest, or else the surest.
        """
        sides = self._sides(texts, pairs)
        if long != "first" and pairs is not None:
            raise UsageError("A pair of texts cannot be scored by windows. Use --long first.")
        work = partial(self._start, "logits") if long == "first" else partial(self._windows, long, toward)
        return self._in_batches(work, sides, "logits")

    def logits(self, texts: Iterable[str], pairs: Iterable[str] | None = None) -> Floats:
        return self._run("logits", self._sides(texts, pairs))

    def logits_of_one(self, text: str) -> Floats:
        """Most of one text's time is Python's, so this way has as few calls as it can."""
        if self._task.pairs:
            check_pairs(True, False)
        return self.network.logits_of_one(self._featuriser.pack_one(text))

    def features(self, texts: Iterable[str], pairs: Iterable[str] | None = None) -> Floats:
        return self._run("features", self._sides(texts, pairs))

    def sides(self, texts: Iterable[str], pairs: Iterable[str] | None) -> list[Texts]:
        return list(map(checked, self._sides(texts, pairs)))

    def _sides(self, texts: Iterable[str], pairs: Iterable[str] | None) -> list[Texts]:
        check_pairs(self._task.pairs, pairs is not None)
        if pairs is None:
            return [unchecked(texts)]
        sides = [unchecked(texts), unchecked(pairs)]
        if len(sides[0]) != len(sides[1]):
            raise UsageError(f"There are {len(sides[0])} texts and {len(sides[1])} pairs. Give one for each.")
        return sides

    def _run(self, output: str, sides: list[Texts]) -> Floats:
        if len(sides[0]) == 1:
            return self.network.run(output, [[self._featuriser.pack_one(checked(side)[0])] for side in sides])
        return self._in_batches(partial(self._start, output), sides, output)[0]

    def _in_batches(self, work: Callable[[list[Texts]], Scored], sides: list[Texts], output: str) -> Scored:
        if not len(sides[0]):
            return Scored(np.empty((0, self.network.widths[output]), np.float32), np.empty(0, np.bool_))
        count = len(sides[0])
        threads = min(self._threads, count // _ROWS_A_THREAD)
        rows = min(BATCH_ROWS, count // (_BLOCKS_A_THREAD * threads)) if threads > 1 else BATCH_ROWS

        def block(start: int) -> list[Scored]:
            return list(
                map(work, batches([checked(between(side, start, start + rows), start) for side in sides]))
            )

        if threads > 1:
            with ThreadPoolExecutor(threads, "tutelage-student") as pool:
                blocks = list(pool.map(block, range(0, count, rows)))
        else:
            blocks = list(map(block, range(0, count, rows)))
        results = [result for each in blocks for result in each]
        return results[0] if len(results) == 1 else Scored(*map(np.concatenate, zip(*results, strict=True)))

    def _start(self, output: str, batch: list[Texts]) -> Scored:
        rows, cuts = zip(*(self._featuriser.read(side) for side in batch), strict=True)
        return Scored(self.network.run_rows(output, rows), cuts[0] | cuts[-1])

    def _windows(self, long: Long, toward: int | None, batch: list[Texts]) -> Scored:
        rows, cut = self._featuriser.read(batch[0], MOST_WORDS)
        windows, firsts = rows.windows(self._featuriser.max_words)
        logits, counts = self.network.run_rows("logits", [windows]), np.diff(firsts, append=len(windows.ends))
        if long == "mean":
            return Scored((np.add.reduceat(logits, firsts) / counts[:, None]).astype(np.float32), cut)
        if self._task.kind != "single_label":
            return Scored(np.maximum.reduceat(logits, firsts), cut)
        # Ranked by the odds against, since the scores of sure windows all round to 1.
        column = logits.argmax(axis=1) if toward is None else np.full(len(logits), toward)
        chosen = np.arange(logits.shape[1]) == column[:, None]
        others = np.where(chosen, -np.inf, logits - logits[chosen][:, None]) / self._task.temperature
        order = np.lexsort((np.logaddexp.reduce(others, axis=1), np.repeat(firsts, counts)))
        return Scored(logits[order[firsts]], cut)


def check_pairs(wanted: bool, given: bool) -> None:
    if wanted and not given:
        raise UsageError("This student compares two texts. Give a second text for each row.")
    if given and not wanted:
        raise UsageError("This student reads one text a row, and was given pairs.")
