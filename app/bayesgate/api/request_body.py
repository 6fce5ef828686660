"""Reading and parsing of request bodies.

A body is read after authentication, up to a size limit, and parsed as JSON regardless of its
Content-Type.
"""

from collections.abc import AsyncIterator
from io import BytesIO
from typing import Any

from fastapi import Depends, Request
from pydantic import TypeAdapter, ValidationError
from starlette.types import Message, Receive, Scope

from bayesgate.api.dependencies import ContextDep
from bayesgate.api.errors import build_body_error
from bayesgate.api.headers import get_header
from bayesgate.api.memory_limiter import get_memory_limiter, reserve_memory
from bayesgate.api.validation import FailFastValidator
from bayesgate.concurrency import MAX_INLINE_BYTES, run_in_thread, run_in_thread_if_large
from bayesgate.domain.text import parse_json
from bayesgate.errors import InvalidError, TooLargeError

# Upper bounds on the memory used by parsing. One emoji makes CPython store every character of a
# string in four bytes.
_PARSE_BYTES_PER_BYTE = 5
_PARSE_BYTES_PER_VALUE = 110
# Up to this many values, reserving for the worst case is cheaper than counting them.
_MAX_UNCOUNTED_VALUES = 250_000
_COUNT_CHUNK_BYTES = 2**18
_NON_DELIMITER_BYTES = bytes(set(range(256)) - set(b'",:[{'))

_FILE_SCHEMA = {"type": "string", "format": "binary"}
FILE_BODY_OPENAPI: dict[str, Any] = {
    "requestBody": {
        "required": True,
        "content": {
            "multipart/form-data": {
                "schema": {
                    "type": "object",
                    "properties": {"file": _FILE_SCHEMA},
                    "required": ["file"],
                }
            },
            "application/octet-stream": {"schema": _FILE_SCHEMA},
        },
    }
}


async def iter_body_chunks(request: Request, max_bytes: int) -> AsyncIterator[bytes]:
    """Yield the body as it arrives. Raise `TooLargeError` once it exceeds `max_bytes`."""
    _check_content_length(request.scope, max_bytes)
    received_bytes = 0
    has_more = True
    while has_more:
        chunk, has_more = _unpack_message(await request.receive())
        received_bytes += len(chunk)
        if received_bytes > max_bytes:
            raise _build_size_error(max_bytes)
        yield chunk


async def read_body(scope: Scope, receive: Receive, max_bytes: int) -> bytes:
    """Return the complete body. Raise `TooLargeError` if it exceeds `max_bytes`.

    A small body arrives in one ASGI message and is returned without copying. For a large body,
    wait until memory is reserved for both the bytes and the parsed objects.
    """
    _check_content_length(scope, max_bytes)
    body, has_more = _unpack_message(await receive())
    if has_more:
        buffer = BytesIO()
        buffer.write(body)
        await reserve_memory(scope, len(body))
        while has_more and buffer.tell() <= max_bytes:
            chunk, has_more = _unpack_message(await receive())
            buffer.write(chunk)
            await reserve_memory(scope, len(chunk))
        body = buffer.getvalue()
    if len(body) > max_bytes:
        raise _build_size_error(max_bytes)
    if len(body) > MAX_INLINE_BYTES:
        await _reserve_parse_memory(scope, body)
    return body


async def _reserve_parse_memory(scope: Scope, body: bytes) -> None:
    """Enforce `max_body_values`, and reserve the worst-case memory for parsing `body`."""
    max_values = get_memory_limiter(scope).settings.max_body_values
    value_count = len(body) // 2  # An upper bound: each value also needs a delimiter.
    if value_count > min(max_values, _MAX_UNCOUNTED_VALUES):
        value_count = await run_in_thread(_count_json_values, body)
    if value_count > max_values:
        raise TooLargeError(
            "too_many_values",
            f"The body contains {value_count:,} JSON values and keys; the limit is "
            f"{max_values:,}. Split it into smaller requests.",
        )
    await reserve_memory(
        scope, len(body) * _PARSE_BYTES_PER_BYTE + value_count * _PARSE_BYTES_PER_VALUE
    )


def _count_json_values(body: bytes) -> int:
    """Count the values and keys in `body` without parsing it.

    Each one follows a `,`, `:`, `[` or `{` that is outside any string.
    """
    value_count = 0
    is_in_string = False
    pending_escape = b""  # The backslash that ended the previous chunk, if any.
    for offset in range(0, len(body), _COUNT_CHUNK_BYTES):
        chunk = (pending_escape + body[offset : offset + _COUNT_CHUNK_BYTES]).replace(b"\\\\", b"")
        pending_escape = b"\\" if chunk.endswith(b"\\") else b""
        delimiters = chunk.replace(b'\\"', b"").translate(None, _NON_DELIMITER_BYTES)
        segments = delimiters.split(b'"')  # Alternately outside and inside a string.
        value_count += sum(map(len, segments[is_in_string::2]))
        is_in_string ^= len(segments) % 2 == 0
    return value_count


def _unpack_message(message: Message) -> tuple[bytes, bool]:
    """Return the `body` and `more_body` fields of an ASGI message."""
    if message["type"] == "http.disconnect":
        raise InvalidError("incomplete_body", "The connection closed before the body was complete.")
    return message.get("body", b""), message.get("more_body", False)


def _check_content_length(scope: Scope, max_bytes: int) -> None:
    content_length = get_header(scope, b"content-length")
    if content_length and int(content_length) > max_bytes:
        raise _build_size_error(max_bytes)


def _build_size_error(max_bytes: int) -> TooLargeError:
    return TooLargeError(
        "body_too_large",
        f"The body exceeds the limit of {max_bytes:,} bytes. Split it into smaller requests.",
    )


class JsonBodyParser[T]:
    """A dependency that parses and validates a JSON body.

    The OpenAPI document takes the request schema from `adapter`.
    """

    def __init__(self, schema: type[T]) -> None:
        self.adapter = TypeAdapter(schema)
        self._validator = FailFastValidator(self.adapter)

    async def __call__(self, request: Request, context: ContextDep) -> T:
        body = await read_body(request.scope, request.receive, context.settings.max_body_bytes)
        return await run_in_thread_if_large(len(body), self.parse_json, body)

    def parse_json(self, body: bytes) -> T:
        """Parse and validate `body`. An empty body is equivalent to `{}`."""
        return self.validate_data(parse_json(body) if body else {}, body)

    def validate_data(self, data: object, source_json: bytes | None = None) -> T:
        """Validate `data`, or raise `InvalidError`.

        `source_json` is the JSON that `data` was parsed from. It enables a faster validator.
        """
        try:
            validated_body: T = self._validator.select_validator(source_json).validate_python(data)
        except ValidationError as error:
            validation_errors = error.errors(include_url=False, include_context=False)
            raise build_body_error(validation_errors, data) from None
        return validated_body


def depend_on_json_body[T](schema: type[T]) -> Any:
    """Return the `Depends` marker for a parameter that receives the validated JSON body."""
    return Depends(JsonBodyParser(schema))
