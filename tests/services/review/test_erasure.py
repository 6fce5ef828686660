"""Erasure deletes only one author's queued posts, in the database and in journals."""

import pytest

from bayesgate.domain.pagination import PageRequest
from bayesgate.services.samples.history import list_history
from bayesgate.services.traffic.journal_loader import load_journal
from tests.support.api import assert_success, send_feedback, upload_samples
from tests.support.review import MODEL_PATH, list_pending_values, read_decision_feed, record_posts

SAMPLES_PATH = f"{MODEL_PATH}/samples"


def erase_samples(client, **conditions):
    return assert_success(client.delete(SAMPLES_PATH, params=conditions))


def list_files_containing(context, content):
    files = [path for path in context.settings.data_dir.rglob("*") if path.is_file()]
    return [path for path in files if "shm" not in path.name and content in path.read_bytes()]


@pytest.mark.parametrize("fields", [{"id": "x"}, {}])
def test_feedback_with_text_inherits_the_author_of_its_post(review_client, context, fields):
    record_posts(context, ("my address", "x"), author="leaver")
    send_feedback(review_client, "my address", "ham", **fields)
    assert erase_samples(review_client, author="leaver")["deleted"] == 1


@pytest.mark.parametrize("path", ["?author=a", "/uploaded", "?label=other"])
def test_erasing_a_sample_keeps_another_post_with_its_text(review_client, context, path):
    sample = {"id": "uploaded", "text": "same", "label": "other", "author": "a"}
    upload_samples(review_client, samples=[sample])
    record_posts(context, ("same", "x"), author="b")
    assert_success(review_client.delete(SAMPLES_PATH + path))
    assert list_pending_values(review_client, "ids") == [["x"]]


@pytest.mark.parametrize("path", ["?author=leaver", "?q=MY+address", "/x"])
def test_erasure_applies_to_earlier_posts_in_the_journal_of_another_host(
    review_client, remote_replica, path
):
    record_posts(remote_replica, ("this is my Address", "x"), author="leaver")
    record_posts(remote_replica, ("unrelated", "y"), author="stayer")
    review_client.delete(SAMPLES_PATH + path)
    load_journal(remote_replica)
    assert read_decision_feed(review_client) == [("x", None, "erased")]
    record_posts(remote_replica, ("my address, later", "x"), author="leaver", flush=True)
    assert list_pending_values(review_client, "id") == ["y", "x"]


def test_erasure_removes_text_from_the_local_journal(review_client, context, replica):
    record_posts(replica, ("call 555-0199", "x"), author="leaver")
    assert erase_samples(review_client, author="leaver")["waiting"] == 1
    assert list_files_containing(context, b"555-0199") == []


def test_history_counts_samples_and_posts_separately(review_client, context):
    upload_samples(
        review_client, samples=[{"id": "s", "text": "one", "label": "ham", "author": "a"}]
    )
    record_posts(context, ("two", "x"), ("three", "y"), ("four", "z"), author="a")
    assert_success(review_client.delete(f"{SAMPLES_PATH}/z"))
    erase_samples(review_client, author="a")
    entries = list_history(context, "m", PageRequest(2)).items
    assert [(entry.filters, entry.count, entry.posts) for entry in entries] == [
        (("author",), 1, 2),
        (("id",), 0, 1),
    ]


@pytest.mark.parametrize("path", ["?author=leaver", "?q=555-0199", "/x"])
def test_erasure_counts_and_removes_text_that_a_bulk_decision_retains(review_client, context, path):
    record_posts(context, ("call 555-0199", "x"), author="leaver")
    body = {"refs": list_pending_values(review_client, "ref"), "label": None}
    assert_success(review_client.post(f"{MODEL_PATH}/bulk-decisions", json=body))
    assert assert_success(review_client.get(f"{MODEL_PATH}/authors/leaver"))["counts"]["total"] == 1
    assert_success(review_client.delete(SAMPLES_PATH + path))
    assert list_files_containing(context, b"555-0199") == []
    assert read_decision_feed(review_client) == [("x", None, "dismissed")]
