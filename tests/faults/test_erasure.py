"""Erased text is absent from the database files of a running server."""

import sqlite3
from contextlib import closing
from pathlib import Path

import psycopg
import pytest

from tests.faults.postgres import TemporaryPostgres
from tests.support.api import (
    assert_success,
    classify_text,
    send_feedback,
    train_model,
    upload_and_train,
    upload_samples,
)
from tests.support.processes import Launcher, wait_until
from tests.support.samples import SAMPLES_PATH, build_numbered_records, build_record

REVIEW_ALL_POLICY = {"flag": ["spam"], "review_at": 0.0, "block_at": 1.0}
PURGE_PATH = "/models/m/stale-versions?rewrite=true"


def find_files_containing(directory, word):
    files = (path for path in directory.rglob("*") if path.is_file())
    return [path.name for path in files if word.encode() in path.read_bytes()]


def prepare_model(client):
    upload_and_train(client)
    assert_success(
        client.patch("/models/m", json={"policy": REVIEW_ALL_POLICY, "review_queue": True})
    )
    assert_success(client.patch("/models/m", json={"auto_train": False}))
    upload_samples(client, samples=build_numbered_records(2_000, "ham"))


def enqueue_post(client, text, **fields):
    assert classify_text(client, text, **fields)["action"] == "review"
    assert text in client.get("/models/m/review?kind=post").text


def store_sample_with_id(client, word):
    upload_samples(client, samples=[build_record(f"call {word} " * 2_000, "spam", "long")])
    return f"{SAMPLES_PATH}/long"


def store_replaced_text(client, word):
    upload_samples(client, samples=[build_record(f"call {word}", "ham", "edited")])
    send_feedback(client, "call me", "ham", id="edited")
    return f"{SAMPLES_PATH}?q={word}"


def store_pending_post_with_id(client, word):
    enqueue_post(client, f"call {word}", id="held")
    return f"{SAMPLES_PATH}/held"


def store_pending_post(client, word):
    enqueue_post(client, f"call {word}")
    return f"{SAMPLES_PATH}?q={word.upper()}"


def store_decided_post(client, word):
    enqueue_post(client, f"call {word}", id="decided")
    assert_success(client.post("/models/m/feedback", json={"id": "decided", "label": "ham"}))
    return f"{SAMPLES_PATH}/decided"


def store_author_posts(client, word):
    upload_samples(
        client, samples=[build_record(f"{word} {n}", "ham") | {"author": "u7"} for n in range(300)]
    )
    enqueue_post(client, f"call {word}", author="u7")
    return f"{SAMPLES_PATH}?author=u7"


def store_upload(client, word):
    receipt = upload_samples(
        client, samples=[build_record(f"{word} {n}", "ham") for n in range(300)]
    )
    return f"/models/m/uploads/{receipt['upload']}"


# Each stores a word, and returns the path that erases it.
CASES = [
    store_sample_with_id,
    store_replaced_text,
    store_pending_post_with_id,
    store_pending_post,
    store_decided_post,
    store_author_posts,
    store_upload,
]


@pytest.fixture(scope="module")
def sqlite_server(tmp_path_factory):
    directory = tmp_path_factory.mktemp("erasure")
    with closing(Launcher(directory, None)) as launcher:
        client = launcher.serve().client
        prepare_model(client)
        yield client, directory / "data"


@pytest.mark.parametrize("case", CASES)
def test_sqlite_erases_text_before_responding(sqlite_server, case):
    client, directory = sqlite_server
    word = f"secret_{case.__name__}"
    route = case(client, word)
    assert find_files_containing(directory, word)
    assert_success(client.delete(route))
    assert find_files_containing(directory, word) == []


def test_sqlite_erases_queue_when_it_is_disabled(sqlite_server):
    client, directory = sqlite_server
    enqueue_post(client, "call secret_queue")
    assert find_files_containing(directory, "secret_queue")
    assert_success(client.patch("/models/m", json={"review_queue": False}))
    assert find_files_containing(directory, "secret_queue") == []
    assert_success(client.patch("/models/m", json={"review_queue": True}))


def test_sqlite_erases_text_after_long_read_transaction_ends(sqlite_server):
    client, directory = sqlite_server
    route = store_sample_with_id(client, "secret_read")
    with closing(sqlite3.connect(directory / "bayesgate.db", isolation_level=None)) as reader:
        reader.execute("BEGIN")
        reader.execute("SELECT count(*) FROM samples").fetchall()
        assert_success(client.delete(route))
    wait_until(lambda: not find_files_containing(directory, "secret_read"), timeout_seconds=20)


def test_sqlite_purge_erases_stale_versions_and_index_pages(sqlite_server):
    client, directory = sqlite_server
    authored_records = [
        build_record(f"zq{n % 9}zq now {n}", "spam") | {"author": f"who{n % 9}"}
        for n in range(9_000)
    ]
    upload_samples(client, samples=authored_records)
    trained_version = train_model(client, promote="always")["version"]
    assert classify_text(client, "zq3zq", version=trained_version)["basis"] == "evidence"
    for number in range(9):
        assert (
            trained_version
            in assert_success(client.delete(f"{SAMPLES_PATH}?author=who{number}"))["stale_versions"]
        )
    train_model(client, promote="always")
    purge = assert_success(client.delete(PURGE_PATH))
    assert trained_version in purge["removed"] and purge["rewritten"]
    assert client.get(f"/models/m/versions/{trained_version}/export").status_code == 404
    assert (
        find_files_containing(directory, "zq3zq") == find_files_containing(directory, "who3") == []
    )


def test_unprivileged_postgres_role_erases_tables_but_not_wal(postgres_url, tmp_path):
    with (
        closing(TemporaryPostgres()) as postgres,
        psycopg.connect(postgres.url, autocommit=True) as admin,
    ):
        admin.execute("CREATE ROLE site LOGIN")
        admin.execute("CREATE DATABASE site OWNER site")
        [directory] = map(Path, admin.execute("SHOW data_directory").fetchone())
        url = postgres.url.replace("postgres@", "site@").removesuffix("postgres") + "site"

        def find_secret_in_tables():
            admin.execute("CHECKPOINT")  # Flushes dirty pages to the files.
            return find_files_containing(directory / "base", "secret_")

        with closing(Launcher(tmp_path, url)) as launcher, psycopg.connect(url) as site:
            client = launcher.serve().client
            prepare_model(client)
            routes = [case(client, f"secret_{case.__name__}") for case in CASES]
            site.execute("ANALYZE")  # It must not copy posts into pg_statistic.
            site.commit()
            for route in routes:
                assert_success(client.delete(route))
            assert find_secret_in_tables()

            site.execute("SELECT count(*) FROM samples")
            assert not assert_success(client.delete(PURGE_PATH))["rewritten"]
            site.rollback()
            assert assert_success(client.delete(PURGE_PATH))["rewritten"]
            assert find_secret_in_tables() == []
            assert find_files_containing(directory / "pg_wal", "secret_")


@pytest.mark.parametrize("database_url", ["postgres"], indirect=True)
def test_postgres_rewrite_is_not_reported_while_a_snapshot_keeps_erased_rows(client, database_url):
    upload_samples(client, samples=[build_record(f"post {n}", "ham", f"id{n}") for n in range(9)])
    with psycopg.connect(database_url) as reader:
        reader.isolation_level = psycopg.IsolationLevel.REPEATABLE_READ
        reader.execute("SELECT 1")  # It takes a snapshot, but no table lock.
        assert_success(client.delete(f"{SAMPLES_PATH}/id1"))
        assert not assert_success(client.delete(PURGE_PATH))["rewritten"]
    wait_until(lambda: assert_success(client.delete(PURGE_PATH))["rewritten"])


@pytest.mark.parametrize("database_url", ["postgres"], indirect=True)
def test_postgres_planner_statistics_contain_no_id_or_author(client, database_url):
    prepare_model(client)
    for number in range(4):
        enqueue_post(client, f"post {number}", id=f"secret{number}", author="secret-")
    for post_id in ("secret0", "secret1"):
        assert_success(client.post("/models/m/feedback", json={"id": post_id, "label": "ham"}))
    with psycopg.connect(database_url, autocommit=True) as connection:
        connection.execute("ANALYZE")
        query = "SELECT tablename, attname FROM pg_stats WHERE pg_stats::text ~ 'secret[0-9-]'"
        assert connection.execute(query).fetchall() == []
