"""Resolve the server URL and the API key from options, the environment and the data directory."""

import os
from dataclasses import dataclass, field
from pathlib import Path

import httpx2

from bayesgate.errors import InvalidError, UnauthenticatedError
from bayesgate.settings import read_settings

DEFAULT_URL = "http://127.0.0.1:8000"


@dataclass(frozen=True)
class ServerAddress:
    url: httpx2.URL
    key: str = field(repr=False)
    is_local: bool  # Whether `url` is the server that uses the local data directory.


def resolve_server_address(requested_url: str | None) -> ServerAddress:
    """Return the URL and key for `requested_url`, or for the local server if it is None.

    The local admin key is used only for the local server's URL. Another loopback port does not
    qualify, because it may belong to a tunnel or to another user's process.
    """
    settings = read_settings()
    local_url = _parse_url(_read_optional_file(settings.url_file) or DEFAULT_URL)
    url = _parse_url(requested_url) if requested_url else local_url
    is_local = _normalize_url(url) == _normalize_url(local_url)
    if is_local:
        url = local_url  # `localhost` may resolve to an address that the server is not bound to.
    key = os.environ.get("BAYESGATE_KEY", "").strip()
    if not key and not is_local:
        detail = (
            f"Set BAYESGATE_KEY to call {url}. "
            f"The local admin key is sent only to the local server, {local_url}."
        )
        raise UnauthenticatedError("no_key", detail)
    if not key and settings.admin_key:
        key = settings.admin_key.get_secret_value()
    if not key:
        key = _read_optional_file(settings.admin_key_file)
    if not key:
        detail = (
            f"No admin key in {settings.admin_key_file}. Start `bayesgate serve` in this "
            "directory, set BAYESGATE_DATA_DIR to its data directory, or set BAYESGATE_KEY."
        )
        raise UnauthenticatedError("no_key", detail)
    if not key.isprintable():
        raise InvalidError("invalid_key", "The API key contains a newline or control character.")
    return ServerAddress(url, key, is_local)


def _read_optional_file(path: Path) -> str:
    """Return the stripped content of `path`, or an empty string if it does not exist."""
    return path.read_text("utf-8").strip() if path.exists() else ""


def _parse_url(text: str) -> httpx2.URL:
    # The message omits `text`, which may contain credentials.
    error = InvalidError(
        "invalid_url",
        "Invalid server URL: expected http or https with no credentials or query, "
        f"such as {DEFAULT_URL}.",
    )
    try:
        url = httpx2.URL(text.strip())
    except httpx2.InvalidURL:
        raise error from None
    if url.scheme not in ("http", "https") or not url.host or url.userinfo or url.query:
        raise error
    return url


def _normalize_url(url: httpx2.URL) -> tuple[str, str, int | None, str]:
    """Return a comparison key that ignores a trailing slash and maps localhost to 127.0.0.1."""
    host = "127.0.0.1" if url.host == "localhost" else url.host
    return url.scheme, host, url.port, url.path.rstrip("/")
