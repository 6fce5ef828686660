"""Google's batch protocol: several Perspective calls in one multipart/mixed request."""

import re
import secrets
from typing import NamedTuple

from python_multipart.multipart import parse_options_header
from starlette.types import Receive, Scope

from bayesgate.api.dependencies import authenticate_request
from bayesgate.api.headers import get_header, serialize_response
from bayesgate.api.memory_limiter import reserve_memory
from bayesgate.api.middleware import AdapterRoute, RawResponse
from bayesgate.api.request_body import read_body
from bayesgate.concurrency import run_in_thread_if_large
from bayesgate.errors import BayesgateError, InvalidError, TooLargeError
from bayesgate.integrations import perspective
from bayesgate.services.context import Context

_MAX_CALLS = 1000  # The same limit as Google's.
_MAX_REQUEST_LINE_BYTES = 8192
# Google's Python client ends lines with a bare LF, which multipart parsing libraries reject.
_BLANK_LINE_PATTERN = re.compile(rb"\n\r?\n")
_REQUEST_LINE_PATTERN = re.compile(
    rb"POST \S*?(?P<path>/v1alpha1/comments:\w+)(?:\?(?P<query>\S*))?(?:\s|$)"
)
_CONTENT_ID_PATTERN = re.compile(rb"^content-id:\s*+<([^<>]{0,999})>", re.IGNORECASE | re.MULTILINE)
_API_KEY_PATTERN = re.compile(rb"^x-goog-api-key:[ \t]*+(\S+)", re.IGNORECASE | re.MULTILINE)


class _BatchCall(NamedTuple):
    content_id: bytes
    path: str
    secret: bytes  # Empty if the call uses the API key of the batch request.
    body: bytes


async def _handle_batch(
    context: Context, scope: Scope, receive: Receive, path_prefix: str
) -> RawResponse:
    """Run the calls in order, and return their responses as multipart/mixed."""
    boundary = f"batch_{secrets.token_hex(16)}".encode()
    response_parts = []
    try:
        body = await read_body(scope, receive, context.settings.max_body_bytes)
        calls = await run_in_thread_if_large(
            len(body), _parse_batch, body, get_header(scope, b"content-type")
        )
        # One invalid key fails the whole batch. Otherwise a request could test 1,000 keys.
        keys_by_secret = {
            secret: await authenticate_request(
                context, scope, secret or perspective.get_secret(scope, path_prefix)
            )
            for secret in {call.secret for call in calls}
        }
        max_response_bytes = context.settings.max_reply_bytes
        response_bytes = 0
        for call in calls:
            key = keys_by_secret[call.secret]
            response = await perspective.call_method(context, key, call.path, call.body)
            response_parts.append(_serialize_part(boundary, call.content_id, response))
            response_bytes += len(response.body)
            if response_bytes > max_response_bytes:
                raise TooLargeError(
                    "reply_too_large",
                    f"The response exceeds the limit of {max_response_bytes:,} bytes. "
                    "Send fewer calls per batch.",
                )
            await reserve_memory(scope, len(response.body))
    except BayesgateError as error:
        return perspective.build_failure_response(error)
    content_type = (b"content-type", b"multipart/mixed; boundary=%b" % boundary)
    return RawResponse(b"".join([*response_parts, b"--%b--\r\n" % boundary]), (content_type,))


def _parse_batch(body: bytes, content_type: bytes) -> list[_BatchCall]:
    _, parameters = parse_options_header(content_type)
    boundary = parameters.get(b"boundary", b"")
    # The slice removes the preamble and the epilogue.
    parts = (b"\n" + body).split(b"\n--" + boundary, _MAX_CALLS + 2)[1:-1]
    if not boundary or not 0 < len(parts) <= _MAX_CALLS:
        raise InvalidError(
            "invalid_request", f"A batch must be multipart/mixed, with 1 to {_MAX_CALLS:,} parts."
        )
    return [_parse_call(part_number, part) for part_number, part in enumerate(parts, 1)]


def _parse_call(part_number: int, part: bytes) -> _BatchCall:
    """Parse a part, which consists of MIME headers, an HTTP request head and a request body."""
    sections = _BLANK_LINE_PATTERN.split(part, 2)
    part_headers, request_head, body = sections + [b""] * (3 - len(sections))
    request_line = _REQUEST_LINE_PATTERN.match(request_head[:_MAX_REQUEST_LINE_BYTES])
    if not request_line or request_line["path"].decode() not in perspective.METHOD_HANDLERS:
        raise InvalidError(
            "invalid_request", f"Part {part_number} is not a POST to analyze or suggestscore."
        )
    query = perspective.KEY_PARAMETER_PARSER.parse_fields(request_line["query"] or b"")
    secret = query.get(b"key", b"")
    if not secret and (key_match := _API_KEY_PATTERN.search(request_head)):
        secret = key_match[1]
    if id_match := _CONTENT_ID_PATTERN.search(part_headers):
        content_id = b" ".join(id_match[1].split())  # Undo the line folding of a long header.
    else:
        content_id = b"%d" % part_number
    return _BatchCall(content_id, request_line["path"].decode(), secret, body)


def _serialize_part(boundary: bytes, content_id: bytes, response: RawResponse) -> bytes:
    headers = [
        (b"Content-Type", b"application/json"),
        (b"Content-Length", b"%d" % len(response.body)),
    ]
    http_response = serialize_response(response.status_code, headers, response.body)
    template = b"--%b\r\nContent-Type: application/http\r\nContent-ID: <response-%b>\r\n\r\n%b\r\n"
    return template % (boundary, content_id, http_response)


ADAPTER_ROUTES = (AdapterRoute("POST", "/batch", _handle_batch),)
