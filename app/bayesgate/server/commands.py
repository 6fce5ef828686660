"""Implementations of `bayesgate serve`, `bayesgate worker` and `bayesgate backup`."""

import secrets
import socket
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

from bayesgate.concurrency import JobNotifier
from bayesgate.db.engine import Database
from bayesgate.errors import ConflictError, InvalidError, NotFoundError, UnavailableError
from bayesgate.server.startup import (
    ensure_writable_kernel_cache,
    format_banner,
    load_admin_key,
    prepare_database,
)
from bayesgate.server.supervisor import ChildProcess, Supervisor
from bayesgate.server.workers import run_http_worker, run_job_worker
from bayesgate.settings import Settings, read_settings

_LOOPBACK_BY_WILDCARD = {"0.0.0.0": "127.0.0.1", "::": "::1"}
_LISTEN_BACKLOG = 2048


def run_server(host: str, port: int, worker_count: int, with_job_worker: bool) -> None:
    """Migrate the database, then serve HTTP in `worker_count` processes until SIGTERM or SIGINT."""
    environment_settings = read_settings()
    prepare_database(environment_settings)
    settings = load_admin_key(environment_settings)
    with ensure_writable_kernel_cache(), ExitStack() as stack:
        listener = stack.enter_context(_create_listener(host, port))
        job_notifier = stack.enter_context(closing(JobNotifier()))
        url = _format_listener_url(listener)
        stack.enter_context(_publish_server_url(settings, url))
        metrics_directory = None
        if worker_count > 1:
            metrics_directory = Path(stack.enter_context(tempfile.TemporaryDirectory("-bayesgate")))
        http_arguments = (settings, listener, job_notifier, metrics_directory)
        children = [
            ChildProcess("HTTP worker", run_http_worker, http_arguments, is_http_worker=True)
            for _ in range(worker_count)
        ]
        if with_job_worker:
            children.append(_build_job_worker(settings, job_notifier, listener))
        Supervisor(children, settings).run_until_stopped(
            on_ready=lambda: print(format_banner(environment_settings, url), flush=True),
            on_stop=listener.close,
        )


def run_worker() -> None:
    """Migrate the database, then run training jobs until SIGTERM or SIGINT."""
    settings = read_settings()
    prepare_database(settings)
    with ensure_writable_kernel_cache(), closing(JobNotifier()) as job_notifier:
        child = _build_job_worker(settings, job_notifier, None)
        Supervisor([child], settings).run_until_stopped(
            on_ready=lambda: print("bayesgate is waiting for training jobs", flush=True)
        )


def back_up_database(backup_path: Path) -> None:
    """Copy the SQLite database, which may be in use, to a new file with mode 0600."""
    with closing(Database(read_settings())) as database:
        if database.file is None:
            raise InvalidError("not_sqlite", "The database is Postgres. Back it up with pg_dump.")
        if not database.file.is_file():
            raise NotFoundError(
                "no_database", f"There is no database at {database.file}. Set BAYESGATE_DATA_DIR."
            )
        if backup_path.exists():
            raise ConflictError("file_exists", f"{backup_path} already exists. Specify a new path.")
        try:
            # Rename atomically, so that an incomplete backup never appears at `backup_path`.
            with tempfile.TemporaryDirectory(".partial", dir=backup_path.parent) as directory:
                temporary_path = Path(directory, backup_path.name)
                temporary_path.touch(0o600)
                database.write_backup(temporary_path)
                temporary_path.rename(backup_path)
        except OSError as error:
            raise UnavailableError(
                "backup_failed", f"Cannot write {backup_path}: {error.strerror}."
            ) from None


def _build_job_worker(
    settings: Settings, job_notifier: JobNotifier, listener: socket.socket | None
) -> ChildProcess:
    worker_name = f"{socket.gethostname()}-{secrets.token_hex(4)}"
    arguments = (settings, job_notifier, worker_name, listener)
    return ChildProcess("Job worker", run_job_worker, arguments, is_http_worker=False)


def _create_listener(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family, backlog=_LISTEN_BACKLOG)
    except (OSError, OverflowError) as error:
        raise UnavailableError(
            "cannot_listen", f"Cannot listen on {host}:{port} ({error}). Change --host or --port."
        ) from None


def _format_listener_url(listener: socket.socket) -> str:
    """Return the URL at which a local client can reach `listener`."""
    address, port = listener.getsockname()[:2]
    address = _LOOPBACK_BY_WILDCARD.get(address, address)
    return f"http://[{address}]:{port}" if ":" in address else f"http://{address}:{port}"


@contextmanager
def _publish_server_url(settings: Settings, url: str) -> Iterator[None]:
    """Write `url` to `settings.url_file` for the CLI, and delete the file on exit."""
    with suppress(OSError):  # A full disk must not prevent serving the live versions.
        settings.url_file.write_text(url)
    try:
        yield
    finally:
        with suppress(OSError):
            # Another server with the same data directory may have overwritten the file.
            if settings.url_file.read_text() == url:
                settings.url_file.unlink()
