"""Concurrency primitives: cross-process notification, periodic tasks and thread offloading."""

import logging
import select
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from anyio import CapacityLimiter, to_thread
from anyio.lowlevel import RunVar

from bayesgate.errors import UnavailableError

MAX_INLINE_BYTES = 16_384  # A request body of this size takes about a millisecond to process.

_JOIN_TIMEOUT_SECONDS = 5
_MAX_OFFLOAD_THREADS = 2  # More threads would only compete with small requests for the GIL.
_offload_limiter: RunVar[CapacityLimiter] = RunVar("offload_limiter")

logger = logging.getLogger(__name__)


class JobNotifier:
    """Wakes a job worker on the same host, which otherwise finds a new job at its next poll.

    It is shared with child processes, and uses no lock that a killed process could leave acquired.
    """

    def __init__(self) -> None:
        self._send_socket, self._receive_socket = socket.socketpair()
        self._send_socket.setblocking(False)
        self._receive_socket.setblocking(False)

    def notify(self) -> None:
        with suppress(BlockingIOError):  # The socket buffer is full: a notification is pending.
            self._send_socket.send(b"!")

    def wait(self, timeout_seconds: float) -> None:
        """Block until notified or until `timeout_seconds` have elapsed."""
        poller = select.poll()
        poller.register(self._receive_socket, select.POLLIN)
        if poller.poll(timeout_seconds * 1000):
            with suppress(BlockingIOError):
                self._receive_socket.recv(4096)

    def close(self) -> None:
        self._send_socket.close()
        self._receive_socket.close()


@contextmanager
def run_periodically(
    task_name: str, interval_seconds: float, task: Callable[[], object]
) -> Iterator[None]:
    """Call `task` on a thread every `interval_seconds` until the block exits.

    An exception does not stop the thread. Only the first failure and the recovery are logged.
    """
    stop_event = threading.Event()

    def run_loop() -> None:
        is_failing = False
        while not stop_event.wait(interval_seconds):
            try:
                task()
            except Exception as error:
                if not is_failing and isinstance(error, UnavailableError):
                    logger.warning("%s failed and will be retried: %s", task_name, error.detail)
                elif not is_failing:
                    logger.exception("%s failed", task_name)
                is_failing = True
            else:
                if is_failing:
                    logger.info("%s recovered", task_name)
                is_failing = False

    thread = threading.Thread(target=run_loop, name=task_name, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop_event.set()
        thread.join(_JOIN_TIMEOUT_SECONDS)


async def run_in_thread[T](function: Callable[..., T], *arguments: Any) -> T:
    """Call `function` on a worker thread, so that it does not block the event loop."""
    limiter = _offload_limiter.get(None)
    if limiter is None:
        limiter = CapacityLimiter(_MAX_OFFLOAD_THREADS)
        _offload_limiter.set(limiter)
    return await to_thread.run_sync(function, *arguments, limiter=limiter)


async def run_in_thread_if_large[T](
    byte_count: int, function: Callable[..., T], *arguments: Any
) -> T:
    """Call `function` inline, or on a worker thread if `byte_count` exceeds MAX_INLINE_BYTES."""
    if byte_count <= MAX_INLINE_BYTES:
        return function(*arguments)
    return await run_in_thread(function, *arguments)
