"""Fixtures for a server process and Chromium, or Firefox with BAYESGATE_TEST_BROWSER=firefox.

Firefox 153 ESR works with Playwright 1.62, but lacks a command that 1.66 sends.
"""

import os
import shutil
from contextlib import ExitStack, closing

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.console.browser.helpers import add_latency, sign_in
from tests.support.processes import Launcher

TIMEOUT_MS = 60_000  # Long enough that only a hang exceeds it.


@pytest.fixture(scope="module")
def console_server(tmp_path_factory):
    with closing(Launcher(tmp_path_factory.mktemp("console"), None)) as launcher:
        yield launcher.serve(auto_train_delay_seconds=0)


@pytest.fixture
def api_client(console_server):
    return console_server.client


@pytest.fixture(scope="module")
def browser():
    is_firefox = os.environ.get("BAYESGATE_TEST_BROWSER") == "firefox"
    name = "firefox-esr" if is_firefox else "chromium"
    executable = shutil.which(name) or pytest.skip(f"put {name} on PATH to test in a browser")
    expect.set_options(timeout=TIMEOUT_MS)
    with sync_playwright() as playwright:
        if is_firefox:  # This channel drives an unpatched Firefox, by WebDriver BiDi.
            yield playwright.firefox.launch(channel="moz-firefox", executable_path=executable)
        else:
            yield playwright.chromium.launch(executable_path=executable)


@pytest.fixture
def open_console(browser):
    """Return a function that signs in with a new browser context and returns its page.

    The test fails on a script error, a native dialog, a content security policy violation, a 5xx
    response or a request to another host.
    """
    errors = []

    def record_console_error(entry):
        if entry.type == "error" and "Failed to load resource" not in entry.text:
            errors.append(entry.text)

    def record_server_error(response):
        if response.status >= 500:
            errors.append(response.url)

    def open_page(url, key, **options):
        page = exit_stack.enter_context(browser.new_context(base_url=url, **options)).new_page()
        page.set_default_timeout(TIMEOUT_MS)
        page.on("console", record_console_error)
        page.on("response", record_server_error)
        page.on("pageerror", lambda error: errors.append(error.message))
        page.on("dialog", lambda dialog: (errors.append(dialog.type), dialog.dismiss()))
        page.on(
            "request",
            lambda request: request.url.startswith(f"{url}/") or errors.append(request.url),
        )
        sign_in(page, key, url)
        return page

    with ExitStack() as exit_stack:
        yield open_page
    assert errors == []


@pytest.fixture
def page(open_console, console_server):
    return open_console(console_server.url, console_server.key)


@pytest.fixture
def slow_page(page):
    return add_latency(page)
