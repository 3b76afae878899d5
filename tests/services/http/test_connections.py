"""Callers that stall, against a real server whose patience is made short."""

import json
import socket
import ssl
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import httpx
import pytest
import trustme

from tests.fake_engine import FakeEngine
from tests.servers import serve_engine, until
from tutelage_core.tasks import Task
from tutelage_services.http import bodies, connections
from tutelage_services.settings import Capacity

PROBE = b"GET /health/live HTTP/1.1\r\n\r\n"


def head(length, route="/v1/logits"):
    return f"POST {route} HTTP/1.1\r\ncontent-length: {length}\r\n\r\n".encode()


def connect(server):
    return socket.create_connection(("127.0.0.1", httpx.URL(server.url).port), timeout=20)


def read_to_the_end(caller):
    with suppress(ConnectionError):
        while caller.recv(65536):
            pass


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(connections, "STALL_SECONDS", 0.5)


@pytest.fixture(params=["plain", "tls"])
def tls(request, tmp_path):
    """The server's options, and what wraps a caller's socket."""
    if request.param == "plain":
        return {}, lambda caller: caller
    authority, context = trustme.CA(), ssl.create_default_context()
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(tmp_path / "cert")
    authority.configure_trust(context)
    return {"tls_cert": tmp_path / "cert"}, lambda raw: context.wrap_socket(raw, server_hostname="127.0.0.1")


def test_a_caller_that_stops_at_any_point_is_disconnected(impatient, tls):
    starts = [b"", b"POST /v1/lo", head(100), head(100) + b'{"texts', PROBE + head(100)]
    with serve_engine(FakeEngine(), **tls[0]) as server, ExitStack() as stack:
        callers = [stack.enter_context(tls[1](connect(server))) for _ in starts]
        for caller, start in zip(callers, starts, strict=True):
            caller.sendall(start)
        for caller in [*callers, stack.enter_context(connect(server))]:
            read_to_the_end(caller)
        until(lambda: server.service.active == 0)


@pytest.mark.parametrize("start", [b"GET / HTTP/1.1\r\nx: ", head(10**6), head(10**9), PROBE])
def test_a_trickle_does_not_keep_a_connection(impatient, start):
    with serve_engine(FakeEngine()) as server, connect(server) as caller:
        caller.sendall(start)
        with pytest.raises(ConnectionError):
            until(lambda: not caller.send(b"\n" if start == PROBE else b"x"), 20)


def test_a_caller_that_reads_no_reply_is_disconnected(impatient, tls):
    engine = FakeEngine(Task("single_label", ("a" * 10_000, "b" * 10_000)), token_budget=4096)
    body = json.dumps({"texts": ["a"] * 1000}).encode()
    with serve_engine(engine, **tls[0]) as server, tls[1](connect(server)) as caller:
        caller.sendall(head(len(body), "/v1/classify") + body)
        assert caller.recv(12) == b"HTTP/1.1 200"
        until(lambda: not server.server_state.connections, 20)


def test_callers_that_wait_for_an_answer_or_rest_between_requests_stay(impatient):
    engine = FakeEngine()
    with serve_engine(engine) as server, ThreadPoolExecutor() as pool, connect(server) as resting:
        resting.sendall(PROBE)
        with engine.held():
            call = pool.submit(httpx.post, f"{server.url}/v1/logits", json={"texts": ["a"]}, trust_env=False)
            until(lambda: server.service.active == 1)
            with connect(server) as silent:
                read_to_the_end(silent)
        assert call.result().status_code == 200
        resting.recv(65536)
        resting.sendall(PROBE)
        assert resting.recv(12) == b"HTTP/1.1 200"


def test_a_full_server_closes_silent_connections_to_answer_a_probe(monkeypatch, tls):
    monkeypatch.setattr(connections, "_MOST_CONNECTIONS", 20)
    with serve_engine(FakeEngine(), **tls[0]) as server, ExitStack() as stack:
        oldest, *_ = [stack.enter_context(connect(server)) for _ in range(40)]
        with tls[1](connect(server)) as probe:
            probe.sendall(PROBE)
            assert probe.recv(12) == b"HTTP/1.1 200"
        read_to_the_end(oldest)


def test_half_sent_uploads_give_way_to_one_that_moves():
    limit = 200_000
    with serve_engine(FakeEngine(), capacity=Capacity(max_body_bytes=limit)) as server, ExitStack() as stack:
        callers = [stack.enter_context(connect(server)) for _ in range(bodies._FULL_BODIES)]
        for caller in callers:
            caller.sendall(head(limit) + b" " * (limit - 1))
        until(lambda: server.service.active == len(callers))
        url, large = f"{server.url}/v1/logits", {"texts": ["word " * 30_000]}
        until(lambda: httpx.post(url, json=large, trust_env=False).is_success, 20)
        assert callers[0].recv(12) == b"HTTP/1.1 429"
