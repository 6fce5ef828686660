"""Fixtures for the service. Any test that needs a database runs on SQLite and on Postgres."""

import os
import secrets
import threading
from contextlib import closing, contextmanager

import pytest

from tests.support.processes import ADMIN_KEY, Launcher, build_auth_header

POSTGRES_URL = os.environ.get("BAYESGATE_TEST_POSTGRES_URL")


def pytest_addoption(parser):
    parser.addoption("--full", action="store_true", help="run the fault tests at full length")


def pytest_make_parametrize_id(val, argname):
    """Omit bytes from test ids: archives contain timestamps, and xdist needs stable ids."""
    return argname if isinstance(val, bytes) else None


@contextmanager
def create_postgres_database():
    import psycopg
    from sqlalchemy import make_url

    name = f"bayesgate_test_{secrets.token_hex(6)}"
    with psycopg.connect(POSTGRES_URL, autocommit=True) as admin:
        admin.execute(f"CREATE DATABASE {name} TEMPLATE template0 ENCODING 'UTF8'")
        try:
            yield make_url(POSTGRES_URL).set(database=name).render_as_string(hide_password=False)
        finally:
            admin.execute(f"DROP DATABASE {name} WITH (FORCE)")


@pytest.fixture(scope="session")
def postgres_url():
    if not POSTGRES_URL:
        pytest.skip("set BAYESGATE_TEST_POSTGRES_URL to test on Postgres")
    with create_postgres_database() as url:
        yield url


@pytest.fixture(params=["sqlite", "postgres"])
def database_url(request):
    """An empty database, not yet migrated. None selects SQLite in the data directory."""
    if request.param == "sqlite":
        return None
    import psycopg

    url = request.getfixturevalue("postgres_url")
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute("DROP SCHEMA public CASCADE; CREATE SCHEMA public")
    return url


@pytest.fixture
def overrides():
    """Settings for one test: `@pytest.mark.parametrize("overrides", [{"max_labels": 3}])`."""
    return {}


@pytest.fixture
def settings(tmp_path, database_url, overrides):
    from bayesgate.settings import Settings

    data_dir = tmp_path / "data"
    data_dir.mkdir(exist_ok=True)
    fast_settings = {
        "auto_train_delay_seconds": 0,
        "auto_train_cpu_share": 1,
        "log_level": "warning",
    }
    return Settings(
        data_dir=data_dir,
        database_url=database_url,
        admin_key=ADMIN_KEY,
        **(fast_settings | overrides),
    )


@pytest.fixture
def database(settings):
    from bayesgate.db.engine import Database
    from bayesgate.db.migrate import migrate_database

    with closing(Database(settings)) as database:
        migrate_database(database)
        yield database


@pytest.fixture
def context(settings, database):
    from bayesgate.concurrency import JobNotifier
    from bayesgate.services.context import build_context

    with closing(JobNotifier()) as job_notifier:
        yield build_context(settings, database, job_notifier)


@pytest.fixture
def worker(context):
    """A job worker that does nothing until a test calls `worker.run_next_job()`."""
    from bayesgate.services.context import build_context
    from bayesgate.services.training.worker import JobWorker

    return JobWorker(
        build_context(context.settings, context.database, context.job_notifier), "test"
    )


@pytest.fixture
def idle_client(context):
    """The API in this process, with the admin key. No worker runs its jobs."""
    from starlette.testclient import TestClient

    from bayesgate.api.application import create_app

    with TestClient(create_app(context), headers=build_auth_header(ADMIN_KEY)) as client:
        yield client


@pytest.fixture
def client(idle_client, context, worker):
    """The API in this process, with the admin key, and a thread that runs its jobs."""
    stop = threading.Event()
    thread = threading.Thread(target=worker.run_until_stopped, args=(stop.is_set,))
    thread.start()
    yield idle_client
    stop.set()
    context.job_notifier.notify()
    thread.join()


@pytest.fixture
def launch(tmp_path, database_url):
    with closing(Launcher(tmp_path, database_url)) as launcher:
        yield launcher


@pytest.fixture
def server(launch):
    """A real `bayesgate serve`, with `.url`, `.key`, `.env` and a `.client` that has the key."""
    return launch.serve()
