"""Each documented limit at its default under a memory limit, and CPU time by request size."""

import io
import zipfile
from contextlib import suppress
from itertools import count

import orjson
import pytest

from bayesgate.settings import MB
from tests.faults.cluster import on_sqlite
from tests.faults.helpers import (
    build_request_head,
    export_samples,
    get_cpu_seconds,
    limit_memory,
    open_socket,
    read_response,
)
from tests.support.api import SPAM, assert_success, classify_text, parse_error, upload_and_train
from tests.support.files import build_workbook, serialize_workbook

HEADROOM_BYTES = 300 * MB
BATCH_HEADROOM_BYTES = 500 * MB


def build_classify_request(**fields):
    return "/classify", orjson.dumps({"model": "m", **fields})


def build_batch_request(items):
    return "/classify/batch", orjson.dumps({"model": "m", "items": items})


def build_upload_request(*lines):
    return "/models/new/samples", "\n".join(lines)


def build_upload_with_labels(number):
    return build_upload_request("text,label", *(f"post {n},label{n}" for n in range(number)))


def build_upload_with_columns(number):
    names = ",".join(f"c{n}" for n in range(number))
    return build_upload_request(f"{names},label", f"{'1,' * number}a", f"{'2,' * number}b")


def build_padded_workbook(megabytes):
    file = io.BytesIO(
        serialize_workbook(build_workbook(Data=[["text", "label"], ["a post", "ok"]]))
    )
    with (
        zipfile.ZipFile(file, "a", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
        archive.open("xl/padding.xml", "w") as member,
    ):
        member.writelines(bytes(MB) for _ in range(megabytes))
    return "/models/new/samples", file.getvalue()


def build_repeated_body(prefix, fragment, suffix, size=31 * MB):
    return prefix + fragment * (size // len(fragment)) + suffix


ITEMS = b'{"model": "m", "items": ['
OVER_LIMIT_REQUESTS = {
    "post": lambda: build_classify_request(text="a" * 200_001),
    "tokens": lambda: build_classify_request(tokens=[""] * 200_001),
    "correction": lambda: ("/models/m/feedback", orjson.dumps({"text": "a" * MB, "label": "ham"})),
    "body": lambda: build_classify_request(text="a" * 2 * MB),
    "nesting": lambda: ("/classify", b"[" * MB),
    "batch body": lambda: build_batch_request([{"text": "a" * 100_000}] * 340),
    "batch items": lambda: build_batch_request([{"text": "a"}] * 10_001),
    "empty items": lambda: ("/classify/batch", build_repeated_body(ITEMS, b"{},", b"{}]}")),
    "numbers for items": lambda: ("/classify/batch", build_repeated_body(ITEMS, b"1,", b"1]}")),
    "batch tokens": lambda: (
        "/classify/batch",
        build_repeated_body(ITEMS + b'{"tokens": [', b'"ab",', b'"a"]}]}'),
    ),
    "batch features": lambda: (
        "/classify/batch",
        build_repeated_body(ITEMS + b'{"features": [', b"0.5,", b"1]}]}"),
    ),
    "post in a file": lambda: build_upload_request("text,label", f"{'a' * 200_001},ok"),
    "endless cell": lambda: build_upload_request("text,label", '"' + "a" * 100 * MB),
    "endless JSON": lambda: build_upload_request('[{"text": "' + "a" * 100 * MB),
    "endless row": lambda: build_upload_request("a," * 50 * MB),
    "labels": lambda: build_upload_with_labels(1001),
    "a label a row": lambda: build_upload_with_labels(500_000),
    "columns": lambda: build_upload_with_columns(10_001),
    "a million columns": lambda: build_upload_with_columns(1_000_000),
    "workbook": lambda: build_padded_workbook(513),
}
FULL_RUN_CASES = {
    *("endless JSON", "endless row", "a label a row", "a million columns"),
    *("numbers for items", "batch tokens", "batch features"),
}


@on_sqlite
def test_request_over_limit_is_rejected_with_bounded_memory(
    cluster, is_full_run, report_measurements
):
    first_client, cpu_seconds = cluster.first_client, {}
    upload_and_train(first_client)
    workers = cluster.list_http_workers()
    for case, build_request in OVER_LIMIT_REQUESTS.items():
        if is_full_run or case not in FULL_RUN_CASES:
            path, body = build_request()
            start_cpu_seconds = get_cpu_seconds(workers)
            with limit_memory(workers, BATCH_HEADROOM_BYTES if "batch" in path else HEADROOM_BYTES):
                response = first_client.post(path, content=body)
            cpu_seconds[case] = round(get_cpu_seconds(workers) - start_cpu_seconds, 1)
            assert parse_error(response)[0] in (413, 422), (case, response.text)
    report_measurements(**cpu_seconds)
    assert cluster.list_http_workers() == workers
    assert (
        len(export_samples(first_client, "m")) == 200
        and first_client.get("/models/new").status_code == 404
    )


@pytest.mark.parametrize("route", ["samples", "versions", "versions/1/evaluate"])
def test_oversized_or_unauthenticated_file_is_rejected_before_reading(cluster, route):
    server = cluster.servers[0]
    request_head = build_request_head(
        server, f"POST /models/m/{route}", f"Content-Length: {512 * MB + 1}"
    )
    for request, status in (
        (request_head, 413),
        (request_head.replace(server.key.encode(), b"wrong"), 401),
    ):
        with open_socket(server) as client_socket:
            client_socket.sendall(request)
            assert parse_error(read_response(client_socket))[0] == status


@on_sqlite
def test_chunked_body_is_rejected_at_the_limit(cluster, is_full_run):
    server = cluster.servers[0]
    limits = {"/classify": 2, "/classify/batch": 32} | (
        {"/models/m/samples": 512} if is_full_run else {}
    )
    for path, megabytes in limits.items():
        with (
            limit_memory(cluster.list_http_workers(), HEADROOM_BYTES),
            open_socket(server) as client_socket,
        ):
            client_socket.sendall(
                build_request_head(server, f"POST {path}", "Transfer-Encoding: chunked")
            )
            with suppress(ConnectionError):
                for _ in range(megabytes + 1):
                    client_socket.sendall(b"%x\r\n%b\r\n" % (MB, b" " * MB))
            assert parse_error(read_response(client_socket)) == (413, "body_too_large")


def test_invalid_last_row_rolls_back_earlier_chunks(cluster):
    upload_and_train(cluster.first_client)
    rows = b"".join(b'{"text": "row %d", "label": "ham"}\n' % n for n in range(31_000))
    response = cluster.first_client.post("/models/m/samples", content=rows + b'{"text": [}')
    assert parse_error(response)[0] == 422 and "31001" in response.text.replace(",", "")
    assert len(export_samples(cluster.second_client, "m")) == 200
    with cluster.begin_write() as connection:
        staged_count_query = "SELECT count(*) FROM stagings"
        assert connection.exec_driver_sql(staged_count_query).scalar() == 0


def create_request_builder(fragment, **fields):
    return lambda scale: build_classify_request(
        text=fragment * (20_000 // len(fragment)) * scale, **fields
    )


SCALABLE_REQUESTS = {
    "words": create_request_builder(f"{SPAM} unheard ", explain=True),
    "one word": create_request_builder("ab", explain=True),
    "Chinese": create_request_builder("快来加群领红包"),
    **{
        fragment: create_request_builder(fragment)
        for fragment in ("<a ", "<!--", "&#1", "a.", "a ", "www.", "e\u0301")
    },
    "batch": lambda scale: build_batch_request([{"text": SPAM}] * 1000 * scale),
    "rows": lambda scale: build_upload_request(
        "text,label", *(f"a {n},ok" for n in range(2000 * scale))
    ),
    "labels": lambda scale: build_upload_with_labels(100 * scale),
    "columns": lambda scale: build_upload_with_columns(1000 * scale),
}


@on_sqlite
def test_cpu_time_is_linear_in_request_size(cluster, is_full_run, report_measurements):
    """One large request against ten of a tenth the size. Quadratic work gives a ratio of 10."""
    first_client, workers, sequence, ratios = (
        cluster.first_client,
        cluster.list_http_workers(),
        count(),
        {},
    )
    upload_and_train(first_client)
    classify_text(first_client)

    def measure_cpu_seconds(request, repeat_count):
        path, body = request
        start_cpu_seconds = get_cpu_seconds(workers)
        for _ in range(repeat_count):
            assert_success(
                first_client.post(path.replace("new", f"new{next(sequence)}"), content=body)
            )
        return get_cpu_seconds(workers) - start_cpu_seconds

    for case, build_request in SCALABLE_REQUESTS.items():
        rounds = 10 if is_full_run else 1
        small, large = (
            measure_cpu_seconds(build_request(1), 10 * rounds),
            measure_cpu_seconds(build_request(10), rounds),
        )
        assert large < 4 * small + 0.5, case
        ratios[case] = round(large / max(small, 0.01), 1)
    report_measurements(**ratios)
