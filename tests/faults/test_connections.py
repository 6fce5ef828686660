"""Slow clients, disconnected clients and malformed HTTP."""

import socket
import struct
import time
from contextlib import ExitStack, closing, suppress
from http.client import HTTPConnection
from pathlib import Path

import pytest

from bayesgate.settings import MB
from tests.faults.cluster import list_child_processes, on_sqlite
from tests.faults.helpers import (
    build_request_head,
    export_samples,
    has_no_active_job,
    open_socket,
    read_response,
)
from tests.support.api import (
    SPAM,
    assert_success,
    classify_text,
    parse_error,
    send_feedback,
    upload_and_train,
    upload_samples,
)
from tests.support.processes import wait_until


def build_long_posts(count):
    return [{"text": f"{n} {'long ' * 20_000}", "label": "ham"} for n in range(count)]


def open_slow_reader(server, request):
    client_socket = open_socket(server)
    client_socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
    client_socket.sendall(build_request_head(server, request))
    assert b" 200 " in client_socket.recv(20)
    return client_socket


def test_slow_and_abandoned_connections_do_not_starve_other_clients(
    cluster, model_name, is_full_run
):
    """Each kind has more connections than a process has threads or database connections."""
    server, first_client, path = cluster.servers[0], cluster.first_client, f"/models/{model_name}"
    upload_and_train(first_client, model_name)
    upload_samples(first_client, "long", build_long_posts(50 if is_full_run else 2))
    partial_requests = [
        b"",
        b"POST /classify HTTP/1.1\r\nHost: te",
        build_request_head(server, "POST /classify", "Content-Length: 99") + b'{"text": "',
        build_request_head(server, f"POST {path}/feedback", "Content-Length: 99") + b'{"text": "',
        build_request_head(server, f"POST {path}/samples", "Content-Length: 99")
        + b"text,label\nhalf,ham\n",
        build_request_head(server, f"POST {path}/samples", "Transfer-Encoding: chunked")
        + b"6\r\nhalf,a\r\n",
    ]
    connections_per_kind = 110 if is_full_run else 55
    with ExitStack() as stack:
        client_sockets = [
            open_slow_reader(server, "GET /models/long/samples?format=csv")
            for _ in range(connections_per_kind)
        ]
        for request_prefix in partial_requests * connections_per_kind:
            client_sockets.append(open_socket(server))
            client_sockets[-1].sendall(request_prefix)
        for index, client_socket in enumerate(client_sockets):
            stack.enter_context(client_socket)
            if index % 5 == 0:  # These end with a reset.
                client_socket.setsockopt(
                    socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0)
                )
        for client in (first_client, cluster.second_client, cluster.create_client()):
            assert classify_text(client, SPAM, model_name)["label"] == "spam"
            send_feedback(client, "meanwhile", "ham", model_name)
            upload_samples(client, model_name)

    def list_open_temporary_files():
        return [
            descriptor
            for worker in cluster.list_http_workers()
            for descriptor in list_unlinked_files(worker)
        ]

    wait_until(lambda: not list_open_temporary_files(), timeout_seconds=20)
    assert len(export_samples(first_client, model_name)) == 201


def list_unlinked_files(process):
    """Yield the descriptors of open files that have been unlinked."""
    for descriptor in Path(f"/proc/{process.pid}/fd").iterdir():
        with suppress(FileNotFoundError):
            if descriptor.readlink().name.endswith("(deleted)") and descriptor.name not in "012":
                yield descriptor


def test_job_continues_after_client_disconnects(cluster, model_name):
    upload_samples(cluster.first_client, model_name)
    with open_socket(cluster.servers[0]) as client_socket:
        client_socket.sendall(
            build_request_head(cluster.servers[0], f"POST /models/{model_name}/train?wait=true")
        )
        wait_until(
            lambda: assert_success(cluster.first_client.get(f"/models/{model_name}/jobs"))["items"]
        )
    wait_until(lambda: has_no_active_job(cluster.first_client, model_name))
    assert assert_success(cluster.first_client.get(f"/models/{model_name}"))["live_version"] == 1


@pytest.mark.parametrize("database_url", [None], ids=["sqlite"])
def test_connection_is_closed_when_client_stops_reading(launch):
    server = launch.serve("--no-worker", stall_seconds=1)
    upload_samples(server.client, "m", build_long_posts(80))  # Exceeds the socket buffers.
    [worker] = list_child_processes(server, "HTTP worker")
    with open_slow_reader(server, "GET /models/m/samples?format=csv") as client_socket:
        wait_until(
            lambda: (
                client_socket.getsockname()
                not in [connection.raddr for connection in worker.net_connections()]
            )
        )
        wait_until(lambda: not list(list_unlinked_files(worker)), timeout_seconds=30)


@on_sqlite
@pytest.mark.parametrize(
    ("request_prefix", "expected"),
    [
        (b"GET /healthz HTTP/1.1\r\nX: " + b"a" * MB, (431, "headers_too_large")),
        (b"GET /healthz HTTP/1.1\r\n" + b"X: a\r\n" * MB, (431, "headers_too_large")),
        (b"GET /" + b"a" * MB, (431, "headers_too_large")),
        (b"\x16\x03\x01\x02\x00\x01", (400, "malformed_http")),
        (b"POST /classify HTTP/1.1\r\nContent-Length: -1\r\n\r\n", (400, "malformed_http")),
    ],
    ids=["endless header", "many headers", "endless path", "TLS", "bad length"],
)
def test_malformed_http_gets_problem_response(cluster, request_prefix, expected):
    with open_socket(cluster.servers[0]) as client_socket:
        with suppress(ConnectionError):  # The server responds before reading it all.
            client_socket.sendall(request_prefix)
        assert parse_error(read_response(client_socket)) == expected
    assert_success(cluster.first_client.get("/healthz", headers={"X-Long": "a" * 60_000}))


@on_sqlite
def test_h2c_upgrade_is_declined_and_request_is_served(cluster):
    """Java's client sends these headers by default, as does `curl --http2`."""
    server, body = cluster.servers[0], b'{"model": "m", "text": "cheap pills"}'
    upload_and_train(cluster.first_client)
    upgrade_headers = (
        "Connection: Upgrade, HTTP2-Settings",
        "Upgrade: h2c",
        "HTTP2-Settings: AAMAAABk",
    )
    request = (
        build_request_head(
            server, "POST /classify", *upgrade_headers, f"Content-Length: {len(body)}"
        )
        + body
    )
    with open_socket(server) as client_socket:
        for split in (0, len(request) - len(body), len(request) - 5):
            client_socket.sendall(request[:split])
            assert_success(cluster.second_client.get("/healthz"))  # Separates the two TCP segments.
            client_socket.sendall(request[split:])
            assert assert_success(read_response(client_socket))["label"] == "spam"


@pytest.mark.parametrize("database_url", [None])
def test_idle_connection_uses_keep_alive_timeout_not_stall_timeout(launch):
    server = launch.serve("--no-worker", stall_seconds=0.2, keep_alive_seconds=3)
    with closing(HTTPConnection(server.url.removeprefix("http://"), timeout=60)) as connection:
        for idle_seconds in (1.5, 0):
            connection.request("GET", "/healthz")
            assert connection.getresponse().read()
            time.sleep(idle_seconds)
        assert connection.sock.recv(1) == b""
