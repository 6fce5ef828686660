"""The Python client against a real server, and against a stub that returns injected failures."""

import inspect
import io
import json
import re
import subprocess
import sys
import threading
from contextlib import closing, suppress
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pytest

from bayesgate import Client, errors
from bayesgate.client import responses, transport
from tests.support.api import HAM, SPAM, make_posts
from tests.support.processes import Launcher

REQUIRED_ARGUMENTS = {
    "file": lambda: io.BytesIO(b"x"),
    "samples": lambda: b"x",
    "items": lambda: ["x"],
    "rules": list,
}


@pytest.fixture(scope="module")
def running_server(tmp_path_factory):
    with closing(Launcher(tmp_path_factory.mktemp("client"), None)) as launcher:
        yield launcher.serve()


@pytest.fixture
def api_client(running_server):
    with Client(running_server.url, running_server.key, trust_env=False) as client:
        yield client


class StubHandler(BaseHTTPRequestHandler):
    """Sends the server's queued failures, then a body that satisfies every client method."""

    def handle_request(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.requests.append((self.command, self.path, self.headers, body))
        status = 200
        document = {"items": [], "results": [], "next": None, "live_version": 1}
        headers = {}
        if self.server.failures:
            code, retry_after = self.server.failures.pop(0)
            status = 503
            document = {"code": code, "cause": "Unavailable.", "remedies": []}
            headers = {"Content-Type": "application/problem+json", "Retry-After": retry_after}
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(json.dumps(document).encode())

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = handle_request

    def log_message(self, *_arguments):
        pass


@pytest.fixture
def stub(monkeypatch):
    with HTTPServer(("127.0.0.1", 0), StubHandler) as server:
        server.requests = []
        server.failures = []
        server.delays = []
        monkeypatch.setattr(transport.time, "sleep", server.delays.append)
        thread = threading.Thread(target=server.serve_forever, args=(0.01,))
        thread.start()
        with Client(f"http://127.0.0.1:{server.server_port}", "key", trust_env=False) as client:
            server.client = client
            yield server
        server.shutdown()
        thread.join()


def test_upload_train_classify_and_review(api_client):
    assert api_client.upload_samples("m", make_posts()).added == 200
    assert api_client.train_model("m", starters=[]).live
    prediction = api_client.classify("m", text=SPAM)
    assert (prediction.label, prediction.action, prediction.score) == ("spam", None, None)
    with pytest.raises(AttributeError, match="lable"):
        _ = prediction.lable
    predictions = api_client.classify_batch("m", [SPAM, {"text": HAM}] * 3, batch_size=4)
    assert [result.label for result in predictions] == ["spam", "ham"] * 3

    policy = {"flag": ["spam"], "review_at": 0, "block_at": "never"}
    api_client.update_model("m", policy=policy, review_queue=True, auto_train=False)
    assert api_client.classify("m", HAM, id="a/../b").action == "review"
    assert [item.id for item in api_client.list_review_items("m", kind="post")] == ["a/../b"]
    api_client.send_feedback("m", "ham", id="a/../b")
    assert api_client.get_sample("m", "a/../b").corrected
    decisions, cursor = api_client.read_decisions("m")
    assert [(decision.id, decision.action) for decision in decisions] == [("a/../b", "allow")]
    assert api_client.read_decisions("m", cursor) == ([], cursor)


def test_lists_are_paginated_and_numpy_values_are_serialized(api_client):
    rows = np.arange(500.0).reshape(2, 250).T  # The rows are strided.
    labels = np.arange(250) // 125
    samples = ({"features": row, "label": label} for row, label in zip(rows, labels, strict=True))
    api_client.upload_samples("table", samples)
    assert [sample.features for sample in api_client.list_samples("table")] == rows.tolist()
    api_client.train_model("table")
    assert api_client.classify("table", features=np.array([240, np.nan])).label == "1"


def test_errors_have_the_problem_code_and_type(api_client, running_server, tmp_path):
    with pytest.raises(errors.NotFoundError) as error_info:
        api_client.classify("absent", "text")
    assert error_info.value.code == "model_not_found"
    api_client.create_model("empty")
    (export_path := tmp_path / "export").write_text("previous")
    with pytest.raises(errors.ConflictError, match="no live version"):
        api_client.export_version("empty", export_path)
    with pytest.raises(errors.NotFoundError):
        api_client.export_version("empty", export_path, version=7)
    assert export_path.read_text() == "previous"
    with pytest.raises(ValueError, match="`author` is None"):
        api_client.delete_samples("empty", label="ok", author=None)
    with (
        Client(running_server.url, "x" * 20, trust_env=False) as unauthenticated_client,
        pytest.raises(errors.UnauthenticatedError),
    ):
        unauthenticated_client.get_model("empty")


def test_upload_is_retried_after_the_requested_delay_with_the_same_idempotency_key(stub):
    stub.failures += [("database_unavailable", "5"), ("server_busy", "2")]
    stub.client.upload_samples("m", b"text,label\na,b\n")
    assert stub.delays == [5, 2]
    attempts = [(headers["Idempotency-Key"], body) for _, _, headers, body in stub.requests]
    assert attempts == [(attempts[0][0], b"text,label\na,b\n")] * 3
    assert attempts[0][0]


@pytest.mark.parametrize(
    ("method_name", "failure", "expected_request_count"),
    [
        ("get_model", ("database_unavailable", "1"), 4),
        ("get_model", ("database_unavailable", "3600"), 1),
        ("roll_back_version", ("database_unavailable", "1"), 1),
        ("roll_back_version", ("server_busy", "1"), 4),
    ],
)
def test_retries_are_bounded_and_only_repeat_safe_requests(
    stub, method_name, failure, expected_request_count
):
    stub.failures += [failure] * 10
    with pytest.raises(errors.UnavailableError) as error_info:
        getattr(stub.client, method_name)("m")
    assert (error_info.value.code, len(stub.requests)) == (failure[0], expected_request_count)


def test_client_has_a_method_for_every_operation(stub, api_client):
    for name, method in inspect.getmembers(stub.client, inspect.ismethod):
        if name.startswith("_") or name in ("close", "request_json"):
            continue
        arguments = {
            parameter.name: REQUIRED_ARGUMENTS.get(parameter.name, lambda: "1")()
            for parameter in inspect.signature(method).parameters.values()
            if parameter.default is parameter.empty and parameter.kind != parameter.VAR_KEYWORD
        }
        result = method(**arguments)
        with suppress(TypeError):
            list(result)  # A list method sends its request on iteration.
    requested_routes = {(method, path.partition("?")[0]) for method, path, _, _ in stub.requests}
    operations = {
        (method.upper(), re.sub(r"{.*?}", "1", path))
        for path, methods in api_client.request_json("GET", "/openapi.json")["paths"].items()
        for method, operation in methods.items()
        if "security" in operation and path != "/metrics"
    }
    assert requested_routes == operations


@pytest.mark.parametrize(
    ("response_type", "schema_name"),
    [
        (responses.ApiKey, "KeyReply"),
        (responses.Decision, "DecisionReply"),
        (responses.DeletionResult, "Deletion"),
        (responses.Evaluation, "EvaluationReply"),
        (responses.Job, "JobReply"),
        (responses.Model, "ModelReply"),
        (responses.NewApiKey, "NewKeyReply"),
        (responses.Prediction, "Answer"),
        (responses.PromotionEvent, "EventReply"),
        (responses.PurgeResult, "Purge"),
        (responses.ReviewItem, "ReviewReply"),
        (responses.Sample, "SampleReply"),
        (responses.SettingChange, "SettingChangeReply"),
        (responses.ShadowReport, "Trial"),
        (responses.Starter, "StarterInfo"),
        (responses.Statistics, "Stats"),
        (responses.Upload, "PastUpload"),
        (responses.UploadReceipt, "Receipt"),
        (responses.Version, "VersionReply"),
        (responses.VersionReport, "VersionReport"),
        (responses.Webhook, "Webhook"),
    ],
)
def test_response_types_declare_the_documented_fields(api_client, response_type, schema_name):
    schemas = api_client.request_json("GET", "/openapi.json")["components"]["schemas"]
    declared_fields = {
        name for cls in response_type.__mro__ for name in inspect.get_annotations(cls)
    }
    assert declared_fields == schemas[schema_name]["properties"].keys()


def test_using_the_client_does_not_import_numba():
    script = (
        "import sys; from bayesgate import Client; Client('http://127.0.0.1', 'key').close(); "
        "print(sorted({'httpx2', 'numba', 'numpy', 'fastapi'} & sys.modules.keys()))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "['httpx2']\n"
