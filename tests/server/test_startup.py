"""Startup either succeeds, or fails with a one-line error that has the cause and no secret."""

import os
import secrets
import socket
import sqlite3
from contextlib import closing
from pathlib import Path
from urllib.parse import quote

import psycopg
import pytest

from bayesgate.db.engine import parse_database_address
from bayesgate.errors import BayesgateError
from bayesgate.server.startup import ensure_writable_kernel_cache, prepare_database
from bayesgate.settings import Settings
from tests.conftest import POSTGRES_URL, create_postgres_database
from tests.support.processes import Launcher

PASSWORD = "hun@ter/2:x#y?z%"


@pytest.fixture
def postgres():
    """Yield a superuser connection to a new database."""
    if not POSTGRES_URL:
        pytest.skip("set BAYESGATE_TEST_POSTGRES_URL to test on Postgres")
    with create_postgres_database() as url, psycopg.connect(url, autocommit=True) as connection:
        yield connection


@pytest.fixture
def closed_port():
    with socket.socket() as bound_socket:
        bound_socket.bind(("127.0.0.1", 0))
        yield bound_socket.getsockname()[1]


@pytest.fixture
def prepare_database_at(tmp_path):
    return lambda url: prepare_database(Settings(data_dir=tmp_path, database_url=url))


@pytest.fixture
def get_startup_error(tmp_path):
    """Return a function that runs `serve` with a database URL and returns its error message."""

    def run_failing_server(url):
        with closing(Launcher(tmp_path, url)) as launcher:
            process = launcher.start("serve", "--port", 0)
            assert process.popen.wait(60) == 1
        [line] = process.output.splitlines()
        assert "hun" not in line and "ter/2" not in line
        return line

    return run_failing_server


def build_postgres_url(postgres, *, credentials=None, hosts=None, database=None, query=""):
    info = postgres.info
    credentials = credentials or f"{info.user}:{quote(info.password or PASSWORD, safe='')}"
    hosts = f"{info.host}:{info.port}" if hosts is None else hosts
    return f"postgresql://{credentials}@{hosts}/{database or info.dbname}{query}"


def is_migrated(postgres, schema="public"):
    return postgres.execute(f"SELECT to_regclass('{schema}.models')").fetchone() != (None,)


def test_unsupported_sqlite_version_is_rejected(prepare_database_at, monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 34, 1))
    with pytest.raises(BayesgateError, match=r"needs 3\.35 or later"):
        prepare_database_at(None)


def test_missing_create_privilege_error_suggests_grant(
    postgres, prepare_database_at, get_startup_error
):
    user = f"bayesgate_test_{secrets.token_hex(6)}"
    postgres.execute(f"CREATE ROLE {user} LOGIN PASSWORD '{PASSWORD}'")
    try:
        postgres.execute("REVOKE CREATE ON SCHEMA public FROM PUBLIC")
        url = build_postgres_url(postgres, credentials=f"{user}:{PASSWORD}")
        assert "GRANT CREATE ON SCHEMA public" in get_startup_error(url)
        postgres.execute(f"GRANT CREATE ON SCHEMA public TO {user}")
        prepare_database_at(url)
        assert is_migrated(postgres)
    finally:
        postgres.execute(f"DROP OWNED BY {user} CASCADE; DROP ROLE {user}")


def test_latin1_database_is_rejected(postgres, get_startup_error):
    name = f"bayesgate_test_{secrets.token_hex(6)}"
    postgres.execute(f"CREATE DATABASE {name} TEMPLATE template0 ENCODING 'LATIN1' LOCALE 'C'")
    try:
        assert "encoding is LATIN1" in get_startup_error(
            build_postgres_url(postgres, database=name)
        )
    finally:
        postgres.execute(f"DROP DATABASE {name} WITH (FORCE)")


def test_url_accepts_multiple_hosts_and_pgbouncer_parameter(
    postgres, prepare_database_at, closed_port
):
    hosts = f"127.0.0.1:{closed_port},{postgres.info.host}:{postgres.info.port}"
    prepare_database_at(
        build_postgres_url(postgres, hosts=hosts, query="?pgbouncer=true&connect_timeout=9")
    )
    assert is_migrated(postgres)


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("postgres://%2Frun%2Fpg/d", {"host": "/run/pg", "dbname": "d"}),
        ("postgresql://u@/d?host=/run/pg", {"user": "u", "host": "/run/pg", "dbname": "d"}),
        (f"postgresql://u:{PASSWORD}@h", {"user": "u", "password": PASSWORD, "host": "h"}),
        ("postgresql+psycopg://u:a%40b@h\n", {"user": "u", "password": "a@b", "host": "h"}),
        ("postgresql://[::1]:5/?user=a@b", {"user": "a@b", "host": "::1", "port": "5"}),
    ],
)
def test_postgres_url_is_parsed_into_connection_parameters(url, expected):
    assert parse_database_address(Settings(database_url=url)).parameters == expected


def test_invalid_url_error_omits_password(get_startup_error, closed_port, tmp_path):
    server = f"127.0.0.1:{closed_port}"
    assert "refused" in get_startup_error(f"postgresql://u:{PASSWORD}@{server}/d")
    assert "No such file" in get_startup_error(f"postgresql://u:{PASSWORD}@/d?host={tmp_path}")
    for url, cause in [
        (f"postgresql://u:hunter@{server}/d?schema=app", "parameter schema"),
        (f"postgresql://u:x?hunter=2@{server}/d", "must look like"),
        ("postgresql://u:hunter/d", "must look like"),
    ]:
        with pytest.raises(BayesgateError, match=cause) as exception_info:
            parse_database_address(Settings(database_url=url))
        assert "hunter" not in str(exception_info.value)


@pytest.mark.parametrize("revision", ["ab12cd34", "0001"])
def test_foreign_alembic_version_is_rejected_unless_schema_is_separate(
    postgres, prepare_database_at, revision
):
    postgres.execute(f"CREATE TABLE alembic_version AS SELECT text '{revision}' AS version_num")
    with pytest.raises(BayesgateError, match="another program's"):
        prepare_database_at(build_postgres_url(postgres))
    postgres.execute("CREATE SCHEMA bayesgate")
    prepare_database_at(build_postgres_url(postgres, query="?options=-csearch_path=bayesgate"))
    assert is_migrated(postgres, "bayesgate") and not is_migrated(postgres)


def test_foreign_tables_are_reported(postgres, prepare_database_at, tmp_path):
    postgres.execute("CREATE TABLE jobs ()")
    with pytest.raises(BayesgateError, match=r"jobs.*another program's"):
        prepare_database_at(build_postgres_url(postgres))
    with closing(sqlite3.connect(tmp_path / "bayesgate.db")) as sqlite_connection:
        sqlite_connection.execute(
            "CREATE TABLE alembic_version AS SELECT 'ab12cd34' AS version_num"
        )
    with pytest.raises(BayesgateError, match="another program's"):
        prepare_database_at(None)


def test_read_only_kernel_cache_is_copied(tmp_path, monkeypatch):
    (tmp_path / "text").mkdir()
    (tmp_path / "text" / "kernel.nbi").write_text("built")
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(os, "access", lambda path, _: path != str(tmp_path))  # root ignores modes.
    with ensure_writable_kernel_cache():
        copy_directory = Path(os.environ["NUMBA_CACHE_DIR"])
        assert (
            copy_directory != tmp_path
            and (copy_directory / "text" / "kernel.nbi").read_text() == "built"
        )
    assert not copy_directory.exists()
