"""The write-ahead journal, and the limits of the queue that it is loaded into."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from bayesgate.errors import UnavailableError
from bayesgate.services.context import build_context
from bayesgate.services.traffic import journal_loader, writer
from bayesgate.services.traffic.journal_loader import load_journal
from bayesgate.serving import journal
from tests.support.api import assert_success, classify_text
from tests.support.review import (
    MODEL_PATH,
    list_pending_values,
    read_decision_feed,
    record_posts,
    update_settings,
)
from tests.support.samples import count_table_rows


def restart_process(context):
    return build_context(context.settings, context.database, context.job_notifier)


def test_torn_record_does_not_affect_its_neighbours(review_client, remote_replica):
    record_posts(remote_replica, "before")
    [path] = remote_replica.journal.directory.iterdir()
    path.write_bytes(path.read_bytes() + path.read_bytes()[:-1])
    record_posts(remote_replica, "after")
    load_journal(restart_process(remote_replica))
    assert list_pending_values(review_client, "copies") == [1, 1]
    assert not list(remote_replica.journal.directory.iterdir())


@pytest.mark.parametrize("failing_step", [(journal_loader, "yield_write_lock"), (Path, "unlink")])
def test_interrupted_load_resumes_without_duplicates(
    review_client, remote_replica, monkeypatch, failing_step
):
    def raise_outage(*_arguments):
        raise UnavailableError("database_unavailable", "Test outage.")

    monkeypatch.setattr(journal, "_CHUNK_BYTES", 10)
    for text in ("one", "two", "three"):
        record_posts(remote_replica, text)
    with monkeypatch.context() as patch, pytest.raises(UnavailableError):
        patch.setattr(*failing_step, raise_outage)
        load_journal(remote_replica)
    record_posts(remote_replica, "four")
    load_journal(restart_process(remote_replica))
    assert list_pending_values(review_client, "copies") == [1, 1, 1, 1]


def test_concurrent_appends_and_loads_store_each_post_once(review_client, context, replica):
    def append_posts(process_context):
        for _ in range(150):
            assert not record_posts(process_context, "same").unqueued_rows

    with ThreadPoolExecutor() as pool:
        futures = [pool.submit(append_posts, process) for process in (context, replica)]
        while not all(future.done() for future in futures):
            load_journal(replica)
    assert [future.result() for future in futures] == [None, None]
    assert list_pending_values(review_client, "copies") == [300]


@pytest.mark.parametrize("overrides", [{"journal_bytes": 500}])
def test_unrecorded_post_is_reported_and_revokes_its_earlier_text(review_client, context):
    update_settings(review_client, policy={"flag": ["spam"], "review_at": 0, "block_at": "never"})
    assert "queued" not in classify_text(review_client, "mild", id="x")
    assert list_pending_values(review_client) == ["mild"]
    assert classify_text(review_client, "abuse " * 100, id="x")["queued"] is False
    batch = {"model": "m", "items": [{"text": "hello"}] * 100}
    results = assert_success(review_client.post("/classify/batch", json=batch))["results"]
    assert [result["queued"] for result in results] == [False] * 100
    assert 'bayesgate_unqueued_posts_total{model="m"} 101.0' in review_client.get("/metrics").text
    writer.flush_traffic(context)
    assert read_decision_feed(review_client) == [("x", None, "pushed_out")]


def test_journal_of_a_deleted_model_is_discarded(review_client, remote_replica):
    record_posts(remote_replica, "text")
    assert_success(review_client.delete(MODEL_PATH))
    load_journal(remote_replica)
    assert remote_replica.journal.get_size() == 0


def test_flood_does_not_evict_older_posts(review_client, context):
    record_posts(context, ("older", "old"), flush=True)
    record_posts(context, *[(f"flood {index}", index) for index in range(10_000)])
    assert list_pending_values(review_client)[0] == "older"
    assert read_decision_feed(review_client) == [("9999", None, "pushed_out")]


@pytest.mark.parametrize("overrides", [{"review_queue_bytes": 100_000}])
def test_large_posts_fill_at_most_half_of_the_queue_bytes(review_client, context):
    record_posts(context, *[(f"{index}" + "x" * 20_000, index) for index in range(5)], flush=True)
    record_posts(context, *[f"{index}" + "y" * 5_000 for index in range(20)], flush=True)
    assert read_decision_feed(review_client, "id") == [("2",), ("3",), ("4",)]
    assert count_table_rows(context, "review_cards") == 2 + 11
