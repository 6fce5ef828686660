"""The supervisor, which starts child processes, restarts them on exit and stops them in order."""

import logging
import multiprocessing
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from typing import Any

from bayesgate import logs
from bayesgate.errors import UnavailableError
from bayesgate.settings import Settings

# The supervisor has no threads or open connections, so forking is safe on Linux. It saves each
# child half a second of imports.
_PROCESS_CONTEXT: Any = multiprocessing.get_context("fork" if sys.platform == "linux" else "spawn")
_POLL_INTERVAL_SECONDS = 0.1
_MIN_RESTART_INTERVAL_SECONDS = 1
_SHUTDOWN_GRACE_SECONDS = 3
_ORPHAN_POLL_INTERVAL_SECONDS = 0.2
_ORPHAN_GRACE_SECONDS = 1

logger = logging.getLogger(__name__)


@dataclass
class ChildProcess:
    """The specification and state of a supervised process.

    The process runs `target(notify_ready, *arguments)`. `target` must call `notify_ready` once it
    has started, and exit on SIGTERM.
    """

    name: str
    target: Callable[..., None]
    arguments: tuple[Any, ...]
    is_http_worker: bool
    process: BaseProcess | None = None
    started_at: float = float("-inf")
    has_been_ready: bool = False


class Supervisor:
    """Keeps `children` running until SIGTERM or SIGINT."""

    def __init__(self, children: Sequence[ChildProcess], settings: Settings) -> None:
        self._children = children
        self._settings = settings
        # Startup waits for the HTTP workers or, if there are none, for all children.
        self._required_children = [child for child in children if child.is_http_worker] or children
        self._ready_reader, self._ready_writer = _PROCESS_CONTEXT.Pipe(duplex=False)
        self._stop_signal_count = 0

    def run_until_stopped(
        self, on_ready: Callable[[], None], on_stop: Callable[[], None] | None = None
    ) -> None:
        """Supervise the children. Call `on_ready` after startup and `on_stop` before shutdown."""
        logs.configure_logging(self._settings.log_level)
        for signal_number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(signal_number, self._handle_stop_signal)
        try:
            while not self._stop_signal_count and not self._is_ready():
                self._poll_children()
            if not self._stop_signal_count:
                on_ready()
            while not self._stop_signal_count:
                self._poll_children()
        finally:
            if on_stop:
                on_stop()
            # The job worker stops last, because a draining request may be waiting for a job.
            http_workers = [child for child in self._children if child.is_http_worker]
            job_workers = [child for child in self._children if not child.is_http_worker]
            http_timeout_seconds = self._settings.drain_seconds + _SHUTDOWN_GRACE_SECONDS
            self._stop_children(http_workers, http_timeout_seconds)
            self._stop_children(job_workers, _SHUTDOWN_GRACE_SECONDS)

    def _is_ready(self) -> bool:
        return all(child.has_been_ready for child in self._required_children)

    def _handle_stop_signal(self, *_: object) -> None:
        self._stop_signal_count += 1

    def _poll_children(self) -> None:
        """Start the children that are not running, then wait briefly for a ready notification."""
        for child_index, child in enumerate(self._children):
            if child.process and not child.process.is_alive():
                self._handle_child_exit(child, child.process.exitcode)
            seconds_since_start = time.monotonic() - child.started_at
            if not child.process and seconds_since_start > _MIN_RESTART_INTERVAL_SECONDS:
                self._start_child(child_index, child)
        if wait([self._ready_reader], _POLL_INTERVAL_SECONDS):
            self._children[self._ready_reader.recv()].has_been_ready = True

    def _start_child(self, child_index: int, child: ChildProcess) -> None:
        process = _PROCESS_CONTEXT.Process(
            target=_run_child,
            kwargs={
                "target": child.target,
                "arguments": child.arguments,
                "settings": self._settings,
                "ready_writer": self._ready_writer,
                "child_index": child_index,
                "supervisor_pid": os.getpid(),
            },
        )
        process.start()
        child.process = process
        child.started_at = time.monotonic()
        logger.info("%s started", child.name, extra={"fields": {"child": process.pid}})

    def _handle_child_exit(self, child: ChildProcess, exit_code: int | None) -> None:
        """Mark `child` for restart. Raise `UnavailableError` if it was required for startup."""
        child.process = None
        if self._stop_signal_count:
            return
        if not child.has_been_ready and child in self._required_children:
            raise UnavailableError("start_failed", f"{child.name} could not start; see the log.")
        level = logging.ERROR if exit_code else logging.INFO
        logger.log(level, "%s ended with code %s and will be restarted", child.name, exit_code)

    def _stop_children(self, children: Sequence[ChildProcess], timeout_seconds: float) -> None:
        """Send SIGTERM, then SIGKILL after `timeout_seconds` or a second stop signal."""
        processes = [child.process for child in children if child.process]
        for process in processes:
            process.terminate()
        deadline = time.monotonic() + timeout_seconds
        for process in processes:
            while (
                process.is_alive() and time.monotonic() < deadline and self._stop_signal_count < 2
            ):
                process.join(_POLL_INTERVAL_SECONDS)
            process.kill()
            process.join()


def _run_child(
    *,
    target: Callable[..., None],
    arguments: tuple[Any, ...],
    settings: Settings,
    ready_writer: Connection,
    child_index: int,
    supervisor_pid: int,
) -> None:
    """Set up signal handling and logging in a child process, then call `target`."""
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    # Ctrl-C signals the whole process group, and only the supervisor handles it.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # Parallelism comes from processes.
    logs.configure_logging(settings.log_level)
    threading.Thread(target=_exit_when_orphaned, args=(supervisor_pid,), daemon=True).start()
    try:
        target(lambda: ready_writer.send(child_index), *arguments)
    except Exception:
        logger.exception("Child process failed")
        sys.exit(1)


def _exit_when_orphaned(supervisor_pid: int) -> None:
    """Poll the parent PID, and terminate this process once it is not `supervisor_pid`.

    A supervisor that receives SIGKILL cannot stop its children.
    """
    while os.getppid() == supervisor_pid:
        time.sleep(_ORPHAN_POLL_INTERVAL_SECONDS)
    os.kill(os.getpid(), signal.SIGTERM)
    time.sleep(_ORPHAN_GRACE_SECONDS)
    os._exit(1)
