"""Lookup and serialization of raw HTTP headers."""

import re
from collections.abc import Sequence
from http import HTTPStatus

from starlette.types import Scope

type Headers = Sequence[tuple[bytes, bytes]]

_STATUS_LINES = {
    status.value: b"HTTP/1.1 %d %b" % (status.value, status.phrase.encode())
    for status in HTTPStatus
}


def get_header(scope: Scope, name: bytes, pattern: re.Pattern[bytes] | None = None) -> bytes:
    """Return the first value of the lowercase header `name`, or b"" if there is none.

    If `pattern` is given, values that do not match it from their start are skipped.
    """
    headers: Headers = scope["headers"]
    for header_name, value in headers:
        if header_name == name and (pattern is None or pattern.match(value)):
            return value
    return b""


def serialize_message(start_line: bytes, headers: Headers, body: bytes = b"") -> bytes:
    """Serialize an HTTP/1.1 message. `headers` are neither validated nor completed."""
    return b"\r\n".join([start_line, *map(b": ".join, headers), b"", body])


def serialize_response(status_code: int, headers: Headers, body: bytes) -> bytes:
    """Serialize an HTTP/1.1 response with the standard reason phrase for `status_code`."""
    return serialize_message(_STATUS_LINES[status_code], headers, body)
