"""The Open Inference Protocol, through Triton's own client."""

import gzip
import json

import httpx
import numpy as np
import pytest
from tritonclient.http import InferenceServerClient, InferInput, InferRequestedOutput
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

from tests.fake_engine import FakeEngine, expected, logits_of
from tests.servers import serve_engine

TEXTS = ["a fine film", "", "très 好 😀"]


@pytest.fixture(scope="module")
def url():
    with serve_engine(FakeEngine()) as server:
        yield server.url


@pytest.fixture
def triton(url):
    with InferenceServerClient(url.removeprefix("http://")) as client:
        yield client


def tensor(name, values, binary=True, dtype=object):
    array = np.array(values, dtype)
    given = InferInput(name, list(array.shape), np_to_triton_dtype(array.dtype))
    return given.set_data_from_numpy(array, binary_data=binary)


def test_health_and_metadata(triton):
    assert triton.is_server_live() and triton.is_server_ready()
    assert triton.is_model_ready("sentiment") and triton.is_model_ready("sentiment", "1")
    assert triton.get_server_metadata()["extensions"] == ["binary_tensor_data"]
    metadata = triton.get_model_metadata("sentiment", "1")
    assert metadata["inputs"] == [{"name": "text", "datatype": "BYTES", "shape": [-1]}]
    assert metadata["outputs"][0] == {"name": "logits", "datatype": "FP32", "shape": [-1, 2]}


@pytest.mark.parametrize("binary_in", [True, False])
@pytest.mark.parametrize("binary_out", [True, False])
def test_every_output_in_json_and_binary(triton, binary_in, binary_out):
    names = [output["name"] for output in triton.get_model_metadata("m")["outputs"]]
    outputs = [InferRequestedOutput(name, binary_data=binary_out) for name in names]
    result = triton.infer("m", [tensor("text", TEXTS, binary_in)], outputs=outputs, request_id="r1")
    logits = expected(TEXTS)
    np.testing.assert_array_equal(result.as_numpy("logits"), logits)
    np.testing.assert_allclose(
        result.as_numpy("scores"), np.exp(logits) / np.exp(logits).sum(1)[:, None], 1e-5
    )
    assert result.as_numpy("label").astype(str).tolist() == [
        ("negative", "positive")[i] for i in logits.argmax(1)
    ]
    assert result.as_numpy("token_counts").tolist() == result.as_numpy("features")[:, 0].tolist() == [3, 1, 3]
    assert not result.as_numpy("truncated").any()
    assert result.get_response()["id"] == "r1"
    assert ("data" in result.get_output("logits")) != binary_out


@pytest.mark.parametrize("compression", [None, "gzip", "deflate"])
def test_pairs_as_columns_with_default_outputs(triton, compression):
    inputs = [tensor("text", [["a"], ["b"]]), tensor("text_pair", [["c"], ["d"]], binary=False)]
    result = triton.infer("m", inputs, model_version="1", request_compression_algorithm=compression)
    np.testing.assert_array_equal(result.as_numpy("logits"), expected(["a | c", "b | d"]))


@pytest.mark.parametrize(("binary", "dtype"), [(True, np.int64), (True, np.int32), (False, np.int64)])
def test_token_ids_with_an_attention_mask(triton, binary, dtype):
    ids = tensor("input_ids", [[5, 6, 7], [0, 8, 9]], binary, dtype)
    mask = tensor("attention_mask", [[1, 1, 1], [0, 1, 1]], binary, dtype)
    assert triton.infer("m", [ids, mask]).as_numpy("logits").tolist() == [
        logits_of([5, 6, 7]),
        logits_of([8, 9]),
    ]


def test_tritons_client_reads_our_errors(triton):
    with pytest.raises(InferenceServerException, match="The inputs are text"):
        triton.infer("m", [tensor("words", TEXTS)])
    with pytest.raises(InferenceServerException, match="outputs are logits"):
        triton.infer("m", [tensor("text", TEXTS)], outputs=[InferRequestedOutput("nothing")])


@pytest.mark.parametrize(
    ("fields", "data", "status"),
    [
        ({"shape": [2], "parameters": {"binary_data_size": 5}}, b"\x01\0\0\0a", 400),
        ({"parameters": {"binary_data_size": 5}}, b"\xff\xff\xff\xffa", 400),
        ({"parameters": {"binary_data_size": 5}}, b"\x01\0\0\0\xff", 400),
        ({"parameters": {"binary_data_size": 10**12}}, b"", 400),
        ({"data": ["a"]}, b"left over", 400),
        ({"shape": [10**9]}, b"", 413),
        ({"data": ["a", "b"]}, b"", 422),
        ({"data": [1]}, b"", 422),
        ({"name": "input_ids", "datatype": "INT64", "shape": [2, 2], "data": [[1, 2, 3], [4]]}, b"", 422),
    ],
)
def test_damaged_tensors_get_a_4xx(url, fields, data, status):
    header = json.dumps({"inputs": [{"name": "text", "datatype": "BYTES", "shape": [1]} | fields]}).encode()
    headers = {"inference-header-content-length": str(len(header))}
    reply = httpx.post(f"{url}/v2/models/m/infer", content=header + data, headers=headers, trust_env=False)
    assert reply.status_code == status and isinstance(reply.json()["error"], str)


def test_the_body_limit_holds_after_decompression(url):
    body, headers = gzip.compress(bytes(17 * 2**20), 1), {"content-encoding": "gzip"}
    assert (
        httpx.post(f"{url}/v2/models/m/infer", content=body, headers=headers, trust_env=False).status_code
        == 413
    )
