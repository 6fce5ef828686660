"""API key locations, secrets in logs and metrics, and throttling of invalid keys."""

import asyncio
import re

import pytest
from starlette.testclient import TestClient

from bayesgate.api.application import create_app
from bayesgate.errors import UnauthenticatedError
from bayesgate.integrations import ADAPTER_ROUTES
from bayesgate.services.auth import api_keys
from bayesgate.serving.auth_throttle import AuthFailureThrottle
from tests.support.api import SPAM, assert_success, parse_error
from tests.support.integrations import (
    ANALYZE_PATH,
    EMAIL,
    IP_ADDRESS,
    build_analyze_request,
    create_moderated_model,
    create_short_key,
    get_summary_score,
)
from tests.support.processes import build_auth_header, wait_until

INVALID_KEY = "wr0ngwr0ng12"
on_sqlite = pytest.mark.parametrize("database_url", [None], ids=["sqlite"])


def post_analyze_with_each_key_location(client, key):
    body = build_analyze_request(SPAM)
    yield client.post(f"{ANALYZE_PATH}?key={key}", json=body)
    yield client.post(ANALYZE_PATH, json=body, headers={"X-Goog-Api-Key": key})
    yield client.post(f"/{key}{ANALYZE_PATH}", json=body)


def post_comment_check_with_each_key_location(client, key):
    form = {"comment_content": SPAM, "user_ip": IP_ADDRESS, "comment_author_email": EMAIL}
    yield client.post("/1.1/comment-check", data=form | {"api_key": key})
    yield client.post("/1.1/comment-check", data=form | {"key": key})
    yield client.post(f"/1.1/comment-check?api_key={key}", data=form)
    yield client.post("/1.1/comment-check", data=form, headers={"Host": f"{key.upper()}.nb.test"})
    yield client.post(f"/{key}/1.1/comment-check", data=form)


@on_sqlite
def test_adapters_bypass_fastapi_for_every_key_location(client, context):
    create_moderated_model(client, "spam")
    create_moderated_model(client, "toxicity")
    key = create_short_key(client)
    app = create_app(context, adapters=ADAPTER_ROUTES)
    app.api = None
    anonymous_client = TestClient(app)
    assert [
        get_summary_score(assert_success(response)) > 0.9
        for response in post_analyze_with_each_key_location(anonymous_client, key)
    ] == [True] * 3
    assert [
        response.text
        for response in post_comment_check_with_each_key_location(anonymous_client, key)
    ] == ["true"] * 5


def test_logs_and_metrics_omit_keys_addresses_and_post_text(shared_server, anonymous_client, key):
    for secret in (key, shared_server.key, INVALID_KEY):
        responses = [
            *post_analyze_with_each_key_location(anonymous_client, secret),
            *post_comment_check_with_each_key_location(anonymous_client, secret),
        ]
        responses += [
            anonymous_client.get(f"/{secret}/1.1/comment-check"),
            anonymous_client.post(f"/{secret}/1.1/misspelt?key={secret}"),
            anonymous_client.get(f"/{secret}/$discovery/rest?key={secret}"),
        ]
    wait_until(lambda: f'"{responses[-1].headers["x-request-id"]}"' in shared_server.output)
    for output in (shared_server.output, shared_server.client.get("/metrics").text):
        assert '"/1.1/comment-check"' in output and f'"{ANALYZE_PATH}"' in output
        for sensitive_value in (key, shared_server.key, INVALID_KEY, IP_ADDRESS, EMAIL, SPAM):
            assert sensitive_value not in output.lower()


def test_short_key_is_limited_to_feedback_role(idle_client):
    key = create_short_key(idle_client)
    assert re.fullmatch("[a-z0-9]{12}", key)
    assert parse_error(idle_client.get("/models", headers=build_auth_header(key))) == (
        403,
        "role_too_small",
    )
    for role in ("moderate", "admin"):
        response = idle_client.post("/keys", json={"name": "n", "role": role, "short": True})
        assert parse_error(response) == (422, "role_too_large")
    [listed_key] = assert_success(idle_client.get("/keys"))["items"]
    assert_success(idle_client.delete(f"/keys/{listed_key['id']}"))
    assert idle_client.post("/1.1/verify-key", data={"key": key}).text == "invalid"


def test_auth_throttle_allows_burst_then_delays_and_recovers():
    throttle = AuthFailureThrottle()
    delays = [throttle.reserve_delay(100) for _ in range(1000)]
    assert delays[:13] == [0] * 10 + [0.5, 1, 1.5]
    assert max(delays) == delays[-1] == 5
    assert throttle.reserve_delay(106) == 0


@on_sqlite
def test_invalid_short_key_is_throttled_on_every_route(idle_client, context, monkeypatch):
    throttle_calls = []
    monkeypatch.setattr(
        context.auth_throttle, "reserve_delay", lambda now: throttle_calls.append(now) or 0
    )

    def count_throttled_requests(key):
        throttle_calls.clear()
        responses = [
            *post_analyze_with_each_key_location(idle_client, key),
            *post_comment_check_with_each_key_location(idle_client, key),
        ]
        for path in ("/classify", "/classify/batch", "/models/m/feedback"):
            responses.append(idle_client.post(path, headers=build_auth_header(key)))
        return len(throttle_calls), len(responses)

    assert count_throttled_requests(INVALID_KEY) == (11, 11)
    assert count_throttled_requests(create_short_key(idle_client)) == (0, 11)


@on_sqlite
def test_valid_key_is_not_delayed_by_throttled_attempts(context, monkeypatch):
    key, secret = api_keys.create_key(context, name="n", role="classify", scope=None, short=True)

    async def authenticate_concurrently():
        throttled_attempts = asyncio.Semaphore(0)
        monkeypatch.setattr(
            context.auth_throttle, "reserve_delay", lambda _: throttled_attempts.release() or 3600
        )
        attempts = [
            asyncio.create_task(api_keys.authenticate_key(context, INVALID_KEY.encode()))
            for _ in range(100)
        ]
        for _ in attempts:
            await throttled_attempts.acquire()
        assert await api_keys.authenticate_key(context, secret.encode()) == key
        with pytest.raises(UnauthenticatedError):
            await api_keys.authenticate_key(context, b"too long to be worth guessing")
        assert not any(attempt.done() for attempt in attempts)

    asyncio.run(asyncio.wait_for(authenticate_concurrently(), 60))
