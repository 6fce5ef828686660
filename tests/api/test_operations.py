import json
import re
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families

from bayesgate.resources import get_resource_directory
from bayesgate.services import models
from bayesgate.settings import Settings
from tests.support.api import SPAM, assert_success, classify_text, parse_error, upload_and_train
from tests.support.processes import wait_until

DOCS_DIRECTORY = Path(__file__).parents[2] / "docs"
on_sqlite = pytest.mark.parametrize("database_url", [None], ids=["sqlite"])


def list_operations(client):
    for path, item in assert_success(client.get("/openapi.json"))["paths"].items():
        for method, operation in item.items():
            yield method.upper(), path, operation


@on_sqlite
def test_public_pages_need_no_key_and_no_external_assets(idle_client):
    del idle_client.headers["Authorization"]
    assert assert_success(idle_client.get("/healthz")) == {"status": "ok"}
    assert assert_success(idle_client.get("/readyz"))["status"] == "ok"
    page = idle_client.get("/docs").text
    assets = re.findall(r'(?:src|href)="(.*?)"', page)
    assert len(assets) == 3
    assert "//" not in page
    assert all(idle_client.get(f"/{asset}").is_success for asset in assets)
    assert parse_error(idle_client.get("/nothing")) == (404, "route_not_found")
    assert parse_error(idle_client.get("/classify")) == (405, "method_not_allowed")
    assert idle_client.put("/models/m").headers["allow"] == "DELETE, GET, PATCH"


@on_sqlite
def test_openapi_examples_succeed(client):
    file = (get_resource_directory("examples") / "comments.csv").read_bytes()
    assert_success(client.post("/models/comments/samples", content=file))
    for _ in range(2):
        assert_success(client.post("/models/comments/train?wait=true"))
    assert_success(client.patch("/models/comments", json={"auto_train": False}))
    example_count = 0
    for method, path, operation in list_operations(client):
        body = operation.get("requestBody", {}).get("content", {}).get("application/json", {})
        # The other examples name an id or a feed position that this model does not have.
        if "example" in body and not re.search("{id|webhook/skip|bulk-decisions", path):
            assert_success(
                client.request(method, path.format(name="comments"), json=body["example"])
            )
            example_count += 1
    assert example_count >= 7


@on_sqlite
def test_openapi_references_resolve_and_errors_are_documented(idle_client):
    document = idle_client.get("/openapi.json")
    referenced_schemas = set(re.findall(r'"#/components/schemas/(.*?)"', document.text))
    assert referenced_schemas <= set(document.json()["components"]["schemas"])
    for _, path, operation in list_operations(idle_client):
        if "security" in operation:
            assert "application/problem+json" in operation["responses"]["422"]["content"], path


@on_sqlite
def test_every_route_and_setting_is_documented(idle_client):
    pages = "".join(page.read_text() for page in DOCS_DIRECTORY.glob("*.md"))
    routes = [
        f"{method} {path}`"
        for method, path, operation in list_operations(idle_client)
        if "security" in operation
    ]
    assert [route for route in routes if route not in pages] == []
    names = [f"BAYESGATE_{name.upper()}`" for name in Settings.model_fields]
    assert [
        name for name in names if name not in (DOCS_DIRECTORY / "deployment.md").read_text()
    ] == []


def test_metrics_count_requests_actions_and_jobs(client):
    upload_and_train(client)
    classify_text(client)
    assert_success(
        client.post("/classify/batch", json={"model": "m", "items": [{"text": "a"}] * 3})
    )
    families = text_string_to_metric_families(client.get("/metrics").text)
    values = {
        (sample.name, *sorted(sample.labels.values())): sample.value
        for family in families
        for sample in family.samples
    }
    assert values["bayesgate_requests_total", "/classify", "200", "POST"] == 1
    assert values["bayesgate_request_seconds_count", "/models/{name}/train", "201", "POST"] == 1
    assert values["bayesgate_verdicts_total", "m", "none"] == 4
    assert values["bayesgate_jobs", "succeeded"] == 1


@on_sqlite
@pytest.mark.parametrize("overrides", [{"log_level": "info"}])
def test_request_log_contains_only_request_id_and_route_template(idle_client, capfd):
    idle_client.get(f"/models/private/samples?q={SPAM}", headers={"X-Request-ID": "abc-1"})
    generated_request_id = idle_client.post("/classify", json={"text": SPAM}).headers[
        "x-request-id"
    ]
    lines = []
    wait_until(lambda: lines.extend(capfd.readouterr().err.splitlines()) or len(lines) >= 2)
    logged_requests = [
        (entry["request_id"], entry["route"], entry["status"]) for entry in map(json.loads, lines)
    ]
    assert logged_requests == [
        ("abc-1", "/models/{name}/samples", 404),
        (generated_request_id, "/classify", 404),
    ]
    assert not re.search("private|pills|test-admin", "".join(lines))


@on_sqlite
def test_internal_error_response_omits_exception_text(idle_client, monkeypatch):
    def raise_error(*_):
        raise RuntimeError(SPAM)

    monkeypatch.setattr(models, "get_model_overview", raise_error)
    response = idle_client.get("/models/m")
    assert parse_error(response) == (500, "internal_error")
    assert SPAM not in response.text


@on_sqlite
def test_openapi_document_suits_client_generators(idle_client):
    schemas = assert_success(idle_client.get("/openapi.json"))["components"]["schemas"]
    assert len({schema["title"] for schema in schemas.values()}) == len(schemas)
    request_bodies = [
        operation.get("requestBody") for *_, operation in list_operations(idle_client)
    ]
    assert '"default":' not in json.dumps([request_bodies, schemas["PolicyPatch"]])
