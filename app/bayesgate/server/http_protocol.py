"""uvicorn's HTTP/1.1 protocol, extended with limits and behaviour that it has no options for.

- Size limits on the request line, headers, trailers and chunk extensions.
- Back-pressure on pipelined requests.
- Progress tracking, from which `HttpServer` enforces the stall and keep-alive timeouts.
- Responses to clients that half-close the connection or offer a protocol upgrade.
- Protocol errors in problem+json format.
- Small responses in a single socket write.

This module depends on undocumented attributes of `HttpToolsProtocol`, `RequestResponseCycle` and
`FlowControl`. Compare it with their source before raising the upper bound on uvicorn.
"""

import asyncio
from collections.abc import Hashable
from itertools import chain
from time import monotonic

from httptools import HttpParserError, HttpParserUpgrade, HttpRequestParser
from uvicorn.protocols.http.flow_control import FlowControl
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol, RequestResponseCycle

from bayesgate.api.errors import build_problem_response
from bayesgate.api.headers import Headers, serialize_message, serialize_response
from bayesgate.api.middleware import SINGLE_WRITE_EXTENSION

_MAX_HEADER_BYTES = 64 * 1024
_MAX_HEADER_COUNT = 200  # A parsed header can use 30 times as much memory as its encoding.
# The parser consumes all of its input, so the chunk size bounds the number of queued requests.
_PARSE_CHUNK_BYTES = 4096
_PARSE_TIME_SLICE_SECONDS = 0.002
_MIN_BODY_PROGRESS_BYTES = 1024


class _BacklogFlowControl(FlowControl):
    """Keeps reading paused while there is unparsed data or a queued pipelined request.

    uvicorn would otherwise resume reading whenever the application calls `receive`.
    """

    has_backlog = False
    write_pause_count = 0  # Each new pause implies that the client drained the write buffer.

    def pause_writing(self) -> None:
        self.write_pause_count += 1
        super().pause_writing()

    def resume_reading(self) -> None:
        if self.read_paused and not self.has_backlog:
            super().resume_reading()


class BoundedHttpProtocol(HttpToolsProtocol):
    """One HTTP/1.1 connection with bounded memory use."""

    flow: _BacklogFlowControl
    # The request that the application is handling. `cycle` is the most recently parsed one.
    _active_cycle: RequestResponseCycle | None = None
    _unparsed_data: bytes | memoryview = b""
    _head_to_reparse = b""  # A request line and headers, with the Upgrade header removed.
    _request_count = 0
    _received_bytes = 0
    _header_start_offset = 0  # `_received_bytes` at the end of the last headers or body chunk.
    _last_progress: Hashable = None
    _last_progress_time = 0.0

    # asyncio.Protocol callbacks

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self.flow = _BacklogFlowControl(transport)

    def connection_lost(self, exc: Exception | None) -> None:
        self._disconnect_active_cycle()
        super().connection_lost(exc)

    def data_received(self, data: bytes | memoryview) -> None:
        if len(data) <= _PARSE_CHUNK_BYTES and not self.flow.has_backlog:
            self._parse_chunk(data)
            if self.pipeline:
                self._parse_backlog()
            return
        if self._unparsed_data:
            data = b"".join([self._unparsed_data, data])
        self._unparsed_data = memoryview(data)
        self._parse_backlog()

    def eof_received(self) -> bool:  # type: ignore[override]
        """Keep a half-closed connection open until its complete requests have responses."""
        if self.cycle is None or self.cycle.response_complete or self.cycle.more_body:
            self.transport.close()
        else:
            self.cycle.keep_alive = False
        return True

    # Parser and uvicorn callbacks

    def on_message_begin(self) -> None:
        self._request_count += 1
        super().on_message_begin()

    def on_headers_complete(self) -> None:
        """Start the request, or prepare to parse it again without its Upgrade header.

        httptools skips the body of a request that offers an upgrade, and Java's HTTP client
        offers one by default.
        """
        self._header_start_offset = self._received_bytes
        if self.parser.should_upgrade() and (method := self.parser.get_method()) != b"CONNECT":
            http_version = self.parser.get_http_version().encode()
            request_line = b"%b %b HTTP/%b" % (method, self.url, http_version)
            headers = [(name, value) for name, value in self.headers if name != b"upgrade"]
            self._head_to_reparse = serialize_message(request_line, headers)
            return
        self.scope["extensions"] = {SINGLE_WRITE_EXTENSION: {"send": self._try_single_write}}
        super().on_headers_complete()
        if not self.pipeline:
            self._active_cycle = self.cycle
        # uvicorn appends trailers to this list. Detach it so they never become request headers.
        self.headers = []

    def on_body(self, body: bytes) -> None:
        self._header_start_offset = self._received_bytes
        super().on_body(body)

    def on_message_complete(self) -> None:
        if not self._head_to_reparse:
            super().on_message_complete()

    def on_response_complete(self) -> None:
        """Start the next pipelined request, or resume reading.

        Unlike uvicorn, start no keep-alive timer: `HttpServer` closes idle connections.
        """
        if self.transport.is_closing():
            return
        if self.pipeline:
            self._active_cycle, _ = self.pipeline[-1]  # uvicorn pops from the right.
            super().on_response_complete()
            self._parse_backlog()
        else:
            self.flow.resume_reading()

    # Timeouts

    @property
    def is_idle(self) -> bool:
        """Whether the last response is complete and no further request has started."""
        return (
            self.cycle is not None
            and self.cycle.response_complete
            and self.cycle.scope is self.scope
            and not self.flow.write_paused
        )

    def measure_stall_seconds(self, now: float) -> float:
        """Return the time since a call to this method last observed progress by the client.

        Return 0 if the connection is not waiting for the client.
        """
        progress = self._get_client_progress()
        if progress is None or progress != self._last_progress:
            self._last_progress = progress
            self._last_progress_time = now
        return now - self._last_progress_time

    def _get_client_progress(self) -> Hashable:
        """Return a value that changes with client progress, or None if none is expected."""
        if self.flow.write_paused:
            buffered_bytes = self.transport.get_write_buffer_size()
            return "response", self._request_count, self.flow.write_pause_count, buffered_bytes
        if self.flow.has_backlog:
            return None
        cycle = self.cycle
        if cycle is None or cycle.response_complete:
            return "headers", self._request_count
        if cycle.more_body and not cycle.body and not cycle.waiting_for_100_continue:
            return "body", self._request_count, self._received_bytes // _MIN_BODY_PROGRESS_BYTES
        return None

    # Parsing

    def _parse_backlog(self) -> None:
        """Parse buffered data until a pipelined request is queued or the time slice ends."""
        deadline = monotonic() + _PARSE_TIME_SLICE_SECONDS
        while self._unparsed_data and not self.pipeline and not self.transport.is_closing():
            if monotonic() > deadline:
                self.loop.call_soon(self._parse_backlog)
                break
            chunk = self._unparsed_data[:_PARSE_CHUNK_BYTES]
            self._unparsed_data = self._unparsed_data[_PARSE_CHUNK_BYTES:]
            self._parse_chunk(chunk)
        if not self._unparsed_data:
            self._unparsed_data = b""  # An empty memoryview would keep its buffer allocated.
        if self.transport.is_closing():
            return
        self.flow.has_backlog = bool(self._unparsed_data or self.pipeline)
        if self.flow.has_backlog:
            self.flow.pause_reading()
        elif self.cycle is None or self.cycle.response_complete or not self.cycle.body:
            # With a buffered body, reading resumes when the application calls `receive`.
            self.flow.resume_reading()

    def _parse_chunk(self, chunk: bytes | memoryview) -> None:
        """Feed `chunk` to the parser, and reject a malformed request or oversized headers."""
        self._received_bytes += len(chunk)
        while chunk:
            try:
                self.parser.feed_data(chunk)
                break
            except HttpParserError:
                self._reject_request(
                    400,
                    "malformed_http",
                    "The request is not valid HTTP/1.1. Use http://, percent-encode the URL "
                    "and send exactly one Host header.",
                )
                return
            except HttpParserUpgrade as upgrade:
                body_offset = upgrade.args[0]
                chunk = self._head_to_reparse + chunk[body_offset:]
                self._head_to_reparse = b""
                self.parser = HttpRequestParser(self)
        header_bytes = self._received_bytes - self._header_start_offset
        if header_bytes > _MAX_HEADER_BYTES or len(self.headers or ()) > _MAX_HEADER_COUNT:
            self._reject_request(
                431,
                "headers_too_large",
                f"The URL and headers, or the trailers, exceed {_MAX_HEADER_BYTES:,} bytes "
                f"or {_MAX_HEADER_COUNT} lines.",
            )

    # Writing

    def _try_single_write(
        self, scope: object, status_code: int, headers: Headers, body: bytes
    ) -> bool:
        """Send a complete response in one socket write, and return whether it was sent.

        uvicorn writes the headers and the body separately, and each write costs more than
        inference. On False, the caller must use ASGI `send`, which handles flow control, closing
        the connection and invalid headers.
        """
        cycle = self.cycle
        if cycle.scope is not scope or cycle.disconnected or cycle.more_body:
            return False
        if self.flow.write_paused or not cycle.keep_alive:
            return False
        headers = [*cycle.default_headers, *headers]
        if not b"".join(chain.from_iterable(headers)).decode("latin-1").isprintable():
            return False
        self.transport.write(serialize_response(status_code, headers, body))
        cycle.response_started = True
        cycle.response_complete = True
        self.on_response_complete()
        return True

    def _reject_request(self, status_code: int, code: str, detail: str) -> None:
        """Send a problem+json response and close the connection."""
        response = build_problem_response(status_code, code, detail, {"Connection": "close"})
        body = bytes(response.body)
        self.transport.write(serialize_response(status_code, response.raw_headers, body))
        self.transport.close()
        self._disconnect_active_cycle()

    def _disconnect_active_cycle(self) -> None:
        """Make the active request receive `http.disconnect`, and discard its response.

        uvicorn does this only for the most recently parsed request. With pipelining, the active
        request would then write to a closed transport, for which uvloop raises `RuntimeError`.
        """
        cycle = self._active_cycle
        if cycle is not None and not cycle.response_complete:
            cycle.disconnected = True
            cycle.message_event.set()
