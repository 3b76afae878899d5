import json
from importlib.metadata import version
from pathlib import Path

import httpx
import pytest
import schemathesis
from hypothesis import HealthCheck, given, settings
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi import checks

from tests.fake_engine import FakeEngine
from tests.servers import serve_engine

DOCUMENT = json.loads((Path(__file__).parents[3] / "proto" / "openapi.json").read_text())
OPERATIONS = [(path, method) for path, methods in DOCUMENT["paths"].items() for method in methods]
CHECKS = [
    not_a_server_error,
    checks.status_code_conformance,
    checks.content_type_conformance,
    checks.response_schema_conformance,
]


@pytest.fixture(scope="module")
def url():
    with serve_engine(FakeEngine()) as server:
        yield server.url


@pytest.fixture(scope="module")
def schema():
    """Without the msgpack bodies, which schemathesis cannot write; the codec's own tests cover them."""
    document = json.loads(json.dumps(DOCUMENT))
    for path, method in OPERATIONS:
        document["paths"][path][method].get("requestBody", {}).get("content", {}).pop(
            "application/msgpack", 0
        )
    return schemathesis.openapi.from_dict(document)


def test_the_committed_document_is_the_served_one(url):
    pins = (Path(__file__).parents[3] / "constraints.txt").read_text().split()
    if any(f"{name}=={version(name)}" not in pins for name in ("fastapi", "pydantic")):
        pytest.skip("other versions of FastAPI and pydantic word the document in other ways")
    served = httpx.get(f"{url}/openapi.json", trust_env=False).json()
    assert served == DOCUMENT, "Run: python -m tutelage_services.http.app > proto/openapi.json"
    assert "/openapi.json" in httpx.get(f"{url}/docs", trust_env=False).text


@pytest.mark.parametrize("path", [path for path, method in OPERATIONS if method == "post"])
def test_the_documents_examples_work(url, schema, path):
    name = DOCUMENT["paths"][path]["post"]["requestBody"]["content"]["application/json"]["schema"]["$ref"]
    [example] = DOCUMENT["components"]["schemas"][name.rpartition("/")[2]]["examples"]
    case = schema[path]["POST"].Case(body=example, path_parameters={"name": "m", "version": "1"})
    assert case.call_and_validate(base_url=url, checks=CHECKS).status_code == 200


@pytest.mark.parametrize(("path", "method"), OPERATIONS)
def test_generated_requests_get_documented_replies(url, schema, path, method):
    operation = schema[path][method]
    cases = operation.as_strategy()
    if method == "post":
        cases |= operation.as_strategy(generation_mode=schemathesis.GenerationMode.NEGATIVE)

    @settings(max_examples=30 if method == "post" else 2, suppress_health_check=list(HealthCheck))
    @given(cases)
    def holds(case):
        case.call_and_validate(base_url=url, checks=CHECKS)

    holds()
