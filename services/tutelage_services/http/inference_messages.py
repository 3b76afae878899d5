"""Messages of the Open Inference Protocol (KServe v2), and its tensors in JSON and binary form."""

import math
import struct
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, Field

from tutelage_core.errors import MalformedError, UsageError

_NUMBERS = {"INT32": "<i4", "INT64": "<i8", "FP32": "<f4", "BOOL": "?"}


class Parameters(BaseModel):
    """Other parameters, such as Triton's priority, are ignored."""

    model_config = ConfigDict(strict=True)

    binary_data: bool | None = None
    binary_data_output: bool | None = None
    binary_data_size: int | None = Field(default=None, ge=0)
    classification: int | None = Field(default=None, description="Triton's extension; refused.")
    max_length: int | None = Field(default=None, ge=1)


class InferTensor(BaseModel):
    model_config = ConfigDict(strict=True)

    name: str
    shape: Annotated[
        list[Annotated[int, Field(ge=0, lt=2**31)]], Field(min_length=1, max_length=2), Field(fail_fast=True)
    ]
    datatype: str
    parameters: Parameters | None = None
    data: list[Any] | None = Field(default=None, description="Row-major, flat or nested.")


class RequestedOutput(BaseModel):
    model_config = ConfigDict(strict=True)

    name: str
    parameters: Parameters | None = None


class InferRequest(BaseModel):
    model_config = ConfigDict(
        strict=True,
        json_schema_extra={
            "examples": [
                {"inputs": [{"name": "text", "shape": [1], "datatype": "BYTES", "data": ["a fine film"]}]}
            ]
        },
    )

    id: str | None = None
    parameters: Parameters | None = None
    inputs: Annotated[list[InferTensor], Field(max_length=8), Field(fail_fast=True)]
    outputs: Annotated[list[RequestedOutput], Field(max_length=8), Field(fail_fast=True)] | None = None


class InferReply(BaseModel):
    model_name: str
    model_version: str
    id: str | None = None
    parameters: dict[str, str]
    outputs: list[InferTensor]


class TensorMetadata(BaseModel):
    name: str
    datatype: str
    shape: list[int]


class ModelMetadata(BaseModel):
    name: str
    versions: list[str]
    platform: str
    inputs: list[TensorMetadata]
    outputs: list[TensorMetadata]


class ServerMetadata(BaseModel):
    name: str
    version: str
    extensions: list[str]


class ServerLive(BaseModel):
    live: bool


class ServerReady(BaseModel):
    """The protocol's REST text names the field `live`, and its gRPC messages name it `ready`."""

    live: bool
    ready: bool


class ModelReady(BaseModel):
    name: str
    ready: bool


class InferenceError(BaseModel):
    error: str


def read_texts(tensor: InferTensor, binary: memoryview | None) -> list[Any]:
    if tensor.datatype != "BYTES" or tensor.shape[1:] not in ([], [1]):
        raise UsageError(f"The input {tensor.name} must be BYTES of shape [rows] or [rows, 1].")
    if binary is None:
        return _flat(tensor)
    texts, start = [], 0
    try:
        for _ in range(tensor.shape[0]):
            (size,) = struct.unpack_from("<I", binary, start)
            texts.append(str(binary[start + 4 : start + 4 + size], "utf-8"))
            start += 4 + size
    except (struct.error, UnicodeError):
        start = -1
    if start != len(binary):
        raise MalformedError(f"The input {tensor.name} does not hold {tensor.shape[0]} UTF-8 strings.")
    return texts


def read_integers(tensor: InferTensor, binary: memoryview | None) -> list[Any]:
    if tensor.datatype not in ("INT32", "INT64") or len(tensor.shape) != 2:
        raise UsageError(f"The input {tensor.name} must be INT64 or INT32 of shape [rows, tokens].")
    rows, width = tensor.shape
    dtype = np.dtype(_NUMBERS[tensor.datatype])
    if binary is not None and len(binary) != rows * width * dtype.itemsize:
        raise MalformedError(
            f"The input {tensor.name} of shape {tensor.shape} cannot have {len(binary)} bytes."
        )
    values = _flat(tensor) if binary is None else np.frombuffer(binary, dtype).tolist()
    return [values[row * width : (row + 1) * width] for row in range(rows)]


def write(name: str, array: NDArray[Any], binary: bool) -> tuple[dict[str, Any], bytes]:
    """An output's entry in the JSON header, and the bytes that follow the header for it."""
    datatype = next((kind for kind, dtype in _NUMBERS.items() if array.dtype == dtype), "BYTES")
    entry = {"name": name, "datatype": datatype, "shape": array.shape}
    if not binary:
        return entry | {"data": array.ravel().tolist()}, b""
    if datatype == "BYTES":
        data = b"".join(struct.pack("<I", len(text)) + text for text in map(str.encode, array.ravel()))
    else:
        data = array.tobytes()
    return entry | {"parameters": {"binary_data_size": len(data)}}, data


def _flat(tensor: InferTensor) -> list[Any]:
    values = tensor.data or []
    if values and all(isinstance(row, list) and [len(row)] == tensor.shape[1:] for row in values):
        values = [value for row in values for value in row]
    if len(values) != math.prod(tensor.shape):
        raise UsageError(f"The data of the input {tensor.name} does not have the shape {tensor.shape}.")
    return values
