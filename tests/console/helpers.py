"""Helpers for the in-process console tests."""

import html
import re

import pytest

from tests.support.api import assert_success

on_both_databases = pytest.mark.parametrize("database_url", ["sqlite", "postgres"], indirect=True)


def sign_in(browser, key, **fields):
    return browser.post("/console/sign-in", data={"key": key, **fields})


def create_key(client, role, models=None):
    return assert_success(client.post("/keys", json={"name": role, "role": role, "models": models}))


def extract_links(page):
    return [html.unescape(link) for link in re.findall(r'<a\b[^>]*\bhref="(/[^"]*)"', page.text)]


def crawl_pages(browser):
    """Follow every link without a query string, assert status 200, and return responses by URL."""
    pages = {}
    pending_urls = ["/console"]
    while pending_urls:
        if (url := pending_urls.pop()) not in pages:
            page = browser.get(url, follow_redirects=True)
            pages[url] = page
            assert page.status_code == 200, (url, page.text)
            if page.headers["content-type"].startswith("text/html"):
                pending_urls += [link for link in extract_links(page) if "?" not in link]
    return pages
