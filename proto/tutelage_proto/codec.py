"""Messages as bytes: JSON, where a tensor is nested lists, or msgpack, where it is {dtype, shape, data}."""

import math
from codecs import BOM_UTF8
from typing import Any, TypeVar

import msgpack
import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ValidationError
from pydantic_core import from_json, to_json

from tutelage_core.errors import MalformedError, TooLargeError, UsageError

JSON = "application/json"
MSGPACK = "application/msgpack"

_DTYPES = {name: np.dtype(name).newbyteorder("<") for name in ("float32", "int32", "int64")}
_MAX_FIELDS = 32

Message = TypeVar("Message", bound=BaseModel)


def encode(message: object, media_type: str) -> bytes:
    if media_type == MSGPACK:
        return msgpack.packb(message, default=_pack_tensor)  # type: ignore[no-any-return]
    return to_json(message, fallback=np.ndarray.tolist)


def decode(body: bytes, media_type: str, max_items: int | None = None, max_list: int = 2**15) -> Any:
    """`max_items` bounds lists, maps and strings, which cost far more memory than their few bytes.

    A msgpack list may then be as long as that or as `max_list`.
    """
    try:
        if media_type == MSGPACK:
            return _from_msgpack(body, max_items, max_list)
        if max_items is not None and _crowded(body, max_items):
            raise _too_many(max_items)
        return from_json(body.removeprefix(BOM_UTF8), allow_inf_nan=False, cache_strings=False)
    except (ValueError, TypeError, msgpack.UnpackException) as error:
        reason = "text that is not UTF-8" if isinstance(error, UnicodeError) else str(error)[:200]
        raise MalformedError(f"The body is not valid {media_type}: {reason or 'bad structure'}.") from error


def validate(kind: type[Message], fields: object) -> Message:
    """The error names the field and never quotes its value, which is a user's text."""
    if not isinstance(fields, dict) or len(fields) > _MAX_FIELDS:
        raise UsageError(f"The body must be an object with fields among: {', '.join(kind.model_fields)}.")
    try:
        return kind.model_validate(fields)
    except ValidationError as error:
        faults = [
            f"{'.'.join(map(str, fault['loc']))[:80] or 'body'}: {fault['msg'].removeprefix('Value error, ')}"
            for fault in error.errors(include_input=False, include_url=False)[:3]
        ]
        raise UsageError("; ".join(faults) + ".") from None


def tensor(value: object) -> NDArray[Any]:
    """The read-only array that a msgpack `{dtype, shape, data}` stands for."""
    match value:
        case {"dtype": str(name), "shape": list(shape), "data": bytes(data)} if name in _DTYPES:
            if len(shape) > 4 or not all(type(size) is int and 0 <= size < 2**31 for size in shape):
                raise UsageError("A tensor's shape must be a short list of sizes.")
            if math.prod(shape) * _DTYPES[name].itemsize != len(data):
                raise UsageError(f"A {name} tensor of shape {shape} cannot have {len(data)} bytes of data.")
            try:
                return np.frombuffer(data, _DTYPES[name]).reshape(shape)
            except ValueError as error:
                raise UsageError(f"A tensor cannot have the shape {shape}.") from error
    raise UsageError(f"A tensor needs dtype ({', '.join(_DTYPES)}), shape, and data as bytes.")


def _pack_tensor(array: NDArray[Any]) -> dict[str, object]:
    name = array.dtype.name
    return {"dtype": name, "shape": array.shape, "data": array.astype(_DTYPES[name], copy=False).tobytes()}


def _from_msgpack(body: bytes, max_items: int | None, max_list: int) -> Any:
    if max_items is None:
        return msgpack.unpackb(body)
    seen = 0

    def count(container: object) -> object:
        nonlocal seen
        seen += 1
        if seen > max_items:
            raise _too_many(max_items)
        return container

    def refuse(code: int, data: bytes) -> None:
        raise ValueError("extension types are not used")

    # msgpack allocates a list at its declared length, before reading any of it.
    longest = max(max_items, max_list)
    try:
        return msgpack.unpackb(
            body, list_hook=count, object_hook=count, ext_hook=refuse, max_array_len=longest, max_map_len=1024
        )
    except ValueError as error:
        if "max_array_len" in str(error):
            raise _too_many(longest) from None
        raise


def _crowded(body: bytes, limit: int) -> bool:
    """Whether JSON holds more strings, or more lists and objects, than `limit`, told without parsing it."""
    if _brackets(body) <= limit and body.count(b'"') <= 2 * limit:
        return False
    bare = body.replace(b"\\\\", b"").replace(b'\\"', b"")
    return bare.count(b'"') > 2 * limit or sum(map(_brackets, bare.split(b'"')[::2])) > limit


def _brackets(body: bytes) -> int:
    return body.count(b"[") + body.count(b"{")


def _too_many(limit: int) -> TooLargeError:
    return TooLargeError(f"The body holds more than {limit:,} items.")
