"""The outermost ASGI middleware: request ids, logging, metrics and dispatch past FastAPI."""

import logging
import re
import secrets
from collections.abc import Awaitable, Callable, Mapping, Sequence
from itertools import count
from time import perf_counter
from typing import NamedTuple

from fastapi import FastAPI, Response
from fastapi.routing import iter_route_contexts
from starlette.types import Message, Receive, Scope, Send

from bayesgate.api.errors import (
    build_error_response,
    build_internal_error_response,
    build_problem_response,
)
from bayesgate.api.headers import Headers, get_header
from bayesgate.api.memory_limiter import (
    MemoryLimiter,
    build_busy_error,
    has_memory_capacity,
    set_reservation,
)
from bayesgate.api.root_path import strip_root_path
from bayesgate.errors import BayesgateError
from bayesgate.logs import RequestLog
from bayesgate.services.context import Context

# A direct handler returns the JSON body of a 200 response.
type DirectHandler = Callable[[Context, Scope, Receive], Awaitable[bytes]]

# The ASGI extension that `server.http_protocol` provides to send a response in one socket write.
SINGLE_WRITE_EXTENSION = "bayesgate.single_write"
JSON_CONTENT_TYPE = (b"content-type", b"application/json")

_JSON_HEADERS: Headers = (JSON_CONTENT_TYPE,)
_NOSNIFF_HEADER = (b"x-content-type-options", b"nosniff")
_REQUEST_ID_PATTERN = re.compile(rb"[\w.:=-]{1,100}\Z")
_RESPONSE_CHUNK_BYTES = 2**18

logger = logging.getLogger(__name__)


class RawResponse(NamedTuple):
    """A response from an adapter. `RequestMiddleware` adds the Content-Length header."""

    body: bytes
    headers: Headers = _JSON_HEADERS
    status_code: int = 200


class AdapterRoute(NamedTuple):
    """A route that implements a third-party protocol.

    It also matches `path` behind a one-segment prefix, which is passed to `handler`, because some
    clients can send an API key only in the base URL.
    """

    method: str
    path: str
    handler: Callable[[Context, Scope, Receive, str], Awaitable[RawResponse]]


class RequestMiddleware:
    """Wraps the FastAPI application as plain ASGI middleware.

    Requests for `adapters`, and POST requests for a path in `direct_handlers`, bypass FastAPI,
    whose per-request overhead exceeds the cost of inference.
    """

    def __init__(
        self,
        api: FastAPI,
        context: Context,
        request_log: RequestLog,
        direct_handlers: Mapping[str, DirectHandler],
        adapters: Sequence[AdapterRoute],
    ) -> None:
        self.api = api
        self._context = context
        self._request_log = request_log
        self._memory_limiter = MemoryLimiter(context.settings)
        self._direct_handlers = direct_handlers
        self._adapters_by_path = {adapter.path: adapter for adapter in adapters}
        # These are never adapter prefixes: /models/batch addresses the model named "batch".
        api_paths = (route.path or "/" for route in iter_route_contexts(api.routes))
        self._reserved_prefixes = {path.split("/")[1] for path in api_paths}
        # A root path that starts like a route is ambiguous, so only the proxy can remove it.
        root_path = context.settings.root_path
        route_prefixes = self._reserved_prefixes | {
            path.split("/")[1] for path in self._adapters_by_path
        }
        is_strippable = root_path and root_path.split("/")[1] not in route_prefixes
        self._strippable_root_path = root_path if is_strippable else None
        self._request_id_prefix = secrets.token_hex(5)
        self._request_counter = count(1)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self.api(scope, receive, send)
            return
        start_time = perf_counter()
        scope["memory_limiter"] = self._memory_limiter
        request_id = self._get_or_generate_request_id(scope)
        request_id_header = (b"x-request-id", request_id.encode())
        if self._strippable_root_path:
            strip_root_path(scope, self._strippable_root_path)
        method = scope["method"]
        path = scope["path"]
        route_template = None
        sent_status = 0  # 0 until the response starts.

        def send_message(message: Message) -> Awaitable[None]:
            nonlocal sent_status
            if not sent_status:
                sent_status = message["status"]
                original_headers = message.get("headers", ())
                message["headers"] = [*original_headers, request_id_header, _NOSNIFF_HEADER]
            if len(message.get("body", b"")) > _RESPONSE_CHUNK_BYTES:
                return _send_in_chunks(scope, send, message)
            return send(message)

        direct_handler = None
        if method == "POST" and not scope["query_string"]:
            direct_handler = self._direct_handlers.get(path)
        try:
            if direct_handler:
                route_template = path
                body = await direct_handler(self._context, scope, receive)
                headers = _JSON_HEADERS
                status_code = 200
            elif adapter_match := self._match_adapter(path):
                adapter, prefix = adapter_match
                route_template = adapter.path
                if method != adapter.method:
                    await _build_method_error_response(adapter)(scope, receive, send_message)
                    return
                body, headers, status_code = await adapter.handler(
                    self._context, scope, receive, prefix
                )
            elif method == "GET":
                await self.api(scope, receive, self._wrap_send(scope, receive, send_message))
                return
            else:
                await self.api(scope, receive, send_message)
                return

            headers = [*headers, (b"content-length", b"%d" % len(body))]
            single_write = scope.get("extensions", {}).get(SINGLE_WRITE_EXTENSION)
            if single_write and len(body) <= _RESPONSE_CHUNK_BYTES:
                all_headers = [*headers, request_id_header, _NOSNIFF_HEADER]
                if single_write["send"](scope, status_code, all_headers, body):
                    sent_status = status_code
                    return
            await send_message(
                {"type": "http.response.start", "status": status_code, "headers": headers}
            )
            await send_message({"type": "http.response.body", "body": body})
        except Exception as error:
            response = _handle_exception(error, request_id)
            if not sent_status:
                await response(scope, receive, send_message)
        finally:
            if "reservation" in scope:
                set_reservation(scope, 0)
            # Record the template, because the actual path may contain ids or an API key.
            route_template = route_template or getattr(scope.get("route"), "path", "unmatched")
            duration = perf_counter() - start_time
            self._context.counters.record_request(method, route_template, sent_status, duration)
            self._request_log.log_request(request_id, method, route_template, sent_status, duration)

    def _match_adapter(self, path: str) -> tuple[AdapterRoute, str] | None:
        """Return the adapter for `path` and the path prefix ("" if none), or None."""
        if adapter := self._adapters_by_path.get(path):
            return adapter, ""
        prefix, slash, remainder = path[1:].partition("/")
        adapter = self._adapters_by_path.get(slash + remainder)
        if adapter and prefix not in self._reserved_prefixes:
            return adapter, prefix
        return None

    def _get_or_generate_request_id(self, scope: Scope) -> str:
        """Return the client's X-Request-ID if it is valid, or else a new id."""
        if request_id := get_header(scope, b"x-request-id", _REQUEST_ID_PATTERN):
            return request_id.decode()
        return f"{self._request_id_prefix}-{next(self._request_counter)}"

    def _wrap_send(self, scope: Scope, receive: Receive, send: Send) -> Send:
        """Wrap `send` to replace a large response with a 503 if the memory limit is reached.

        The size of a GET response is known only once it is in memory, so waiting for capacity
        would keep that memory allocated.
        """
        is_discarded = False

        async def send_or_discard(message: Message) -> None:
            nonlocal is_discarded
            content_length = int(dict(message.get("headers", ())).get(b"content-length", 0))
            if content_length > _RESPONSE_CHUNK_BYTES and not has_memory_capacity(scope):
                is_discarded = True
                response = build_error_response(build_busy_error(self._context.settings))
                await response(scope, receive, send)
            if not is_discarded:
                await send(message)

        return send_or_discard


def _handle_exception(error: Exception, request_id: str) -> Response:
    """Return the response for `error`, and log the error if it is unexpected."""
    if isinstance(error, BayesgateError):
        return build_error_response(error)
    if isinstance(error, MemoryError):
        detail = "The server ran out of memory. Split the request into smaller requests."
        return build_problem_response(503, "out_of_memory", detail)
    logger.error("Request failed", exc_info=error, extra={"fields": {"request_id": request_id}})
    return build_internal_error_response()


def _build_method_error_response(adapter: AdapterRoute) -> Response:
    detail = f"This route supports only the {adapter.method} method."
    return build_problem_response(405, "method_not_allowed", detail, {"Allow": adapter.method})


async def _send_in_chunks(scope: Scope, send: Send, message: Message) -> None:
    """Send a large body in chunks, keeping its size reserved until the client has read it.

    `send` applies back-pressure before each chunk, so the body is never copied in full to the
    transport's buffer, which the memory limiter does not count.
    """
    body = message["body"]
    set_reservation(scope, len(body))
    for offset in range(0, len(body), _RESPONSE_CHUNK_BYTES):
        chunk = body[offset : offset + _RESPONSE_CHUNK_BYTES]
        await send({**message, "body": chunk, "more_body": True})
    await send({**message, "body": b""})
