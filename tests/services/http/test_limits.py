import asyncio

import httpx
import numpy as np
import pytest

from tests.fake_engine import FakeEngine, expected
from tests.servers import metric, serve_engine
from tutelage import AsyncTeacherClient
from tutelage_proto import codec
from tutelage_services.settings import Capacity


@pytest.fixture(scope="module")
def http():
    capacity = Capacity(max_row_ids=100, max_reply_values=20)
    with (
        serve_engine(FakeEngine(), capacity=capacity) as server,
        httpx.Client(base_url=server.url, trust_env=False) as client,
    ):
        yield client


def infer(http, name, datatype, shape, data, **more):
    tensor = {"name": name, "datatype": datatype, "shape": shape, "data": data}
    return http.post("/v2/models/m/infer", json={"inputs": [tensor], **more})


@pytest.mark.parametrize(("ids", "status"), [(100, 200), (101, 413), (40_000, 413)])
def test_ids_in_a_row_are_limited_in_every_form(http, ids, status):
    def packed(table):
        body = codec.encode({"input_ids": table}, codec.MSGPACK)
        return http.post("/v1/logits", content=body, headers={"content-type": codec.MSGPACK})

    replies = [
        http.post("/v1/logits", json={"input_ids": [[1] * ids]}),
        packed([[1] * ids]),
        packed(np.ones((1, ids), np.int32)),
        infer(http, "input_ids", "INT32", [1, ids], [1] * ids),
    ]
    assert [reply.status_code for reply in replies] == [status] * 4
    assert status == 200 or all("100" in reply.text for reply in replies)


def test_a_long_row_is_refused_before_it_is_parsed_and_a_text_that_quotes_one_is_not(http):
    row = '{"input_ids": [[' + "1, " * 200 + "not JSON]]}"
    tensor = '{"inputs": [{"shape": [1, 200], "data": [' + "1, " * 200 + "not JSON"
    assert http.post("/v1/logits", content=row).status_code == 413
    assert http.post("/v2/models/m/infer", content=tensor).status_code == 413
    assert http.post("/v1/logits", json={"texts": [row, tensor]}).status_code == 200


@pytest.mark.parametrize(("more", "status"), [(0, 200), (1, 413)])
def test_the_values_in_a_reply_are_limited_on_every_route(http, more, status):
    plain, wide = ["a"] * (10 + more), ["a"] * (4 + more)  # two logits, and three features
    replies = [
        http.post("/v1/logits", json={"texts": plain}),
        http.post("/v1/logits", json={"input_ids": [[1]] * len(plain)}),
        http.post("/v1/logits", json={"texts": wide, "features": True}),
        http.post("/v1/classify", json={"texts": plain, "top_k": 1}),
        infer(http, "text", "BYTES", [len(plain)], plain),
        infer(http, "text", "BYTES", [len(wide)], wide, outputs=[{"name": "features"}]),
    ]
    assert [reply.status_code for reply in replies] == [status] * 6


async def test_the_client_asks_for_no_more_than_a_reply_may_hold(http):
    url, texts = str(http.base_url).rstrip("/"), [f"row {index}" for index in range(50)]
    refused = metric(url, "tutelage_errors_total")
    async with AsyncTeacherClient(url, batch_size=4096) as client:
        calls = [client.label([text], features=True) for text in texts]
        *_, wide, plain = await asyncio.gather(
            *calls, client.label(texts, features=True), client.label(texts)
        )
    np.testing.assert_array_equal(plain.logits, expected(texts))
    assert wide.features.shape == (50, 3) and metric(url, "tutelage_errors_total") == refused


def test_open_inference_probes_say_their_verdict():
    def probes():
        routes = ("health/live", "health/ready", "models/m/ready", "models/m/versions/1/ready")
        replies = [httpx.get(f"{server.url}/v2/{route}", trust_env=False) for route in routes]
        return [(reply.status_code, reply.json()) for reply in replies]

    with serve_engine(FakeEngine()) as server:
        live, ready, model = {"live": True}, {"live": True, "ready": True}, {"name": "m", "ready": True}
        assert probes() == [(200, live), (200, ready), (200, model), (200, model)]
        server.service.draining = True
        down = {"ready": False, "error": "The server is shutting down."}
        assert probes() == [(200, live), (503, ready | down), (503, model | down), (503, model | down)]
