"""End-to-end tests of the `bayesgate serve` processes."""

import json
import os
import re
import signal
import socket
import stat
import struct
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import httpx2
import pytest

from tests.support.api import SPAM, assert_success, classify_text, upload_and_train, upload_samples
from tests.support.processes import build_auth_header, wait_until

pytestmark = pytest.mark.parametrize("database_url", [None], ids=["sqlite"])


def open_connection(server):
    url = httpx2.URL(server.url)
    return socket.create_connection((url.host, url.port), timeout=30)


def test_first_start_runs_banner_commands_and_backup_restores(launch, tmp_path):
    server = launch.serve(admin_key="")
    data_directory = tmp_path / "data"
    key = (data_directory / "admin.key").read_text().strip()
    modes = [
        stat.S_IMODE(path.stat().st_mode)
        for path in (data_directory, *data_directory.glob("*.[kd]*"))
    ]
    assert (modes[0], set(modes[1:])) == (0o700, {0o600})
    assert (data_directory / "server.url").read_text() == server.url

    commands = re.findall(r"^  (curl .*)", server.output, re.MULTILINE)
    responses = [
        subprocess.check_output(f"{command} -sSf --noproxy '*'", shell=True) for command in commands
    ]
    assert [json.loads(responses[index])["label"] for index in (1, 4)] == ["toxicity", "abusive"]

    server.client.headers.update(build_auth_header(key))
    prediction = classify_text(server.client, name="example")
    restore_directory = tmp_path / "restored"
    restore_directory.mkdir()
    assert launch.start("backup", restore_directory / "bayesgate.db").popen.wait() == 0
    assert launch.start("backup", restore_directory / "bayesgate.db").popen.wait() == 1

    server.signal_group(signal.SIGINT)
    assert server.popen.wait() == 0
    assert not (data_directory / "server.url").exists()
    assert not re.search(f"{key}|{SPAM}|Traceback", server.output)
    restored_server = launch.serve("--no-worker", data_dir=restore_directory)
    assert classify_text(restored_server.client, name="example") == prediction


def test_shutdown_drains_in_flight_request(server):
    upload_samples(server.client)
    with open_connection(server) as connection:
        connection.sendall(
            b"POST /models/m/train?wait=true HTTP/1.1\r\nHost: test\r\nContent-Length: 2\r\n"
            b"Expect: 100-continue\r\nAuthorization: Bearer %b\r\n\r\n" % server.key.encode()
        )
        assert b" 100 " in connection.recv(1000)
        server.popen.terminate()

        def is_refusing_connections():
            with suppress(ConnectionError), open_connection(server):
                return False
            return True

        wait_until(is_refusing_connections)
        connection.sendall(b"{}")
        assert b" 201 " in connection.recv(1000)
    assert server.popen.wait() == 0


def test_killed_children_restart_and_orphans_exit(server):
    initial_pids = server.list_child_pids()
    for pid in initial_pids:
        os.kill(pid, signal.SIGKILL)
    wait_until(lambda: len(server.list_child_pids()) == 2 * len(initial_pids) == 4)
    assert upload_and_train(server.client)["live"]
    server.popen.kill()
    wait_until(lambda: not any(map(is_running, server.list_child_pids())), timeout_seconds=10)


def is_running(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True).stdout
    return state.strip()[:1] not in (b"", b"Z")


def test_stall_timeout_closes_stalled_but_not_idle_connections(launch):
    server = launch.serve("--no-worker", stall_seconds=0.3)
    request_head = (
        b"POST /classify HTTP/1.1\r\nHost: test\r\nAuthorization: Bearer %b\r\n"
        % server.key.encode()
    )
    with open_connection(server) as idle_connection:
        idle_connection.sendall(b"HEAD /healthz HTTP/1.1\r\nHost: test\r\n\r\n")
        assert b" 200 " in idle_connection.recv(1000)
        stalled_connections = {
            partial_request: open_connection(server)
            for partial_request in (b"", request_head, request_head + b"Content-Length: 9\r\n\r\n{")
        }
        for partial_request, connection in stalled_connections.items():
            connection.sendall(partial_request)
        for connection in stalled_connections.values():
            with connection, suppress(ConnectionResetError):
                assert connection.recv(1000) == b""
        idle_connection.sendall(b"GET /healthz HTTP/1.1\r\nHost: test\r\n\r\n")
        assert b" 200 " in idle_connection.recv(1000)
    assert_success(server.client.get("/readyz"))


def test_startup_error_names_invalid_option_or_setting(launch):
    with socket.create_server(("127.0.0.1", 0)) as occupied_socket:
        port_conflict_process = launch.start("serve", "--port", occupied_socket.getsockname()[1])
        short_key_process = launch.start("serve", "--port", 0, admin_key="hunter2")
        assert (port_conflict_process.popen.wait(), short_key_process.popen.wait()) == (1, 1)
    assert "--port" in port_conflict_process.output
    assert "BAYESGATE_ADMIN_KEY" in short_key_process.output
    assert "hunter2" not in short_key_process.output


def test_response_is_identical_with_and_without_keep_alive(server):
    upload_and_train(server.client)
    keep_alive_response, close_response = (
        server.client.post(
            "/classify",
            json={"model": "m", "text": SPAM},
            headers={"Connection": connection, "X-Request-Id": "mine"},
        )
        for connection in ("keep-alive", "close")
    )
    assert close_response.headers.pop("connection") == "close"
    del keep_alive_response.headers["date"], close_response.headers["date"]
    assert (
        keep_alive_response.status_code,
        keep_alive_response.headers,
        keep_alive_response.content,
    ) == (200, close_response.headers, close_response.content)


def test_concurrent_small_batches_receive_their_own_results_and_errors(server):
    upload_and_train(server.client)

    def send_batch(request_index):
        items = [
            {"text": SPAM, "id": f"{request_index}-{index}"}
            for index in range(request_index % 5 + 1)
        ]
        invalid_items = [{"features": [1]}] * (request_index % 7 == 0)
        response = server.client.post(
            "/classify/batch", json={"model": "m", "items": items + invalid_items}
        )
        if invalid_items:
            assert response.json()["detail"].startswith(f"items[{len(items)}]: ")
        else:
            assert [prediction["id"] for prediction in assert_success(response)["results"]] == [
                item["id"] for item in items
            ]

    with ThreadPoolExecutor(16) as executor:
        list(executor.map(send_batch, range(400)))


def test_http_1_1_request_without_host_header_is_rejected(launch):
    server = launch.serve("--no-worker")
    with open_connection(server) as connection, connection.makefile("rb") as stream:
        connection.sendall(b"GET /healthz HTTP/1.1\r\n\r\n")
        head, _, body = stream.read().partition(b"\r\n\r\n")
    assert head.startswith(b"HTTP/1.1 400 Bad Request\r\n")
    assert json.loads(body)["code"] == "malformed_http"


def test_connection_reset_during_pipelined_requests_logs_no_error(launch):
    server = launch.serve("--no-worker")
    # The response exceeds the socket buffers, so the first request is still writing at the reset.
    long_samples = [{"text": f"{index} {'long ' * 20_000}", "label": "ham"} for index in range(80)]
    upload_samples(server.client, "m", long_samples)
    request = (
        b"GET /models/m/samples HTTP/1.1\r\nHost: test\r\nX-Request-ID: pipelined\r\n"
        b"Authorization: Bearer %b\r\n\r\n" % server.key.encode()
    )
    with open_connection(server) as connection:
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        connection.sendall(request * 2)
        assert b" 200 " in connection.recv(20)
    server.wait_for_output('"pipelined"')
    assert_success(server.client.get("/readyz"))
    assert '"stack"' not in server.output
