"""Run a student: featurise, pad rows of like length together, and call ONNX Runtime."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np

from tutelage_core.errors import UsageError
from tutelage_core.runtime import onnxruntime
from tutelage_core.student.bundle import GRAPH, WEIGHTS, Bundle, open_bundle
from tutelage_core.student.featuriser import pad
from tutelage_core.tasks import Floats

INPUTS = ("ids", "pair_ids")
_BATCH_BYTES = 4 * 2048  # of padded ids; the activations of this many words stay in the processor's cache


class StudentGraph:
    """A bundle's ONNX graph, run on packed rows: one list of them, or two for pairs."""

    def __init__(self, bundle: Bundle, threads: int) -> None:
        if threads < 1:
            raise UsageError(f"threads must be 1 or more, not {threads}.")
        runtime = onnxruntime()
        options = runtime.SessionOptions()
        options.intra_op_num_threads = threads
        options.enable_mem_pattern = False  # planning memory for each new shape costs more than it saves
        # Read into memory, not mapped, so that the bundle can be replaced while it is in use.
        weights = (bundle.path / WEIGHTS).read_bytes()
        options.add_external_initializers_from_files_in_memory([WEIGHTS], [weights], [len(weights)])
        graph = (bundle.path / GRAPH).read_bytes()
        self._session = runtime.InferenceSession(graph, options, ["CPUExecutionProvider"])
        self.widths: dict[str, int] = {output.name: output.shape[1] for output in self._session.get_outputs()}

    def run(self, output: str, sides: Sequence[Sequence[bytes]]) -> Floats:
        if len(sides[0]) == 1:
            return self._call(output, sides)
        results = np.empty((len(sides[0]), self.widths[output]), np.float32)
        sizes = np.max([list(map(len, side)) for side in sides], axis=0)
        for batch in _batches(sizes):
            results[batch] = self._call(output, [[side[row] for row in batch] for side in sides])
        return results

    def _call(self, output: str, sides: Sequence[Sequence[bytes]]) -> Floats:
        result: Floats = self._session.run([output], dict(zip(INPUTS, map(pad, sides), strict=False)))[0]
        return result


class Student:
    """A distilled classifier. One instance may be called from any number of threads."""

    def __init__(self, bundle: Bundle, threads: int) -> None:
        self._graph = StudentGraph(bundle, threads)
        self._featuriser = bundle.featuriser
        self.manifest = bundle.manifest
        self.task = bundle.manifest.task

    @classmethod
    def load(cls, path: str | Path, *, threads: int = 1) -> Self:
        """Open a bundle, or the run folder that holds one. `threads` is for each call."""
        return cls(open_bundle(path), threads)

    @property
    def labels(self) -> list[str]:
        """The names of the columns of `logits` and `predict_proba`."""
        return list(self.task.labels)

    def predict(self, texts: Iterable[str], pairs: Iterable[str] | None = None) -> list[Any]:
        """For each text a label; a list of labels when multi-label; a number in regression.

        A student with a rule of accuracy gives None where it abstains.
        """
        return self.task.answers(self.logits(texts, pairs))

    def predict_proba(self, texts: Iterable[str], pairs: Iterable[str] | None = None) -> Floats:
        """Calibrated probabilities, a row for each text."""
        if self.task.kind == "regression":
            raise UsageError("This student predicts a value and has no probabilities. Call predict.")
        return self.task.scores(self.logits(texts, pairs))

    def logits(self, texts: Iterable[str], pairs: Iterable[str] | None = None) -> Floats:
        return self._graph.run("logits", self._pack(texts, pairs))

    def features(self, texts: Iterable[str], pairs: Iterable[str] | None = None) -> Floats:
        """The vector that the last layer reads."""
        return self._graph.run("features", self._pack(texts, pairs))

    def _pack(self, texts: Iterable[str], pairs: Iterable[str] | None) -> list[list[bytes]]:
        check_pairs(self.task.pairs, pairs is not None)
        sides = [self._featuriser.pack(_strings(side)) for side in (texts, pairs) if side is not None]
        if len(sides[0]) != len(sides[-1]):
            raise UsageError(f"There are {len(sides[0])} texts and {len(sides[1])} pairs. Give one for each.")
        return sides


def check_pairs(wanted: bool, given: bool) -> None:
    if wanted and not given:
        raise UsageError("This student compares two texts. Give a second text for each row.")
    if given and not wanted:
        raise UsageError("This student reads one text a row, and was given pairs.")


def _strings(texts: Iterable[str]) -> list[str]:
    if isinstance(texts, str | bytes):
        raise UsageError("Give a list of texts, not one text: predict([text]).")
    rows = list(texts)
    for index, text in enumerate(rows):
        if not isinstance(text, str):
            raise UsageError(f"Row {index} is {type(text).__name__}, not text.")
    return rows


def _batches(sizes: Any) -> Iterator[list[int]]:
    """Row numbers, longest first, in groups that fill a batch once padded."""
    order = np.argsort(-sizes, kind="stable").tolist()
    start = 0
    while start < len(order):
        count = max(1, _BATCH_BYTES // max(int(sizes[order[start]]), 4))
        yield order[start : start + count]
        start += count
