"""Structured logging: one JSON object per line on stderr, never with post text or an API key."""

import logging
import os
import select
import stat
import traceback
from collections import deque
from datetime import UTC, datetime
from typing import Any

import orjson

_STDERR_DESCRIPTOR = 2
_MAX_BUFFERED_LINES = 100_000


def configure_logging(level: str) -> None:
    """Send JSON logs to stderr: this package's from `level`, and libraries' from WARNING up."""
    level_number = logging.getLevelNamesMapping()[level.upper()]
    handler = logging.StreamHandler()
    handler.setFormatter(JsonFormatter())
    logging.basicConfig(level=max(level_number, logging.WARNING), handlers=[handler], force=True)
    logging.getLogger("bayesgate").setLevel(level_number)
    # This library's warnings include bytes of the malformed request body.
    logging.getLogger("python_multipart").disabled = True
    logging.captureWarnings(True)


class JsonFormatter(logging.Formatter):
    """Formats a record as JSON. Pass additional keys as `extra={"fields": {...}}`."""

    def format(self, record: logging.LogRecord) -> str:
        entry: dict[str, Any] = {
            "time": datetime.fromtimestamp(record.created, UTC),
            "level": record.levelname.lower(),
            "event": record.getMessage().strip(),
            "pid": record.process,
            **getattr(record, "fields", {}),
        }
        if record.exc_info and (error := record.exc_info[1]):
            # The exception message is omitted because it may contain post text.
            frames = traceback.extract_tb(error.__traceback__)
            entry["error"] = type(error).__name__
            entry["stack"] = [f"{frame.filename}:{frame.lineno} {frame.name}" for frame in frames]
        return orjson.dumps(entry).decode()


class RequestLog:
    """A buffered access log. It bypasses `logging`, which costs more than a classification.

    If writes to stderr block, the oldest buffered lines are dropped and requests are not delayed.
    """

    def __init__(self, level: str) -> None:
        self._is_verbose = level == "info"
        self._lines: deque[bytes] = deque(maxlen=_MAX_BUFFERED_LINES)

    def log_request(
        self, request_id: str, method: str, route: str, status: int, duration_seconds: float
    ) -> None:
        """Buffer a line for a request. Above the level `info`, only 5xx responses are logged."""
        if self._is_verbose or status >= 500:
            entry = {
                "time": datetime.now(UTC),
                "level": "info" if status < 500 else "error",
                "event": "request",
                "request_id": request_id,
                "method": method,
                "route": route,
                "status": status,
                "microseconds": int(duration_seconds * 1e6),
            }
            self._lines.append(orjson.dumps(entry, option=orjson.OPT_APPEND_NEWLINE))

    def flush(self) -> None:
        """Write the buffered lines to stderr.

        Processes may share a pipe, so each write to one is whole lines of at most PIPE_BUF bytes
        in total, which the kernel writes atomically.
        """
        lines = [self._lines.popleft() for _ in range(len(self._lines))]
        data = b"".join(lines)
        is_regular_file = stat.S_ISREG(os.fstat(_STDERR_DESCRIPTOR).st_mode)
        max_write_size = len(data) if is_regular_file else select.PIPE_BUF
        start = 0
        while start < len(data):
            stop = data.rindex(b"\n", start, start + max_write_size) + 1
            start += os.write(_STDERR_DESCRIPTOR, data[start:stop])
