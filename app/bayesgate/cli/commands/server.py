"""Commands that access the database directly, using the server's settings."""

from pathlib import Path

import click

lazy from bayesgate.server import back_up_database, run_server, run_worker


@click.command("serve")
@click.option("--host", default="127.0.0.1", show_default=True, help="Address to listen on.")
@click.option("--port", type=click.IntRange(0, 65535), default=8000, show_default=True)
@click.option(
    "--workers",
    "http_worker_count",
    type=click.IntRange(1),
    default=1,
    show_default=True,
    help="Number of HTTP processes.",
)
@click.option("--no-worker", is_flag=True, help="Run no training jobs; use `bayesgate worker`.")
def start_server(host: str, port: int, http_worker_count: int, no_worker: bool) -> None:
    """Migrate the database, serve HTTP and run training jobs."""
    run_server(host, port, http_worker_count, with_job_worker=not no_worker)


@click.command("worker")
def start_worker() -> None:
    """Run training jobs, without serving HTTP."""
    run_worker()


@click.command("backup")
@click.argument("path", type=click.Path(dir_okay=False, path_type=Path))
def write_backup(path: Path) -> None:
    """Write a consistent copy of a live SQLite database to PATH."""
    back_up_database(path)
