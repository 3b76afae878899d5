"""A small writer of ONNX graphs, in which `graph.op("Add", a, b)` gives the name of the sum."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

# The name of a tensor, a constant, or "" for an optional input that is left out.
Operand = str | NDArray[Any] | np.generic

_RUNTIME_OPS = {
    "BiasGelu",
    "FastGelu",
    "MatMulIntegerToFloat",
    "MultiHeadAttention",
    "SkipLayerNormalization",
}
_DOMAINS = dict.fromkeys(_RUNTIME_OPS, "com.microsoft") | {"LabelEncoder": "ai.onnx.ml"}
_OPSETS = {"": 18, "com.microsoft": 1, "ai.onnx.ml": 2}


def ints(*values: int) -> NDArray[np.int64]:
    return np.array(values, np.int64)


class Graph:
    def __init__(self, parent: "Graph | None" = None) -> None:
        """A graph with a `parent` is a loop's body, and may use the parent's tensors."""
        self._numbers: Iterator[int] = parent._numbers if parent else itertools.count()
        self._proto = onnx.GraphProto(name=self.name("graph"))

    def input(self, name: str, dtype: type[np.generic], shape: Sequence[str | int] | None) -> str:
        """Declare an input, unless it has been declared before."""
        if all(each.name != name for each in self._proto.input):
            self._proto.input.append(_typed(name, dtype, shape))
        return name

    def sequence_input(self, dtype: type[np.generic]) -> str:
        name = self.name("sequence")
        self._proto.input.append(helper.make_tensor_sequence_value_info(name, _code(dtype), None))
        return name

    def sequence_output(self, value: str, dtype: type[np.generic]) -> None:
        self._proto.output.append(helper.make_tensor_sequence_value_info(value, _code(dtype), None))

    def output(
        self, name: str, value: str, dtype: type[np.generic], shape: Sequence[str | int] | None
    ) -> None:
        self._proto.node.append(helper.make_node("Identity", [value], [name]))
        self._proto.output.append(_typed(name, dtype, shape))

    def op(self, kind: str, *operands: Operand, **attributes: Any) -> str:
        return self.op_of_many(kind, 1, *operands, **attributes)[0]

    def op_of_many(self, kind: str, outputs: int, *operands: Operand, **attributes: Any) -> list[str]:
        names = [self.name(kind) for _ in range(outputs)]
        inputs = [each if isinstance(each, str) else self._constant(each) for each in operands]
        domain = _DOMAINS.get(kind, "")
        self._proto.node.append(helper.make_node(kind, inputs, names, names[0], domain=domain, **attributes))
        return names

    def cast(self, value: str, dtype: type[np.generic]) -> str:
        return self.op("Cast", value, to=_code(dtype))

    def empty_sequence(self, dtype: type[np.generic]) -> str:
        return self.op("SequenceEmpty", dtype=_code(dtype))

    def body(self) -> onnx.GraphProto:
        return self._proto

    def external(
        self, name: str, dtype: type[np.generic], shape: Sequence[int], file: str, offset: int, length: int
    ) -> None:
        """Declare a constant whose bytes lie in `file`, beside the graph."""
        tensor = self._proto.initializer.add(name=name, dims=shape, data_location=onnx.TensorProto.EXTERNAL)
        tensor.data_type = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        for key, value in {"location": file, "offset": offset, "length": length}.items():
            tensor.external_data.add(key=key, value=str(value))

    def model(self, domains: Sequence[str] = tuple(_OPSETS)) -> onnx.ModelProto:
        opsets = [helper.make_opsetid(domain, _OPSETS[domain]) for domain in domains]
        return helper.make_model(self._proto, opset_imports=opsets, ir_version=9)

    def _constant(self, value: NDArray[Any] | np.generic) -> str:
        name = self.name("constant")
        self._proto.initializer.append(numpy_helper.from_array(np.asarray(value), name))
        return name

    def name(self, stem: str) -> str:
        return f"{stem}_{next(self._numbers)}"


def _typed(name: str, dtype: type[np.generic], shape: Sequence[str | int] | None) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, _code(dtype), shape)


def _code(dtype: type[np.generic]) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
