"""Time every console page that is reachable by links after signing in."""

import html
import re
from collections import deque
from statistics import median

import httpx2

from benchmarks.scale.routes import REPEAT_COUNT, Timings
from benchmarks.service import Service

_LINK_PATTERN = re.compile(r'<a\b[^>]*\bhref="(/console[^"#?]*)"')
_FORM_ACTION_PATTERN = re.compile(r'<form\b[^>]*\baction="([^"]*)"')
_PASSWORD_FIELD_PATTERN = re.compile(r'<input\b(?=[^>]*\btype="password")[^>]*\bname="([^"]*)"')


def time_console_pages(service: Service, model: str) -> Timings:
    """Crawl the console breadth-first. Paths that differ only in a number are timed once."""
    url = service.server.url
    with httpx2.Client(
        base_url=url, headers={"Origin": url}, follow_redirects=True, trust_env=False, timeout=600
    ) as browser:
        login_page = browser.get("/console")
        if login_page.is_client_error:
            return {}
        [form_action] = _FORM_ACTION_PATTERN.findall(login_page.text)
        [key_field] = _PASSWORD_FIELD_PATTERN.findall(login_page.text)
        home_page = browser.post(form_action, data={key_field: service.admin_key})
        home_page.raise_for_status()

        timings: Timings = {}
        pending_paths = deque([home_page.url.path])
        while pending_paths:
            path = pending_paths.popleft()
            page_name = "Console " + re.sub(r"\d+", "N", path.replace(model, "MODEL"))
            if page_name in timings:
                continue
            responses = [browser.get(path).raise_for_status() for _ in range(REPEAT_COUNT)]
            timings[page_name] = median(response.elapsed.total_seconds() for response in responses)
            links = map(html.unescape, _LINK_PATTERN.findall(responses[0].text))
            pending_paths.extend(link for link in links if _is_in_scope(link, model))
        return timings


def _is_in_scope(path: str, model: str) -> bool:
    """Return whether `path` is neither an export nor a page of another model."""
    segments = path.split("/")
    return "export" not in segments and (model in segments or "models" not in segments)
