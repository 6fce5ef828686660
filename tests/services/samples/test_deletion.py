import pytest

from bayesgate.domain.samples import DeletionResult, MatchCounts, SampleFilter
from bayesgate.errors import ConflictError
from bayesgate.services.samples import corrections, deletion, queries
from tests.support.api import assert_success, classify_text, send_feedback, upload_and_train
from tests.support.review import list_pending_values
from tests.support.samples import (
    SAMPLES_PATH,
    build_numbered_records,
    build_record,
    count_table_rows,
    read_training_pairs,
    upload_records,
)


def delete_samples(context, expected_count=None, **conditions):
    return deletion.delete_matching_samples(
        context, "m", SampleFilter(**conditions), expected_count=expected_count
    )


@pytest.fixture
def edited_samples(context):
    upload_records(
        context,
        [
            build_record("call 555", "ok", "7"),
            build_record("555 too", "ok", "8"),
            build_record("b", "spam"),
        ],
    )
    corrections.submit_correction(context, "m", build_record("call me", "ok", "7"))
    corrections.submit_correction(context, "m", build_record("555 too", "spam", "8"))


@pytest.mark.parametrize("chunk_size", [1, 100])
def test_text_query_deletes_matching_superseded_rows(
    context, edited_samples, monkeypatch, chunk_size
):
    monkeypatch.setattr(deletion, "DELETE_CHUNK_ROWS", chunk_size)
    assert queries.count_matches(context, "m", SampleFilter(q="555")) == MatchCounts(
        sample_count=1, replaced_count=1
    )
    assert delete_samples(context, q="555", expected_count=2).deleted == 2
    assert read_training_pairs(context) == [("b", "spam"), ("call me", "ok")]
    corrections.undo_correction(context, "m", "7")
    assert (read_training_pairs(context), count_table_rows(context)) == ([("b", "spam")], 1)


def test_label_filter_matches_only_visible_samples(context, edited_samples):
    assert queries.count_matches(context, "m", SampleFilter()) == MatchCounts(3)
    assert queries.count_matches(context, "m", SampleFilter(label="ok")) == MatchCounts(1)
    assert delete_samples(context, label="ok").deleted == 1
    corrections.undo_correction(context, "m", "8")
    assert read_training_pairs(context) == [("555 too", "ok"), ("b", "spam")]


def test_expected_count_mismatch_deletes_nothing(context):
    upload_records(context, build_numbered_records(3))
    with pytest.raises(ConflictError, match="were 2 matches, and now there are 3"):
        delete_samples(context, label="ok", expected_count=2)
    assert len(read_training_pairs(context)) == 3


def test_deletion_removes_matching_text_from_upload_receipts(idle_client):
    rows = [
        build_record("hi", "ok"),
        build_record("b", "secret " * 50),
        build_record("no label", ""),
    ]
    idle_client.post(SAMPLES_PATH, json=rows, params={"on_error": "skip"})
    assert "secret" in idle_client.get("/models/m/uploads").text
    idle_client.delete(SAMPLES_PATH, params={"q": "SECRET"})
    [receipt] = idle_client.get("/models/m/uploads").json()["items"]
    assert [problem["code"] for problem in receipt["problems"]] == ["no_label"]


@pytest.fixture
def queued_posts(client):
    upload_and_train(client)
    policy = {"flag": ["spam"], "review_at": 0.0, "block_at": 1.0}
    assert_success(
        client.patch(
            "/models/m", json={"policy": policy, "review_queue": True, "auto_train": False}
        )
    )
    classify_text(client, "call 555", id="a", author="u7")
    classify_text(client, "call me", id="b")


def test_pending_posts_are_counted_and_deleted_with_samples(client, context, queued_posts):
    upload_records(context, [build_record("555 again", "spam")])
    assert queries.count_matches(context, "m", SampleFilter(q="555")) == MatchCounts(
        sample_count=1, pending_count=1
    )
    assert queries.count_matches(context, "m", SampleFilter(q="555", label="spam")) == MatchCounts(
        sample_count=1
    )
    assert queries.count_matches(context, "m", SampleFilter(author="u7")) == MatchCounts(
        pending_count=1
    )
    assert delete_samples(context, q="555", expected_count=2) == DeletionResult(2, 0, 1, [])
    assert list_pending_values(client, kind="post") == ["call me"]


def test_undo_by_actor_reopens_review_items(client, context, queued_posts):
    send_feedback(client, "call me", "ham", id="b", actor="rogue")
    assert list_pending_values(client, kind="post") == ["call 555"]
    assert delete_samples(context, actor="rogue").deleted == 1
    assert list_pending_values(client, kind="post") == ["call 555", "call me"]
