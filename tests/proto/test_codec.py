import json
import struct

import msgpack
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from tutelage_core.errors import MalformedError, TooLargeError, UsageError
from tutelage_proto import codec
from tutelage_proto.messages import LogitsRequest

SHAPES = array_shapes(min_dims=2, max_dims=2, min_side=0)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**63), 2**63) | st.text() | st.binary(),
    lambda inner: (
        st.lists(inner, max_size=4)
        | st.dictionaries(st.sampled_from([*LogitsRequest.model_fields, "dtype", "shape", "data"]), inner)
    ),
    max_leaves=10,
)


@given(arrays(st.sampled_from(["<f4", ">f4", "<i4", "<i8"]), SHAPES), st.booleans())
def test_a_tensor_survives_msgpack_whatever_its_layout(array, transposed):
    array = array.T if transposed else array
    back = codec.tensor(codec.decode(codec.encode(array, codec.MSGPACK), codec.MSGPACK))
    np.testing.assert_array_equal(back, array)


def test_a_tensor_is_little_endian_bytes_on_the_wire():
    wire = msgpack.unpackb(codec.encode(np.array([[1.5, -2]], np.float32), codec.MSGPACK))
    assert wire == {"dtype": "float32", "shape": [1, 2], "data": struct.pack("<2f", 1.5, -2)}


@given(arrays(np.float32, SHAPES, elements=st.floats(width=32, allow_nan=False, allow_infinity=False)))
def test_json_keeps_every_bit_of_float32(array):
    assert json.loads(codec.encode({"logits": array}, codec.JSON)) == {"logits": array.tolist()}


@given(st.lists(st.text()), st.sampled_from([codec.JSON, codec.MSGPACK]))
def test_any_text_survives_and_its_brackets_are_not_containers(texts, media_type):
    texts = [*texts, '\\"[{' * 10]
    fields = codec.decode(codec.encode({"texts": texts}, media_type), media_type, max_items=len(texts) + 1)
    assert codec.validate(LogitsRequest, fields).texts == texts


@given(VALUES, st.binary(max_size=4), st.integers(0, 40), st.sampled_from([codec.JSON, codec.MSGPACK]))
def test_damaged_bodies_raise_only_usage_errors(value, noise, place, media_type):
    body = msgpack.packb(value) if media_type == codec.MSGPACK else json.dumps(value, default=list).encode()
    try:
        message = codec.validate(
            LogitsRequest, codec.decode(body[:place] + noise + body[place:], media_type, 99)
        )
    except UsageError as error:
        assert 400 <= error.status < 500
    else:
        assert (message.texts is None) != (message.input_ids is None)


@given(st.lists(st.integers(-2, 2**40) | st.booleans(), max_size=5), st.binary(max_size=16))
def test_a_tensor_is_refused_unless_its_shape_fits_its_bytes(shape, data):
    try:
        array = codec.tensor({"dtype": "int32", "shape": shape, "data": data})
    except UsageError as error:
        assert "tensor" in str(error)
    else:
        assert list(array.shape) == shape and array.tobytes() == data


@pytest.mark.parametrize(
    ("body", "media_type"),
    [
        (b"[" + b"[]," * 1000 + b"[]]", codec.JSON),
        (b'""[' * 1000, codec.JSON),
        (json.dumps(["a\\"] * 1000).encode(), codec.JSON),
        (msgpack.packb([[]] * 1000), codec.MSGPACK),
        (b"\xdd\xff\xff\xff\xff", codec.MSGPACK),
    ],
)
def test_floods_of_items_are_too_large(body, media_type):
    with pytest.raises(TooLargeError):
        codec.decode(body, media_type, max_items=100)


def test_json_may_start_with_a_byte_order_mark_but_must_be_utf8():
    assert codec.decode('{"texts": ["é"]}'.encode("utf-8-sig"), codec.JSON) == {"texts": ["é"]}
    with pytest.raises(MalformedError):
        codec.decode('{"texts": ["é"]}'.encode("latin-1"), codec.JSON)


def test_an_error_names_the_field_and_does_not_quote_the_text():
    with pytest.raises(UsageError, match=r"texts\.1") as caught:
        codec.validate(LogitsRequest, {"texts": ["secret", ["secret"]]})
    assert "secret" not in str(caught.value)
