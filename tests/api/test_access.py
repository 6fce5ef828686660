"""Iterates over every registered route, so that new routes are covered automatically."""

import re

from fastapi.routing import iter_route_contexts

from bayesgate.api.dependencies import AccessCheck
from bayesgate.api.openapi import find_dependencies
from tests.support.api import (
    assert_success,
    create_key_headers,
    parse_error,
    upload_and_train,
    upload_samples,
)
from tests.support.processes import build_auth_header

ROLES = ["classify", "feedback", "moderate", "admin"]
PUBLIC_PATHS = {"/", "/healthz", "/readyz", "/docs", "/docs/assets", "/openapi.json"}
# These packages authenticate differently, and have their own tests.
OWN_AUTH_PACKAGES = ("bayesgate.console", "bayesgate.integrations")
ROUTES_BY_ROLE = {
    "classify": {"POST /classify", "POST /classify/batch", "GET /starters"},
    "feedback": {"POST /models/{name}/feedback", "GET /models/{name}/decisions"},
}


def list_protected_routes(client):
    for route in iter_route_contexts(client.app.api.routes):
        module = getattr(route.endpoint, "__module__", "")
        if route.path in PUBLIC_PATHS or module.startswith(OWN_AUTH_PACKAGES):
            continue
        access = next(find_dependencies(route.endpoint, AccessCheck), None)
        assert access, f"{route.path} needs no key"
        for method in route.methods - {"HEAD"}:
            yield method, route.path, access


def build_url(path, name="absent"):
    return re.sub(r"{.*?}", "1", path.replace("{name}", name))


def test_every_route_rejects_missing_or_invalid_key(idle_client):
    del idle_client.headers["Authorization"]
    routes = list(list_protected_routes(idle_client))
    assert len(routes) > 25
    for method, path, _ in routes:
        missing_key_response = idle_client.request(method, build_url(path), content=b"{")
        assert parse_error(missing_key_response) == (401, "missing_key"), path
        assert missing_key_response.headers["www-authenticate"] == "Bearer"
        invalid_key_response = idle_client.request(
            method, build_url(path), content=b"{", headers=build_auth_header("x" * 20)
        )
        assert parse_error(invalid_key_response) == (401, "invalid_key"), path


def test_every_route_requires_its_role(idle_client):
    for role in ROLES:
        headers = create_key_headers(idle_client, role)
        allowed_routes = set()
        for method, path, access in list_protected_routes(idle_client):
            status = idle_client.request(method, build_url(path), headers=headers).status_code
            min_role = "moderate" if access.role == "metrics" else access.role
            assert (status == 403) == (ROLES.index(role) < ROLES.index(min_role)), (role, path)
            assert status not in (401, 500)
            if status != 403:
                allowed_routes.add(f"{method} {path}")
        if role in ROUTES_BY_ROLE:
            assert allowed_routes == ROUTES_BY_ROLE["classify"] | ROUTES_BY_ROLE[role]
        if role == "moderate":
            changes = {route for route in allowed_routes if not route.startswith("GET")}
            assert all(
                re.search("classify|feedback|samples|review|bulk-decisions|evaluate", route)
                for route in changes
            )


def test_scoped_key_cannot_distinguish_forbidden_model_from_missing_model(client):
    upload_and_train(client, "secret")
    upload_samples(client, "mine")
    job = assert_success(client.get("/models/secret/jobs"))["items"][0]["id"]
    headers = create_key_headers(client, "admin", ["mine"])

    def send_request(method, path, name):
        body = {"model": name, **({"items": []} if "batch" in path else {"text": "hi"})}
        response = client.request(method, build_url(path, name), headers=headers, json=body)
        return parse_error(response), response.text.replace(name, "?")

    for method, path, access in list_protected_routes(client):
        if access.all_models:
            assert send_request(method, path, "mine")[0] == (403, "key_is_scoped")
        elif "{name}" in path or "classify" in path:
            assert send_request(method, path, "secret") == send_request(method, path, "absent")
            assert send_request(method, path, "secret")[0] == (404, "model_not_found"), path
    assert [
        listed_model["name"]
        for listed_model in assert_success(client.get("/models", headers=headers))["items"]
    ] == ["mine"]
    for method in ("GET", "DELETE"):
        assert (
            parse_error(client.request(method, f"/jobs/{job}", headers=headers))[1]
            == "job_not_found"
        )
    assert assert_success(client.get("/models/mine", headers=headers))["samples"] == 200


def test_key_is_returned_once_stored_hashed_and_revoked_immediately(idle_client, database):
    created_key = assert_success(
        idle_client.post("/keys", json={"name": "forum", "role": "moderate"})
    )
    secret = created_key.pop("key")
    assert assert_success(idle_client.get("/keys"))["items"] == [created_key]
    with database.begin_read() as connection:
        assert secret not in str(connection.exec_driver_sql("SELECT * FROM keys").all())
    assert_success(idle_client.get("/models", headers=build_auth_header(secret)))
    assert_success(idle_client.delete(f"/keys/{created_key['id']}"))
    assert parse_error(idle_client.get("/models", headers=build_auth_header(secret))) == (
        401,
        "invalid_key",
    )
    assert parse_error(idle_client.delete(f"/keys/{created_key['id']}")) == (404, "key_not_found")
