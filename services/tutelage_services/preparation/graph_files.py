"""Saves and loads graphs. Their weights go in a file beside them, since a graph cannot pass 2 GB."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx.external_data_helper import ExternalDataInfo, uses_external_data

from tutelage_core.onnx_graph import Graph

_WEIGHTS = "weights.bin"
_LEAST_BYTES = 1024
_ALIGNMENT = 64


def load_graph(path: Path) -> onnx.ModelProto:
    """With its weights. `onnx.load` refuses a file of them that is a link, as each in the Hub's cache is."""
    model = onnx.load(path, load_external_data=False)
    beside = {file.name: file for file in path.parent.iterdir()}
    for tensor in filter(uses_external_data, model.graph.initializer):
        place = ExternalDataInfo(tensor)
        if place.location in beside:
            with beside[place.location].open("rb") as file:
                file.seek(place.offset or 0)
                tensor.raw_data = file.read(place.length)
            tensor.data_location = onnx.TensorProto.DEFAULT
            del tensor.external_data[:]
    onnx.load_external_data_for_model(model, str(path.parent))
    return model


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
