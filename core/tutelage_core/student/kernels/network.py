"""Feed the network's kernel, which runs a student from its weights faster than its graph does."""

from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np

from tutelage_core.student.bundle import Bundle
from tutelage_core.student.id_rows import ID_BYTES, IdRows, spans
from tutelage_core.student.kernels import network_kernel as kernel
from tutelage_core.student.kernels.machine import Pool, Record, compiled, zeros
from tutelage_core.student.kernels.network_weights import lay_out, read_weights
from tutelage_core.student.kernels.primitives import LANES
from tutelage_core.student.kernels.translation import source_of
from tutelage_core.tasks import Floats

COMPILED = ("bow", "ngram", "cnn")
_IDS, _ROWS = 1 << 17, 2048  # that one call takes

source_of(kernel)  # read now, before an upgrade can replace the file


class CompiledNetwork:
    """The `Network` of a student in `COMPILED`, for any number of threads."""

    def __init__(self, bundle: Bundle) -> None:
        manifest, weights = bundle.manifest, read_weights(bundle)
        (self._run,) = compiled(kernel, "run_cnn" if manifest.student == "cnn" else "run_bag")
        labels, width = weights["output.weight"].shape
        self.widths = {"logits": labels, "features": width}
        self._workers = Pool(partial(_Worker, lay_out(weights), manifest.max_length, self.widths))

    def run(self, output: str, sides: Sequence[Sequence[bytes]]) -> Floats:
        if len(sides[0]) != 1:
            return self.run_rows(output, [IdRows.of(side) for side in sides])
        worker = self._workers.take()
        for (packed, ends), (row,) in zip(worker.packed_sides, sides, strict=True):
            packed[: len(row)], ends[0] = row, len(row) // ID_BYTES
        self._call(worker, 1, output)
        result = worker.results[output][:1].copy()
        self._workers.give_back(worker)
        return result

    def logits_of_one(self, row: bytes) -> Floats:
        worker, size = self._workers.take(), len(row)
        packed, ends = worker.packed_sides[0]
        packed[:size], ends[0] = row, size // ID_BYTES
        self._call(worker, 1, "logits")
        result = worker.first_logits.copy()
        self._workers.give_back(worker)
        return result

    def run_rows(self, output: str, sides: Sequence[IdRows]) -> Floats:
        results = np.empty((len(sides[0].ends), self.widths[output]), np.float32)
        worker = self._workers.take()
        for start, stop in spans(np.sum([side.ends for side in sides], axis=0), _IDS, _ROWS):
            for (ids, ends), side in zip(worker.sides, sides, strict=True):
                part = side.between(start, stop)
                ids[: len(part.ids)], ends[: stop - start] = part
            self._call(worker, stop - start, output)
            results[start:stop] = worker.results[output][: stop - start]
        self._workers.give_back(worker)
        return results

    def _call(self, worker: "_Worker", rows: int, output: str) -> None:
        if self._run(worker.record.address, rows, output == "features", self.widths[output]):
            raise ValueError("A row has an id that is no word's, or more words than the student reads.")


class _Worker:
    def __init__(self, model: kernel.Model, longest: int, widths: Mapping[str, int]) -> None:
        first, second = (
            kernel.Side(zeros(max(_IDS, longest), np.int32), zeros(_ROWS, np.int32)) for _ in range(2)
        )
        words = (longest + kernel.STRETCH + 3 * kernel.MARGIN) * bool(model.convolutions)
        mixes = (2 * words + 4 * kernel.GROUP) * model.width
        results = zeros(_ROWS * max(model.width, model.output_width), np.float32)
        self.results = {name: results[: _ROWS * size].reshape(-1, size) for name, size in widths.items()}
        self.first_logits = self.results["logits"][:1]
        work = kernel.Work(
            model=model,
            first=first,
            second=second,
            results=results,
            vectors=zeros(kernel.GROUP * 4 * model.width, np.float32),
            features=zeros(kernel.GROUP * model.width, np.float32),
            logits=zeros(kernel.GROUP * model.output_width, np.float32),
            keys=zeros(2 * kernel.STRETCH, np.int64),
            ngram_rows=zeros(2 * kernel.STRETCH, np.int32),
            longest=longest,
            starts=zeros(kernel.STRETCH, np.int32),
            words=zeros(words, np.int32),
            states=zeros(words * model.width, np.float32),
            couples=zeros(words, np.int32),
            mixes=zeros(mixes, np.float32),
            products=zeros(mixes, np.float32),
            scores=zeros(longest + LANES, np.float32),
        )
        self.record, self.sides = Record(work), (first, second)[: model.sides]
        self.packed_sides = [(ids.view(np.uint8).data, ends.data) for ids, ends in self.sides]
