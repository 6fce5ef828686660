"""Tests for large uploads, using real subprocesses and sockets."""

import socket
import tempfile
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import httpx2
import pytest

from bayesgate.errors import InvalidError
from bayesgate.files import ReadOptions
from bayesgate.services import background_tasks
from bayesgate.services.ingestion import staging, uploads
from bayesgate.services.ingestion.pipeline import UploadRequest
from tests.support.processes import wait_until
from tests.support.samples import (
    FEEDBACK_PATH,
    SAMPLES_PATH,
    build_record,
    count_table_rows,
    read_training_pairs,
)


def test_subprocess_returns_receipt_or_propagates_error(context, monkeypatch):
    monkeypatch.setattr(uploads, "SUBPROCESS_THRESHOLD_BYTES", 0)
    with tempfile.TemporaryFile() as file:
        file.write(b"text,label\nhello,ok\n")
        with pytest.raises(InvalidError, match="missing"):
            options = ReadOptions(text_column="missing")
            uploads.upload_samples(context, UploadRequest("m", options), file)
        assert uploads.upload_samples(context, UploadRequest("m", ReadOptions()), file).added == 1
    assert read_training_pairs(context) == [("hello", "ok")]


def send_partial_upload(server, api_key, content_length=10_000):
    address = urlsplit(server.url)
    connection = socket.create_connection((address.hostname, address.port), timeout=30)
    request_head = (
        f"POST {SAMPLES_PATH} HTTP/1.1\r\nHost: test\r\nAuthorization: Bearer {api_key}\r\n"
    )
    connection.sendall(
        f"{request_head}Content-Length: {content_length}\r\n\r\ntext,label\nhalf,ok\n".encode()
    )
    return connection


def test_interrupted_uploads_store_nothing(server, context, monkeypatch):
    with send_partial_upload(server, "wrong") as connection:
        assert b" 401 " in connection.recv(100)
    with send_partial_upload(server, server.key, content_length=2**40) as connection:
        assert b" 413 " in connection.recv(100)
    send_partial_upload(server, server.key).close()
    server.client.post(SAMPLES_PATH, json=[build_record("first", "ok")])

    rows = "".join(f"post number {index},spam\n" for index in range(600_000))
    with ThreadPoolExecutor(1) as pool:
        upload_future = pool.submit(server.client.post, SAMPLES_PATH, content=f"text,label\n{rows}")
        wait_until(lambda: count_table_rows(context, "stagings"))
        assert server.client.post(FEEDBACK_PATH, json=build_record("meanwhile", "ok")).is_success
        server.signal_group(9)
        assert isinstance(upload_future.exception(), httpx2.TransportError)

    assert read_training_pairs(context) == [("first", "ok"), ("meanwhile", "ok")]
    assert count_table_rows(context) > 2
    monkeypatch.setattr(staging, "HEARTBEAT_TIMEOUT_SECONDS", 0)
    background_tasks.run_cleanup(context)
    assert count_table_rows(context) == 2
