"""Keys and TLS."""

import logging
import socket
from types import SimpleNamespace

import httpx
import pytest
import trustme

from tests.fake_engine import FakeEngine, expected
from tests.servers import serve_engine
from tutelage import TeacherClient
from tutelage_core.errors import UnauthorizedError, UsageError
from tutelage_services.http.gate import HEALTH_ROUTES
from tutelage_services.http.keys import Keys
from tutelage_services.listener import listen
from tutelage_services.server import Server
from tutelage_services.settings import ServerOptions


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    path = tmp_path_factory.mktemp("keys") / "keys.txt"
    path.write_bytes("# the team\r\nsearch = secret-1==\r\n\r\nads=secret-2\r\n".encode("utf-8-sig"))
    with serve_engine(FakeEngine(), api_key="secret-0", keys_file=path, access_log=True) as server:
        yield server.url


def test_every_route_but_health_needs_a_key(url):
    with httpx.Client(base_url=url, trust_env=False) as http:
        paths = http.get("/openapi.json", headers={"authorization": "bearer secret-2"}).json()["paths"]
        for path in [*paths, "/docs", "/openapi.json"]:
            method = next(iter(paths.get(path, ["get"])))
            for header in (b"", b"Bearer secret", b"Basic secret-0", b"Bearer \xe9"):
                reply = http.request(method, path, headers={"authorization": header})
                assert reply.status_code == (200 if path in HEALTH_ROUTES else 401), path
        assert reply.headers["www-authenticate"] == "Bearer"


def test_a_keys_name_is_its_caller_and_no_key_is_ever_written(url, caplog, monkeypatch):
    caplog.set_level(logging.DEBUG)
    monkeypatch.setenv("TUTELAGE_API_KEY", "secret-1==\n")
    for options in ({}, {}, {"api_key": "secret-0"}):
        with TeacherClient(url, **options) as client:
            client.logits(["a"])
    with TeacherClient(url, api_key="secret-9") as client, pytest.raises(UnauthorizedError) as caught:
        client.info()
    metrics = httpx.get(f"{url}/metrics", headers={"authorization": "Bearer secret-0"}, trust_env=False).text
    assert 'tutelage_rows_total{caller="search"} 2.0' in metrics
    assert "secret" not in metrics + caplog.text + str(caught.value) + repr(ServerOptions(api_key="secret"))


@pytest.mark.parametrize(
    ("content", "message"),
    [("secret", "line 1"), ("secret==", "line 1"), ("a=secret\nb=secret", "line 2"), ("#", "no key")],
)
def test_a_faulty_keys_file_is_refused_without_quoting_it(tmp_path, content, message):
    (tmp_path / "keys").write_text(content)
    with pytest.raises(UsageError, match=message) as caught:
        Keys(keys_file=tmp_path / "keys")
    assert "secret" not in str(caught.value).replace(str(tmp_path), "")


@pytest.mark.parametrize(
    ("host", "key", "warns"), [("0.0.0.0", None, True), ("0.0.0.0", "k", False), ("127.0.0.1", "", False)]
)
def test_listening_beyond_loopback_with_no_key_warns(caplog, host, key, warns):
    unopened = SimpleNamespace(getsockname=lambda: (host, 8000))
    Server(FakeEngine, ServerOptions(host=host, api_key=key), unopened)
    assert ("with no key" in caplog.text) == warns


def test_tls_with_a_private_authority(tmp_path):
    authority, ca, cert, key = trustme.CA(), tmp_path / "ca", tmp_path / "cert", tmp_path / "key"
    issued = authority.issue_cert("127.0.0.1")
    authority.cert_pem.write_to_path(ca)
    issued.cert_chain_pems[0].write_to_path(cert)
    issued.private_key_pem.write_to_path(key)
    with serve_engine(FakeEngine(), tls_cert=cert, tls_key=key) as server:
        assert server.url.startswith("https://")
        with TeacherClient(server.url, ca_file=ca) as client:
            assert (client.logits(["a"]) == expected(["a"])).all()
        with TeacherClient(server.url) as client, pytest.raises(UsageError, match="--ca-file"):
            client.info()
    options = ServerOptions(port=0, tls_cert=ca, tls_key=key)
    with listen(options) as listener, pytest.raises(UsageError, match="matching pair"):
        Server(FakeEngine, options, listener)


def test_a_port_in_use_is_named():
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(UsageError, match="--port"):
        listen(ServerOptions(port=taken.getsockname()[1]))
