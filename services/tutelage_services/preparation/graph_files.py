"""Saves graphs. Their weights go in a file beside them, since a graph cannot pass 2 GB."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import onnx
from numpy.typing import NDArray

from tutelage_core.onnx_graph import Graph

_WEIGHTS = "weights.bin"
_LEAST_BYTES = 1024
_ALIGNMENT = 64


def save_graph(model: onnx.ModelProto, path: Path) -> None:
    onnx.save(model, path, save_as_external_data=True, location=_WEIGHTS)


@contextmanager
def graph_at(path: Path) -> Iterator[Graph]:
    """A graph that is saved when the block ends. Protobuf would copy each weight three times."""
    with path.with_name(_WEIGHTS).open("wb") as file:
        graph = _GraphOnDisk(file)
        yield graph
    onnx.save(graph.model(), path)


class _GraphOnDisk(Graph):
    """Writes each weight out as it comes."""

    def __init__(self, file: BinaryIO) -> None:
        super().__init__()
        self._file = file

    def _constant(self, value: NDArray[Any] | np.generic) -> str:
        if value.nbytes < _LEAST_BYTES:
            return super()._constant(value)
        name, offset = self.name("constant"), self._file.seek(-self._file.tell() % _ALIGNMENT, os.SEEK_CUR)
        self._file.write(np.ascontiguousarray(value).data)
        self.external(name, value.dtype.type, value.shape, _WEIGHTS, offset, value.nbytes)
        return name
