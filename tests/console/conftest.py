"""Fixtures that run the console in process, for tests that need no real browser."""

import pytest
from starlette.testclient import TestClient

from bayesgate.api.application import create_app
from bayesgate.console import router
from tests.console.helpers import sign_in
from tests.support.processes import ADMIN_KEY, build_auth_header


@pytest.fixture
def database_url(request):
    """Use SQLite unless the test is parametrized, because the pages add few queries."""
    if getattr(request, "param", "sqlite") == "sqlite":
        yield None
        return
    request.getfixturevalue("postgres_url")  # Skips the test if Postgres is unavailable.
    from tests.conftest import create_postgres_database

    with create_postgres_database() as url:
        yield url


@pytest.fixture
def idle_client(context):
    app = create_app(context, extra_routers=[router])
    with TestClient(app, headers=build_auth_header(ADMIN_KEY)) as client:
        yield client


@pytest.fixture
def make_browser(client):
    """Return a factory of browser-like HTTP clients, which sign in if a `key` is given."""

    def create_browser(key=None):
        headers = {"Origin": "http://testserver"}
        browser = TestClient(client.app, headers=headers, follow_redirects=False)
        if key:
            assert sign_in(browser, key).status_code == 303
        return browser

    return create_browser


@pytest.fixture
def admin_browser(make_browser):
    return make_browser(ADMIN_KEY)
