"""HTTP requests with retries. Every failure is raised as a BayesgateError."""

import json
import os
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import IO, Any
from urllib.parse import quote

import httpx2
import orjson

from bayesgate.errors import (
    STATUS_BY_ERROR_TYPE,
    BayesgateError,
    UnavailableError,
    decode_remedies,
)

# Takes a description of the current stage, and its completed fraction from 0 to 1.
type ProgressCallback = Callable[[str, float], None]
# Called once for each attempt, because a streamed body is consumed by sending it.
type _BodyFactory = Callable[[], bytes | Iterable[bytes] | None]

_CHUNK_BYTES = 2**18
_CONNECT_TIMEOUT_SECONDS = 10
_MAX_RETRY_DELAY_SECONDS = 60
_ERROR_TYPE_BY_STATUS = {status: error_type for error_type, status in STATUS_BY_ERROR_TYPE.items()}


def build_path(*segments: str | int) -> str:
    """Join percent-encoded `segments`. Dots are encoded too, so `..` cannot change the route."""
    encoded_segments = (quote(str(segment), safe="", errors="replace") for segment in segments)
    return "".join(f"/{segment.replace('.', '%2E')}" for segment in encoded_segments)


class Transport:
    """A connection pool for one server. It does not follow redirects."""

    def __init__(
        self, url: str, api_key: str, timeout: float | None, max_retries: int, trust_env: bool
    ) -> None:
        self._url = url
        self._max_retries = max_retries
        self._http_client = httpx2.Client(
            base_url=url,
            headers={b"Authorization": f"Bearer {api_key.strip()}".encode()},
            timeout=httpx2.Timeout(timeout, connect=_CONNECT_TIMEOUT_SECONDS),
            trust_env=trust_env,
        )

    def close(self) -> None:
        self._http_client.close()

    def request_json(
        self,
        method: str,
        path: str,
        body: Any = None,
        query: Mapping[str, Any] | None = None,
        *,
        is_idempotent: bool = False,
    ) -> Any:
        """Send `body` as JSON, and return the decoded response.

        `is_idempotent` marks a POST that is safe to repeat; the other methods always are.
        """
        content = None if body is None else encode_json(body)
        headers = {"Content-Type": "application/json"}
        is_repeatable = is_idempotent or method != "POST"
        with self._send_request(
            method, path, query, headers, lambda: content, is_repeatable
        ) as response:
            return self._decode_json(response)

    def iter_items(self, path: str, query: Mapping[str, Any] | None = None) -> Iterator[Any]:
        """Yield the items of the list at `path`, requesting each page when it is needed."""
        page_query = dict(query or {})
        while True:
            page = self.request_json("GET", path, query=page_query)
            yield from page["items"]
            if page["next"] is None:
                return
            page_query["cursor"] = page["next"]

    def upload_file(
        self,
        path: str,
        file: IO[bytes],
        query: Mapping[str, Any],
        report_progress: ProgressCallback | None,
        idempotency_key: str | None = None,
    ) -> Any:
        """POST the rest of `file` as a stream, and return the decoded response."""
        start_offset = file.tell() if file.seekable() else None
        total_bytes = 0 if start_offset is None else file.seek(0, os.SEEK_END) - start_offset

        def read_chunks() -> Iterator[bytes]:
            if start_offset is not None:
                file.seek(start_offset)
            sent_bytes = 0
            while chunk := file.read(_CHUNK_BYTES):
                sent_bytes += len(chunk)
                if report_progress:
                    report_progress("Uploading", sent_bytes / total_bytes if total_bytes else 0)
                yield chunk
            if report_progress:
                report_progress("Uploaded; waiting for the server", 1)

        headers = {}
        if total_bytes:  # It lets the server reject an oversized file before reading it.
            headers["Content-Length"] = str(total_bytes)
        if idempotency_key:
            headers["Idempotency-Key"] = idempotency_key
        with self._send_request(
            "POST",
            path,
            query,
            headers,
            read_chunks,
            is_repeatable=idempotency_key is not None,
            can_resend=start_offset is not None,
        ) as response:
            return self._decode_json(response)

    def download_file(self, path: str, file: IO[bytes], query: Mapping[str, Any]) -> None:
        """Stream the response body of GET `path` into `file`."""
        with self._send_request(
            "GET", path, query, {}, lambda: None, is_repeatable=True
        ) as response:
            file.writelines(response.iter_bytes())

    @contextmanager
    def _send_request(
        self,
        method: str,
        path: str,
        query: Mapping[str, Any] | None,
        headers: Mapping[str, str],
        create_body: _BodyFactory,
        is_repeatable: bool,
        can_resend: bool = True,
    ) -> Iterator[httpx2.Response]:
        """Yield a successful streaming response, retrying as `Retry-After` instructs."""
        params = {name: value for name, value in (query or {}).items() if value is not None}
        remaining_retries = self._max_retries if can_resend else 0
        try:
            while True:
                with self._http_client.stream(
                    method, path, params=params or None, headers=headers, content=create_body()
                ) as response:
                    if response.is_success:
                        yield response
                        return
                    error = self._parse_error(response)
                # The connection can be lost during a commit, so a 503 may follow a successful
                # write. Only `server_busy` guarantees that the request was not executed.
                is_safe = is_repeatable or error.code == "server_busy"
                delay_seconds = _parse_retry_after(response)
                if not is_safe or delay_seconds is None or not remaining_retries:
                    raise error
                remaining_retries -= 1
                time.sleep(delay_seconds)
        except httpx2.RequestError as error:
            detail = f"No response from {self._url} ({error}). Is `bayesgate serve` running there?"
            raise UnavailableError("no_answer", detail) from error

    def _parse_error(self, response: httpx2.Response) -> BayesgateError:
        """Convert a failed response, normally an RFC 9457 problem, to an error."""
        if response.headers.get("Content-Type") != "application/problem+json":
            return self._build_unexpected_response_error(response)
        problem = self._decode_json(response)
        error_type = _ERROR_TYPE_BY_STATUS.get(response.status_code, BayesgateError)
        return error_type(problem["code"], problem["cause"], *decode_remedies(problem["remedies"]))

    def _decode_json(self, response: httpx2.Response) -> Any:
        try:
            return orjson.loads(response.read() or "null")
        except ValueError:
            raise self._build_unexpected_response_error(response) from None

    def _build_unexpected_response_error(self, response: httpx2.Response) -> BayesgateError:
        status = f"{response.status_code} {response.reason_phrase}"
        detail = f"{self._url} returned {status}, which is not a bayesgate response. Check the URL."
        return UnavailableError("unexpected_answer", detail)


def encode_json(body: Any) -> bytes:
    """Serialize `body`, which may contain numpy values. NaN becomes null, a missing value."""
    try:
        return orjson.dumps(body, option=orjson.OPT_SERIALIZE_NUMPY, default=_convert_array)
    except orjson.JSONEncodeError:
        # orjson rejects integers over 64 bits and lone surrogates.
        return json.dumps(body, default=_convert_array).encode()


def _convert_array(value: Any) -> Any:
    """Convert an array that the encoder does not support, such as a strided one, to a list."""
    if not hasattr(value, "tolist"):
        raise TypeError(f"A value of type {type(value).__name__} cannot be sent as JSON.")
    return value.tolist()


def _parse_retry_after(response: httpx2.Response) -> int | None:
    """Return the delay that a 429 or 503 response asks for, or None if it is absent or too long."""
    value = response.headers.get("Retry-After", "")
    if response.status_code not in (429, 503) or not value.isdecimal():
        return None
    delay_seconds = int(value)
    return delay_seconds if delay_seconds <= _MAX_RETRY_DELAY_SECONDS else None
