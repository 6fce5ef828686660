import re

import httpx2
import pytest
from fastapi.routing import iter_route_contexts

from bayesgate.console import router
from bayesgate.services.auth import sessions
from tests.console.helpers import crawl_pages, create_key, on_both_databases, sign_in
from tests.support.api import assert_success, upload_and_train, upload_samples
from tests.support.processes import ADMIN_KEY, wait_until

ROLES = ["classify", "feedback", "moderate", "admin"]
PUBLIC_ROUTES = {
    "GET /sign-in",
    "POST /sign-in",
    "GET /static/{edition}/{file:path}",
    "GET /{rest:path}",
}
# Every other protected route requires the admin role.
MIN_ROLES = {
    "GET ": "classify",
    "GET /models/{name}": "classify",
    "GET /models/{name}/try": "classify",
    "POST /models/{name}/try": "classify",
    "POST /models/{name}/corrections": "feedback",
    "POST /models/{name}/corrections/undo": "moderate",
    "GET /models/{name}/review": "moderate",
    "POST /models/{name}/review/decide": "moderate",
    "POST /models/{name}/review/dismiss": "moderate",
    "POST /models/{name}/review/undo": "moderate",
    "GET /models/{name}/rules": "moderate",
    "GET /models/{name}/history": "moderate",
    "GET /models/{name}/uploads": "moderate",
    "GET /models/{name}/samples": "moderate",
    "GET /models/{name}/samples/matches": "moderate",
    "GET /models/{name}/samples/export": "moderate",
    "POST /models/{name}/samples/relabel": "moderate",
    "GET /models/{name}/versions": "moderate",
    "GET /models/{name}/versions/{n}": "moderate",
    "GET /models/{name}/versions/{n}/effect": "moderate",
    "GET /models/{name}/versions/{n}/evaluate": "moderate",
    "POST /models/{name}/versions/{n}/evaluate": "moderate",
    "GET /models/{name}/jobs/{id}": "moderate",
    "GET /jobs/{id}": "moderate",
}


def list_protected_routes():
    """Yield the name, method and an example URL of each route that requires a session."""
    for route in iter_route_contexts(router.routes):
        [method] = route.methods
        name = f"{method} {route.path.removeprefix('/console')}"
        if name not in PUBLIC_ROUTES | {"POST /sign-out"}:
            yield name, method, route.path.format(name="m", n=1, id="x", file="iris.csv")


def is_signed_in(browser):
    return "sign-in" not in browser.get("/console").headers.get("location", "")


def test_every_route_requires_a_session_with_its_minimum_role(client, make_browser):
    upload_and_train(client)
    anonymous_browser = make_browser()
    browsers = {role: make_browser(create_key(client, role)["key"]) for role in ROLES}
    assert set(MIN_ROLES) < {name for name, _, _ in list_protected_routes()}
    for name, method, url in list_protected_routes():
        assert (
            anonymous_browser.request(method, url)
            .headers["location"]
            .startswith("/console/sign-in")
        )
        min_rank = ROLES.index(MIN_ROLES.get(name, "admin"))
        for rank, role in enumerate(ROLES):
            status = browsers[role].request(method, url).status_code
            assert (status == 403) == (rank < min_rank), (name, role, status)


def test_scoped_key_accesses_only_its_models(client, make_browser):
    upload_and_train(client)
    upload_samples(client, "mine")
    job_id = assert_success(client.get("/models/m/jobs"))["items"][0]["id"]
    browser = make_browser(create_key(client, "admin", ["mine"])["key"])
    for name, method, url in list_protected_routes():
        if "{name}" in name or "/keys" in name:
            expected = 404 if "{name}" in name else 403
            assert browser.request(method, url).status_code == expected, name
    for route in "reading?model=other", "import?model=other", "starters":
        fields = {"model": "other", "starter": "spam"}
        assert browser.post(f"/console/new/{route}", data=fields).status_code == 404
    assert browser.get(f"/console/jobs/{job_id}").status_code == 404
    assert browser.get(f"/console/models/mine/jobs/{job_id}").status_code == 404
    assert {url.split("/")[3] for url in crawl_pages(browser) if "/models/" in url} == {"mine"}


@pytest.mark.parametrize("role", ROLES)
def test_every_linked_page_has_a_strict_content_security_policy(client, make_browser, role):
    upload_and_train(client)
    assert_success(client.patch("/models/m", json={"policy": {"flag": ["spam"]}}))
    pages = crawl_pages(make_browser(create_key(client, role, ["m"])["key"]))
    assert "/console/models/m" in pages
    for page in [
        *pages.values(),
        make_browser().get("/console/sign-in"),
        make_browser().get("/console/no"),
    ]:
        policy = page.headers["content-security-policy"]
        assert "default-src 'none'" in policy
        assert "frame-ancestors 'none'" in policy
        assert "unsafe" not in policy
        assert page.headers["cache-control"] == "no-store"
        if page.headers["content-type"].startswith("text/html"):
            assert not re.search(r"<style|\sstyle=|\son\w+=|<script(?![^>]*src=)|://", page.text)


@pytest.mark.parametrize(
    "headers",
    [
        {},
        {"Origin": "null"},
        {"Origin": "http://elsewhere.example"},
        {"Origin": "http://testserver:8001"},
        {"Origin": "http://testserver", "Sec-Fetch-Site": "same-site"},
        {"Origin": "http://testserver", "Sec-Fetch-Site": "cross-site"},
    ],
)
def test_cross_origin_post_requests_are_rejected(client, make_browser, headers):
    browser = make_browser(ADMIN_KEY)
    del browser.headers["Origin"]
    browser.headers.update(headers)
    post_urls = [url for _, method, url in list_protected_routes() if method == "POST"]
    for url in [*post_urls, "/console/sign-out", "/console/sign-in"]:
        response = browser.post(url, data={"key": ADMIN_KEY, "name": "x", "role": "admin"})
        assert response.status_code == 403, url
    assert assert_success(client.get("/keys"))["items"] == []


@pytest.mark.parametrize(
    "proxy_headers", [{"Sec-Fetch-Site": "same-origin"}, {"X-Forwarded-Host": "a.test"}]
)
def test_sign_in_behind_tls_proxy_sets_secure_cookie_and_relative_redirect(
    make_browser, proxy_headers
):
    browser = make_browser()
    browser.headers.update({"Origin": "https://a.test"} | proxy_headers)
    response = sign_in(browser, ADMIN_KEY)
    assert response.headers["location"] == "/console"
    assert "Secure" in response.headers["set-cookie"].split("; ")


def test_session_cookie_has_security_attributes_and_is_not_an_api_key(client, make_browser):
    browser = make_browser()
    response = sign_in(browser, "not-the-key-0123456789")
    assert (response.status_code, response.cookies.get("bayesgate_session")) == (401, None)
    cookie = sign_in(browser, f" {ADMIN_KEY}\n").headers["set-cookie"]
    assert {"HttpOnly", "SameSite=lax", "Path=/console"} < set(cookie.split("; "))
    assert ADMIN_KEY not in cookie
    token = browser.cookies["bayesgate_session"]
    assert client.get("/models", headers={"Authorization": f"Bearer {token}"}).status_code == 401


@pytest.mark.parametrize(
    ("return_url", "expected_location"),
    [("/console/keys", "/console/keys"), ("//a.test/", "/console"), ("https://a.test", "/console")],
)
def test_sign_in_redirects_only_to_console_urls(make_browser, return_url, expected_location):
    assert (
        sign_in(make_browser(), ADMIN_KEY, then=return_url).headers["location"] == expected_location
    )


@on_both_databases
def test_session_token_is_bound_to_its_key_and_invalid_after_sign_out_or_expiry(
    client, make_browser, monkeypatch
):
    def make_browser_with_token(token):
        browser = make_browser()
        browser.headers["Cookie"] = f"bayesgate_session={token}"
        return browser

    browser = make_browser(create_key(client, "classify")["key"])
    token = browser.cookies["bayesgate_session"]
    assert is_signed_in(make_browser_with_token(token))
    assert not is_signed_in(make_browser_with_token(f"admin.{token.partition('.')[2]}"))
    browser.post("/console/sign-out")
    assert not is_signed_in(make_browser_with_token(token))
    monkeypatch.setattr(sessions, "SESSION_LIFETIME_SECONDS", -1)
    cookie = sign_in(make_browser(), ADMIN_KEY).headers["set-cookie"]
    assert not is_signed_in(make_browser_with_token(re.match(r"\w+=([^;]+)", cookie)[1]))


def test_session_is_valid_across_replicas_until_its_key_is_revoked(launch):
    first_server = launch.serve("--no-worker")
    second_server = launch.serve("--no-worker", admin_key="another-admin-key-0123456789")

    def get_status(server, cookie):
        return httpx2.get(f"{server.url}/console/new", headers={"Cookie": cookie}).status_code

    def get_session_cookie(key):
        response = httpx2.post(
            f"{first_server.url}/console/sign-in",
            data={"key": key},
            headers={"Origin": first_server.url},
        )
        return response.headers["set-cookie"].partition(";")[0]

    key = create_key(first_server.client, "admin")
    issued_key_cookie = get_session_cookie(key["key"])
    admin_key_cookie = get_session_cookie(first_server.key)
    assert (
        get_status(first_server, issued_key_cookie),
        get_status(second_server, issued_key_cookie),
    ) == (200, 200)
    assert (
        get_status(first_server, admin_key_cookie),
        get_status(second_server, admin_key_cookie),
    ) == (200, 303)
    assert_success(second_server.client.delete(f"/keys/{key['id']}"))
    assert get_status(second_server, issued_key_cookie) == 303
    assert wait_until(lambda: get_status(first_server, issued_key_cookie) == 303)
