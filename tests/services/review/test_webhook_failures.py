"""The responses to failed deliveries that Standard Webhooks recommends."""

import ssl
import subprocess
import time
from email.utils import formatdate

import pytest
from sqlalchemy import select

from bayesgate.db.tables.review import webhooks as webhook_table
from bayesgate.domain.webhooks import DeliveryFailure
from bayesgate.services.review import webhooks
from tests.services.review.test_webhooks import get_webhook
from tests.support.api import assert_success, parse_error
from tests.support.processes import wait_until
from tests.support.review import (
    MODEL_PATH,
    get_warnings,
    read_decision_feed,
    record_posts,
    submit_decision,
    update_settings,
)
from tests.support.webhook_receiver import run_webhook_receiver

SKIP_PATH = f"{MODEL_PATH}/webhook/skip"
OPENSSL_ARGUMENTS = (
    "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=receiver"
    " -addext subjectAltName=IP:127.0.0.1 -keyout tls.key -out tls.pem"
)


def start_failing_delivery(client, context, webhook):
    """Decide the posts a, b and c, and return the webhook's status after its first failure."""
    update_settings(client, webhook=webhook)
    record_posts(context, *[("same", post_id) for post_id in "abc"])
    submit_decision(client, "a", "ham")
    wait_until(lambda: get_webhook(client)["error"])
    return get_webhook(client)


def test_status_410_disables_webhook_until_it_is_saved_again(review_client, context, receiver):
    receiver.status = 410
    webhook = start_failing_delivery(review_client, context, receiver.webhook)
    assert (webhook["disabled"], webhook["pending"]) == (True, 3)
    assert "disabled" in get_warnings(review_client)["webhook_failing"]
    assert update_settings(review_client, auto_train=True)["webhook"]["disabled"]
    position = webhook["next_entry"]["position"]
    assert assert_success(review_client.post(SKIP_PATH, json={"position": position}))["disabled"]
    assert (webhooks.list_models_with_due_deliveries(context), len(receiver.attempts)) == ([], 1)

    receiver.status = 204
    update_settings(review_client, webhook={"url": receiver.webhook["url"]})
    wait_until(lambda: receiver.accepted_ids == ["b", "c"])


@pytest.mark.parametrize("database_url", [None])
@pytest.mark.parametrize(
    ("status", "retry_after", "expected_delay"),
    [
        (429, "120", 120),
        (503, "date", 600),
        (429, "9" * 400, 86_400),
        (429, "soon", 10),
        (502, "", 10),
    ],
    ids=["seconds", "date", "too_large", "invalid", "overload"],
)
def test_retry_delay_follows_response(
    review_client, context, receiver, status, retry_after, expected_delay
):
    start_time = time.time()
    if retry_after == "date":
        retry_after = formatdate(start_time + expected_delay + 1, usegmt=True)
    receiver.status = status
    receiver.response_headers = {"Retry-After": retry_after}
    start_failing_delivery(review_client, context, receiver.webhook)
    with context.database.begin_read() as connection:
        due_at = connection.scalar(select(webhook_table.c.due_at))
    assert start_time + expected_delay <= due_at <= time.time() + 1.2 * (expected_delay + 1)


def test_retry_delay_has_jitter_and_timeout_is_in_recommended_range():
    delays = {webhooks._compute_retry_delay(3, DeliveryFailure("Down.")) for _ in range(20)}
    assert len(delays) > 1
    assert all(8 <= delay <= 9.6 for delay in delays)
    assert 15 <= webhooks.RESPONSE_TIMEOUT_SECONDS <= 30


def test_skipping_rejected_entry_delivers_later_ones(review_client, context, receiver):
    receiver.rejected_ids = {"b"}
    next_entry = start_failing_delivery(review_client, context, receiver.webhook)["next_entry"]
    assert next_entry["id"] == "b"
    body = {"position": next_entry["position"]}
    assert assert_success(review_client.post(SKIP_PATH, json=body))["error"] is None
    assert parse_error(review_client.post(SKIP_PATH, json=body)) == (409, "entry_not_next")
    wait_until(lambda: receiver.accepted_ids == ["a", "c"])
    assert read_decision_feed(review_client, "id") == [("a",), ("b",), ("c",)]


@pytest.mark.parametrize("database_url", [None])
def test_ssl_cert_file_is_trusted(review_client, context, tmp_path, monkeypatch):
    subprocess.run(
        ["openssl", *OPENSSL_ARGUMENTS.split()], cwd=tmp_path, check=True, capture_output=True
    )
    server_context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    server_context.load_cert_chain(tmp_path / "tls.pem", tmp_path / "tls.key")
    monkeypatch.delenv("SSL_CERT_FILE", raising=False)
    with run_webhook_receiver(listening=False) as receiver:
        receiver.socket = server_context.wrap_socket(receiver.socket, server_side=True)
        receiver.start_listening()
        webhook = receiver.webhook | {"url": receiver.webhook["url"].replace("http", "https")}
        error = start_failing_delivery(review_client, context, webhook)["error"]
        assert "self-signed certificate" in error
        assert "SSL_CERT_FILE" in error

        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "missing.pem"))
        wait_until(lambda: "cannot be loaded" in get_webhook(review_client)["error"])
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "tls.pem"))
        wait_until(lambda: receiver.accepted_ids == ["a", "b", "c"])
