"""The metrics role, key expiry and the time of last use."""

import time
from datetime import UTC, datetime, timedelta

import pytest
from sqlalchemy import update

from bayesgate.db.repositories import change_counter
from bayesgate.db.tables.registry import api_keys
from bayesgate.errors import UnauthenticatedError
from bayesgate.services.auth import sessions
from tests.api.test_access import build_url, list_protected_routes
from tests.support.api import assert_success, create_key_headers, parse_error
from tests.support.processes import build_auth_header


def post_key(client, **fields):
    return client.post("/keys", json={"name": "forum", "role": "moderate"} | fields)


def test_metrics_key_can_only_scrape_metrics(idle_client):
    headers = create_key_headers(idle_client, "metrics")
    statuses = {
        f"{method} {path}": idle_client.request(
            method, build_url(path), headers=headers
        ).status_code
        for method, path, _ in list_protected_routes(idle_client)
    }
    assert statuses == dict.fromkeys(statuses, 403) | {"GET /metrics": 200}


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"role": "metrics", "models": ["m"]}, "models"),
        ({"role": "metrics", "short": True}, "short"),
        ({"expires_at": "2020-01-01T00:00:00Z"}, "expires_at"),
        ({"expires_at": "2999-01-01T00:00:00"}, "timezone"),
        ({"expires_at": "9999-12-31T23:59:59-12:00"}, "expires_at"),
    ],
)
def test_unusable_key_is_rejected(idle_client, fields, cause):
    response = post_key(idle_client, **fields)
    assert parse_error(response)[0] == 422
    assert cause in response.json()["detail"]
    assert assert_success(idle_client.get("/keys"))["items"] == []


def test_expired_key_and_its_session_are_rejected(idle_client, context):
    expires_at = (datetime.now(UTC) + timedelta(days=1)).replace(microsecond=0)
    created_key = assert_success(post_key(idle_client, expires_at=expires_at.isoformat()))
    assert datetime.fromisoformat(created_key["expires_at"]) == expires_at
    headers = build_auth_header(created_key["key"])
    assert_success(idle_client.get("/models", headers=headers))
    [key] = (key for key in context.snapshot.keys.values() if key.id == created_key["id"])
    token = sessions.create_session(context, key)

    with context.database.begin_write() as connection:
        connection.execute(update(api_keys).values(expires_at=time.time()))
        change_counter.increment_change_counter(connection)
    context.snapshot.refresh()
    for response in (
        idle_client.get("/models", headers=headers),
        idle_client.post("/classify", headers=headers, json={"text": "hello"}),
    ):
        assert parse_error(response) == (401, "key_expired")
    with pytest.raises(UnauthenticatedError, match="expired"):
        sessions.authenticate_session(context, token)


def test_last_used_at_is_set_only_for_used_key(idle_client):
    headers = create_key_headers(idle_client, "classify")
    create_key_headers(idle_client, "feedback")
    start_time = datetime.now(UTC)
    assert_success(idle_client.get("/starters", headers=headers))
    used_key, unused_key = assert_success(idle_client.get("/keys"))["items"]
    assert start_time <= datetime.fromisoformat(used_key["last_used_at"]) <= datetime.now(UTC)
    assert (unused_key["last_used_at"], unused_key["expires_at"]) == (None, None)
