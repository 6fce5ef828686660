"""Delivery of the decision feed over HTTP, signed according to Standard Webhooks."""

import asyncio
import math
import os
import ssl
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from http import HTTPStatus

import httpx2
import orjson
from standardwebhooks import Webhook

from bayesgate.api.schemas.review import DecisionReply
from bayesgate.concurrency import run_periodically
from bayesgate.domain.registry import Model
from bayesgate.domain.review import Decision
from bayesgate.domain.webhooks import DeliveryFailure, WebhookEndpoint
from bayesgate.errors import UnavailableError
from bayesgate.services.context import Context
from bayesgate.services.review import webhooks

_POLL_INTERVAL_SECONDS = 0.5
_JOIN_TIMEOUT_SECONDS = 2
# Standard Webhooks asks a sender to throttle after these statuses.
_OVERLOAD_STATUSES = (
    HTTPStatus.TOO_MANY_REQUESTS,
    HTTPStatus.BAD_GATEWAY,
    HTTPStatus.GATEWAY_TIMEOUT,
)
_OVERLOAD_DELAY_SECONDS = 10
_MAX_RETRY_AFTER_SECONDS = 24 * 3600


@contextmanager
def run_webhook_sender(context: Context) -> Iterator[None]:
    """Deliver pending decisions in the background until the context exits.

    Each model has its own thread, so a slow receiver does not delay other models.
    """
    stop_event = threading.Event()
    threads_by_model_id: dict[int, threading.Thread] = {}

    def start_due_deliveries() -> None:
        for model_id, thread in list(threads_by_model_id.items()):
            if not thread.is_alive():
                del threads_by_model_id[model_id]
        for model in webhooks.list_models_with_due_deliveries(context):
            if model.id not in threads_by_model_id:
                thread = threading.Thread(
                    target=_deliver_decisions,
                    args=(context, model, stop_event),
                    name="Webhook",
                    daemon=True,
                )
                thread.start()
                threads_by_model_id[model.id] = thread

    with run_periodically("Sending webhooks", _POLL_INTERVAL_SECONDS, start_due_deliveries):
        yield
    stop_event.set()
    for thread in list(threads_by_model_id.values()):
        thread.join(_JOIN_TIMEOUT_SECONDS)


def _deliver_decisions(context: Context, model: Model, stop_event: threading.Event) -> None:
    try:
        ssl_context = httpx2.create_ssl_context()  # It reads SSL_CERT_FILE and SSL_CERT_DIR.
    except OSError as error:
        failure = DeliveryFailure(f"The certificates in SSL_CERT_FILE cannot be loaded: {error}.")
        with suppress(UnavailableError):
            webhooks.deliver_decisions(context, model, lambda *_: failure, stop_event.is_set)
        return
    # The client is asynchronous so that one timeout can cover a request and its response.
    with asyncio.Runner() as runner, suppress(UnavailableError):
        client = httpx2.AsyncClient(
            verify=ssl_context, follow_redirects=False, trust_env=False, timeout=None
        )

        def send_decision(endpoint: WebhookEndpoint, decision: Decision) -> DeliveryFailure | None:
            return runner.run(_post_decision(client, model, endpoint, decision))

        try:
            webhooks.deliver_decisions(context, model, send_decision, stop_event.is_set)
        finally:
            runner.run(client.aclose())


async def _post_decision(
    client: httpx2.AsyncClient, model: Model, endpoint: WebhookEndpoint, decision: Decision
) -> DeliveryFailure | None:
    """POST `decision` to `endpoint`, and return None on success.

    The response body is never read.
    """
    data = DecisionReply.model_validate(decision, from_attributes=True).model_dump(mode="json")
    payload = {"type": "decision", "timestamp": data["at"], "data": {"model": model.name, **data}}
    body = orjson.dumps(payload).decode()
    sent_at = datetime.now(UTC)
    # The timestamp keeps ids unique when positions are reused after a backup is restored.
    message_id = f"msg_{decision.position}_{int(decision.at * 1000)}"
    headers = {
        "content-type": "application/json",
        "user-agent": "bayesgate",
        "webhook-id": message_id,
        "webhook-timestamp": str(int(sent_at.timestamp())),
        "webhook-signature": Webhook(endpoint.secret or "").sign(message_id, sent_at, body),
    }
    try:
        async with (
            asyncio.timeout(webhooks.RESPONSE_TIMEOUT_SECONDS),
            client.stream("POST", endpoint.url, content=body, headers=headers) as response,
        ):
            return None if response.is_success else _parse_failure_response(response)
    except TimeoutError:
        timeout_seconds = webhooks.RESPONSE_TIMEOUT_SECONDS
        return DeliveryFailure(f"The receiver did not respond within {timeout_seconds} seconds.")
    except (httpx2.HTTPError, httpx2.InvalidURL) as error:
        return DeliveryFailure(f"The receiver could not be reached: {_describe_cause(error)}.")


def _parse_failure_response(response: httpx2.Response) -> DeliveryFailure:
    message = f"The receiver returned status {response.status_code}"
    if response.status_code == HTTPStatus.GONE:
        return DeliveryFailure(
            f"{message}, so the webhook is disabled. Save it again to resume.", math.inf
        )
    if retry_after := _parse_retry_after(response.headers.get("retry-after", "")):
        return DeliveryFailure(
            f"{message}, with Retry-After {retry_after:.0f} seconds.", retry_after
        )
    is_overloaded = response.status_code in _OVERLOAD_STATUSES
    return DeliveryFailure(f"{message}.", _OVERLOAD_DELAY_SECONDS if is_overloaded else 0)


def _parse_retry_after(header: str) -> float:
    """Return the bounded delay in `header`, which is seconds or an HTTP date; 0 if invalid."""
    try:
        if header.isdecimal():
            delay_seconds = float(header)
        else:
            delay_seconds = parsedate_to_datetime(header).timestamp() - time.time()
    except ValueError, OverflowError:
        return 0
    return min(max(delay_seconds, 0), _MAX_RETRY_AFTER_SECONDS)


def _describe_cause(error: BaseException) -> str:
    """Describe the innermost cause of `error`, without quoting any bytes from the receiver."""
    if isinstance(error, ssl.SSLCertVerificationError):
        return (
            f"its TLS certificate was rejected ({error.verify_message.rstrip('.')}). "
            "To trust a private CA, set SSL_CERT_FILE"
        )
    if isinstance(error, ssl.SSLError):
        return f"the TLS handshake failed ({error.reason})"
    if isinstance(error, OSError) and error.errno:
        # A negative number is a DNS error. asyncio replaces the message of the others.
        return os.strerror(error.errno) if error.errno > 0 else str(error.strerror)
    if isinstance(error, BaseExceptionGroup):
        return _describe_cause(error.exceptions[0])
    cause = error.__cause__ or error.__context__
    return _describe_cause(cause) if cause else type(error).__name__
