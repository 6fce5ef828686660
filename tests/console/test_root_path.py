"""Every URL that the server generates has BAYESGATE_ROOT_PATH as its prefix."""

import re

import pytest
from starlette.testclient import TestClient

from bayesgate.api.application import create_app
from bayesgate.console import router
from bayesgate.errors import InvalidError
from bayesgate.integrations import ADAPTER_ROUTES
from bayesgate.settings import read_settings
from tests.support.api import assert_success, create_key_headers, upload_samples
from tests.support.integrations import post_akismet
from tests.support.processes import ADMIN_KEY, build_auth_header

ROOT_PATH = "/tools/nb"


@pytest.fixture
def overrides():
    return {"root_path": f"{ROOT_PATH}/"}


@pytest.fixture
def idle_client(context):
    app = create_app(context, extra_routers=[router], adapters=ADAPTER_ROUTES)
    with TestClient(app, headers=build_auth_header(ADMIN_KEY), follow_redirects=False) as client:
        yield client


@pytest.mark.parametrize("prefix", ["", ROOT_PATH], ids=["stripped", "forwarded"])
def test_api_urls_have_prefix(client, prefix):
    upload_samples(client)
    for path, body, expected_location in [
        ("/models", {"name": "new"}, "/models/new"),
        ("/models/m/train?wait=true", {"algorithm": "multinomial"}, "/models/m/versions/1"),
        ("/models/m/train", {}, "/jobs/"),
    ]:
        location = client.post(prefix + path, json=body).headers["location"]
        assert location.startswith(ROOT_PATH + expected_location)
        assert_success(client.get(location))
    assert_success(client.post(f"{prefix}/classify", json={"model": "m", "text": "hello"}))
    assert client.get(prefix or "/").headers["location"] == f"{ROOT_PATH}/docs"
    assert client.get(f"{prefix}/docs/assets/swagger-ui.css").status_code == 200
    assert assert_success(client.get(f"{prefix}/openapi.json"))["servers"] == [{"url": ROOT_PATH}]
    discovery_document = assert_success(client.get(f"{prefix}/$discovery/rest"))
    assert discovery_document["rootUrl"] == f"http://testserver{ROOT_PATH}/"
    assert client.post(f"{prefix}/{ADMIN_KEY}/1.1/verify-key").text == "valid"


def test_console_urls_have_prefix(client, make_browser):
    upload_samples(client)
    assert_success(client.post("/models/m/train?wait=true", json={"algorithm": "multinomial"}))
    browser = make_browser()
    page_url = f"{ROOT_PATH}/console/models/m/rules?q=a"
    sign_in_page = browser.get(page_url, follow_redirects=True)
    form = {"key": ADMIN_KEY, "then": sign_in_page.url.params["then"]}
    assert browser.post(sign_in_page.url.path, data=form).headers["location"] == page_url

    visited_urls = set()
    pending_urls = [f"{ROOT_PATH}/console"]
    while pending_urls:
        url = pending_urls.pop()
        if url in visited_urls or "?" in url:
            continue
        visited_urls.add(url)
        page = browser.get(url, follow_redirects=True)
        assert page.status_code == 200, url
        if page.headers["content-type"].startswith("text/html"):
            absolute_paths = re.findall(r'="(/[^"]*)"', page.text)
            assert [path for path in absolute_paths if not path.startswith(ROOT_PATH)] == []
            pending_urls += re.findall(r'(?:href|src)="(/[^"]*)"', page.text)
    assert len(visited_urls) > 15


def test_metrics_key_cannot_sign_in_or_use_adapters(idle_client, make_browser):
    secret = create_key_headers(idle_client, "metrics")["Authorization"].split()[1]
    response = make_browser().post("/console/sign-in", data={"key": secret})
    assert (response.status_code, "set-cookie" in response.headers) == (401, False)
    assert "this key has metrics" in post_akismet(idle_client, secret, "comment-check").text


@pytest.mark.parametrize("root_path", ["nb", "//evil.example", "/a b", "/a/../b", "/a?b"])
def test_invalid_root_path_names_the_setting(root_path):
    with pytest.raises(InvalidError, match="BAYESGATE_ROOT_PATH"):
        read_settings(root_path=root_path)
