"""For any request from one client, others get a response within 1 s and memory stays bounded."""

import csv
import io
import socket
import time
import zipfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import orjson
import pytest

from bayesgate.settings import MB
from tests.faults.cluster import on_sqlite
from tests.faults.helpers import assert_isolation, build_request_head, open_socket, read_response
from tests.support.api import (
    HAM,
    SPAM,
    assert_success,
    create_key_headers,
    parse_error,
    send_feedback,
    train_model,
    upload_and_train,
    upload_samples,
)
from tests.support.files import build_workbook, serialize_workbook
from tests.support.processes import wait_until

pytestmark = on_sqlite

COMBINING_MARKS = "a" + "\u0301" * 40_000 + "\u0316" * 40_000
QUEUE_ALL = {"policy": {"flag": ["spam"], "review_at": 0, "block_at": 1}, "review_queue": True}


@pytest.fixture
def monitored_cluster(cluster, report_measurements):
    """Run the test beside a latency probe. The model `m` queues every post."""
    for model_name in ("probe", "m"):
        upload_and_train(cluster.first_client, model_name, algorithm="multinomial")
    assert_success(cluster.first_client.patch("/models/m", json=QUEUE_ALL | {"auto_train": False}))
    with assert_isolation(cluster) as measurements:
        yield cluster
    report_measurements(**measurements)


def post_concurrently(cluster, path, body, count=4):
    """Send `count` requests to one process. Raw sockets keep the test's CPU use low."""

    def send_request(client_socket):
        client_socket.sendall(
            build_request_head(cluster.servers[0], f"POST {path}", f"Content-Length: {len(body)}")
        )
        with suppress(ConnectionError):
            client_socket.sendall(body)
        return read_response(client_socket)

    with ExitStack() as stack, ThreadPoolExecutor(count) as pool:
        client_sockets = [stack.enter_context(cluster.open_socket()) for _ in range(count)]
        return list(pool.map(send_request, client_sockets))


def send_until_blocked(client_socket, fragment, seconds):
    """Send until the server stops reading or `seconds` elapse; return the byte count."""
    client_socket.settimeout(0.5)
    sent_bytes, deadline = 0, time.monotonic() + seconds
    with suppress(OSError):
        while time.monotonic() < deadline and sent_bytes < 1024 * MB:
            client_socket.sendall(fragment)
            sent_bytes += len(fragment)
    client_socket.settimeout(60)
    return sent_bytes


def test_long_sequence_of_combining_marks(monitored_cluster):
    first_client = monitored_cluster.first_client
    send_feedback(first_client, "a post that a moderator has seen", "ham")
    assert_success(first_client.post("/classify", json={"model": "m", "text": COMBINING_MARKS}))
    send_feedback(first_client, COMBINING_MARKS, "ham")
    assert (
        assert_success(
            first_client.post("/classify", json={"model": "m", "text": COMBINING_MARKS})
        )["basis"]
        == "correction"
    )
    assert_success(first_client.get("/models/m/samples", params={"q": "a\u0301"}))


@pytest.mark.parametrize(
    "trailer_parts",
    [(b"1\r\na\r\n0\r\n", b"X: a\r\n"), (b"0\r\nX: ", b"a"), (b"1;", b"a")],
    ids=["trailers", "one trailer", "chunk extension"],
)
def test_unbounded_unauthenticated_trailer_is_rejected(monitored_cluster, trailer_parts):
    prefix, fragment = trailer_parts
    with open_socket(monitored_cluster.servers[0]) as client_socket:
        client_socket.sendall(
            b"POST /console/sign-in HTTP/1.1\r\nHost: test\r\nSec-Fetch-Site: same-origin\r\n"
        )
        client_socket.sendall(b"Transfer-Encoding: chunked\r\n\r\n" + prefix)
        assert send_until_blocked(client_socket, fragment * 20_000, seconds=20) < 50 * MB
        assert parse_error(read_response(client_socket)) == (431, "headers_too_large")


def test_trailer_is_not_treated_as_header(monitored_cluster):
    server, body = monitored_cluster.servers[0], b'{"model": "m", "text": "a"}'
    with open_socket(server) as client_socket:
        client_socket.sendall(
            b"POST /classify HTTP/1.1\r\nHost: test\r\nTransfer-Encoding: chunked\r\n\r\n"
            b"%x\r\n%b\r\n0\r\n"
            b"Authorization: Bearer %b\r\n\r\n" % (len(body), body, server.key.encode())
        )
        assert parse_error(read_response(client_socket)) == (401, "missing_key")


@pytest.mark.parametrize(
    ("prefix", "fragment"),
    [
        (b"", b"POST /classify HTTP/1.1\r\nHost: test\r\n\r\n"),
        (
            b"POST /classify HTTP/1.1\r\nHost: test\r\nTransfer-Encoding: chunked\r\n\r\n",
            b"1\r\na\r\n",
        ),
    ],
    ids=["pipelined", "tiny chunks"],
)
def test_unauthenticated_flood_gets_backpressure(monitored_cluster, is_full_run, prefix, fragment):
    def send_requests(_):
        with open_socket(monitored_cluster.servers[0]) as client_socket:
            client_socket.sendall(prefix)
            send_until_blocked(client_socket, fragment * 10_000, seconds=10 if is_full_run else 1)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(send_requests, range(8)))


def test_pipelined_responses_are_ordered_after_half_close(monitored_cluster):
    server, texts = monitored_cluster.servers[0], [SPAM, HAM, HAM * 500] * 60
    bodies = [orjson.dumps({"model": "probe", "text": text}) for text in texts]
    for count in (1, len(bodies)):
        with open_socket(server) as client_socket, client_socket.makefile("rb") as responses:
            for body in bodies[:count]:
                client_socket.sendall(
                    build_request_head(server, "POST /classify", f"Content-Length: {len(body)}")
                    + body
                )
            client_socket.shutdown(socket.SHUT_WR)
            labels = [part[:3] for part in responses.read().split(b'"label":"')[1:]]
        assert labels == [b"spa" if text == SPAM else b"ham" for text in texts[:count]]


def test_export_completes_for_http_1_0_client_after_half_close(monitored_cluster):
    server, path = monitored_cluster.servers[0], "/models/m/samples?format=csv"
    with open_socket(server) as client_socket, client_socket.makefile("rb") as response:
        client_socket.sendall(
            build_request_head(server, f"GET {path}").replace(b"HTTP/1.1", b"HTTP/1.0")
        )
        client_socket.shutdown(socket.SHUT_WR)
        assert (
            response.read().partition(b"\r\n\r\n")[2]
            == monitored_cluster.first_client.get(path).content
        )


def build_body_with_unknown_keys(count):
    return b'{"model":"m","items":[{%b"text":"a"}]}' % b"".join(
        b'"%x":0,' % n for n in range(count)
    )


def build_body_with_values(fragment, count, field=b"features"):
    return b'{"model":"m","items":[{"%b":[%b%b]}]}' % (field, (fragment + b",") * count, fragment)


EXPENSIVE_BATCHES = {
    "31 MB of unknown keys": (lambda: build_body_with_unknown_keys(2_900_000), 1, 413),
    "unknown keys within the limit": (lambda: build_body_with_unknown_keys(990_000), 2, 422),
    "31 MB of tiny values": (lambda: build_body_with_values(b'"ab"', 6_400_000, b"tokens"), 4, 413),
    "tiny values within the limit": (
        lambda: build_body_with_values(b'"%b"' % (b"a" * 12), 1_990_000),
        4,
        422,
    ),
    "wrong values within the limit": (
        lambda: build_body_with_values(b"{}", 990_000, b"tokens"),
        4,
        422,
    ),
}


@pytest.mark.parametrize("case", EXPENSIVE_BATCHES)
def test_concurrent_expensive_batches(monitored_cluster, case):
    build_request, count, status = EXPENSIVE_BATCHES[case]
    for response in post_concurrently(monitored_cluster, "/classify/batch", build_request(), count):
        assert parse_error(response)[0] in {status, 413}


def test_maximum_size_batches_are_queued_and_served(monitored_cluster, is_full_run):
    items = [{"text": f'{n} 😀 "{{[,:\\ ' + "cheap pills, " * 240} for n in range(10_000)]
    body = orjson.dumps({"model": "probe", "items": items})
    assert len(body) > 30 * MB
    for response in post_concurrently(
        monitored_cluster, "/classify/batch", body, 6 if is_full_run else 2
    ):
        assert len(assert_success(response)["results"]) == len(items)


@pytest.mark.parametrize(
    ("path", "prefix"),
    [("/models/m/feedback", b'{"label":"ham","features":['), ("/keys", b'{"models":[')],
)
def test_body_with_many_validation_errors(monitored_cluster, path, prefix):
    for response in post_concurrently(monitored_cluster, path, prefix + b"[]," * 690_000 + b"[]]}"):
        assert parse_error(response) == (422, "invalid_request")


def test_response_size_limit_with_many_labels(monitored_cluster):
    first_client = monitored_cluster.first_client
    upload_samples(
        first_client,
        "wide",
        [{"text": f"w{n // 2}", "label": f"label{n // 2}"} for n in range(2000)],
    )
    train_model(first_client, "wide", algorithm="multinomial", evaluation={"folds": 2})
    for explain in (False, True):
        batch = {"model": "wide", "explain": explain, "items": [{"text": "w1"}] * 10_000}
        response = first_client.post("/classify/batch", json=batch)
        assert parse_error(response) == (413, "reply_too_large")
        max_item_count = int(response.text.partition("at most ")[2].split()[0].replace(",", ""))
        body = orjson.dumps(batch | {"items": batch["items"][:max_item_count]})
        [response] = post_concurrently(monitored_cluster, "/classify/batch", body, 1)
        assert response.is_success and response.content.count(b'"basis"') == max_item_count


def test_explain_with_many_long_posts(monitored_cluster):
    items = [{"text": "win buy " * 24_000}] * 160
    body = orjson.dumps({"model": "probe", "explain": True, "items": items})
    [response] = post_concurrently(monitored_cluster, "/classify/batch", body, 1)
    assert response.is_success or parse_error(response) == (413, "reply_too_large")


def test_one_key_cannot_reserve_all_request_memory(monitored_cluster):
    """One key's bodies never complete; another key's large batch must not wait for them."""
    prefix = build_request_head(
        monitored_cluster.servers[0], "POST /classify/batch", f"Content-Length: {32 * MB}"
    )
    batch = {"model": "probe", "items": [{"text": SPAM * 50}] * 2000}
    with ExitStack() as stack, ThreadPoolExecutor(20) as pool:
        client_sockets = [stack.enter_context(monitored_cluster.open_socket()) for _ in range(20)]

        def send_partial_body(client_socket):
            client_socket.settimeout(1)
            with suppress(TimeoutError):
                client_socket.sendall(prefix)
                for _ in range(31):
                    client_socket.sendall(bytes(MB))

        list(pool.map(send_partial_body, client_sockets))
        other = create_key_headers(monitored_cluster.first_client, "classify")
        assert_success(
            monitored_cluster.first_client.post(
                "/classify/batch", json=batch, headers=other, timeout=15
            )
        )


def test_unread_large_responses_are_bounded(monitored_cluster):
    long_samples = [{"text": f"{n} {'你好' * 90_000}", "label": "ham"} for n in range(40)]
    upload_samples(monitored_cluster.first_client, "long", long_samples)
    statuses = set()
    with ExitStack() as stack:
        for _ in range(30):
            client_socket = stack.enter_context(monitored_cluster.open_socket())
            client_socket.sendall(
                build_request_head(monitored_cluster.servers[0], "GET /models/long/samples")
            )
            statuses.add(client_socket.recv(12)[-3:])
        assert statuses == {b"200", b"503"}
        assert_success(
            monitored_cluster.first_client.get(
                "/models/long/samples",
                headers=create_key_headers(monitored_cluster.first_client, "moderate"),
            )
        )
    wait_until(lambda: monitored_cluster.first_client.get("/models/long/samples").is_success)


def test_workbook_with_millions_of_empty_cells(monitored_cluster):
    plain, crafted = (
        serialize_workbook(build_workbook(Data=[["text", "label"], ["a post", "ok"]])),
        io.BytesIO(),
    )
    row = b'<row r="3">%b</row></sheetData>' % (b"<c/>" * 8_000_000)
    with (
        zipfile.ZipFile(io.BytesIO(plain)) as source,
        zipfile.ZipFile(crafted, "w", zipfile.ZIP_DEFLATED) as target,
    ):
        for model_name in source.namelist():
            target.writestr(model_name, source.read(model_name).replace(b"</sheetData>", row))
    response = monitored_cluster.first_client.post(
        "/models/new/samples", content=crafted.getvalue()
    )
    assert parse_error(response)[0] in (413, 422)


def test_oversized_category_is_rejected(monitored_cluster):
    first_client = monitored_cluster.first_client
    rows = [{"features": {"colour": kind}, "label": kind} for kind in ("spam", "ham")] * 20
    upload_samples(first_client, "table", [row | {"id": n} for n, row in enumerate(rows)])
    train_model(first_client, "table")
    assert_success(first_client.patch("/models/table", json=QUEUE_ALL))
    batch = {"model": "table", "items": [{"features": {"colour": "a" * 30 * MB}}]}
    [response] = post_concurrently(monitored_cluster, "/classify/batch", orjson.dumps(batch), 1)
    assert parse_error(response)[0] == 413


def test_exported_text_is_not_a_formula_for_any_delimiter(monitored_cluster):
    texts = ["hi;=1+1;", "hi\n=1+1", "hi\t=1+1"]
    upload_samples(
        monitored_cluster.first_client, "sums", [{"text": text, "label": "ham"} for text in texts]
    )
    export = monitored_cluster.first_client.get("/models/sums/samples?format=csv")
    for delimiter in ",;\t":
        rows = csv.reader(io.StringIO(export.text, newline=""), delimiter=delimiter)
        assert not [cell for row in rows for cell in row if cell.startswith("=")], delimiter


def test_id_with_line_break_is_addressable_or_rejected(monitored_cluster):
    sample = {"id": "x\ny", "text": "a post", "label": "ham"}
    for path, body in (("samples", [sample]), ("feedback", sample)):
        store_response = monitored_cluster.first_client.post(f"/models/m/{path}", json=body)
        assert store_response.status_code == 422 or assert_success(
            monitored_cluster.first_client.get("/models/m/samples/x%0Ay")
        )


def test_scoped_key_has_no_access_to_recreated_model(monitored_cluster):
    first_client, post = monitored_cluster.first_client, {"model": "m", "text": SPAM}
    single_model_key, two_model_key = (
        create_key_headers(first_client, "classify", scope) for scope in (["m"], ["m", "probe"])
    )
    assert_success(first_client.post("/classify", json=post, headers=single_model_key))
    assert_success(first_client.delete("/models/m"))
    upload_and_train(first_client, "m", algorithm="multinomial")
    assert parse_error(first_client.post("/classify", json=post, headers=single_model_key)) == (
        401,
        "invalid_key",
    )
    assert parse_error(first_client.post("/classify", json=post, headers=two_model_key)) == (
        404,
        "model_not_found",
    )
    assert_success(
        first_client.post("/classify", json=post | {"model": "probe"}, headers=two_model_key)
    )
