"""A decision applies to one text of a post id, and the feed's last entry is always actionable."""

import pytest

from bayesgate.services.traffic.journal_loader import load_journal
from tests.support.api import assert_success, parse_error, send_feedback, upload_samples
from tests.support.review import (
    FEEDBACK_PATH,
    MODEL_PATH,
    REVIEW_PATH,
    list_pending_values,
    read_decision_feed,
    record_posts,
    submit_decision,
    update_settings,
)


def try_approve(client, post_id):
    return client.post(FEEDBACK_PATH, json={"id": post_id, "label": "ham"})


def test_blocked_edit_in_another_process_prevents_approval(review_client, context, replica):
    record_posts(context, ("mild", "x"))
    [ref] = list_pending_values(review_client, "ref")
    record_posts(replica, ("abuse", "x"), action="block")
    assert parse_error(try_approve(review_client, ref)) == (404, "post_not_waiting")
    assert parse_error(try_approve(review_client, "x")) == (409, "post_edited")
    send_feedback(review_client, "mild", "ham", id="x")
    assert read_decision_feed(review_client) == [("x", "block", "superseded")]


@pytest.mark.parametrize(
    ("action", "last_entry"),
    [("block", ("x", "block", "superseded")), ("review", ("x", None, "undone"))],
)
def test_edit_on_another_host_revokes_approval(
    review_client, context, remote_replica, action, last_entry
):
    record_posts(context, ("mild", "x"), flush=True)
    record_posts(remote_replica, ("abuse", "x"), action=action)
    submit_decision(review_client, "x", "ham")
    load_journal(remote_replica)
    assert read_decision_feed(review_client) == [("x", "allow", "decided"), last_entry]


def test_held_post_that_is_loaded_after_its_blocked_edit_is_superseded(
    review_client, context, remote_replica
):
    record_posts(remote_replica, ("mild", "x"))
    record_posts(context, ("abuse", "x"), action="block", flush=True)
    load_journal(remote_replica)
    assert list_pending_values(review_client) == []
    assert read_decision_feed(review_client) == [("x", "block", "superseded")]


@pytest.mark.parametrize("is_blocked_between", [False, True])
def test_edited_post_is_decided_only_by_its_ref_or_text(review_client, context, is_blocked_between):
    record_posts(context, ("mild", "x"), ("mild", "y"), flush=True)
    if is_blocked_between:
        record_posts(context, ("worse", "x"), ("worse", "y"), action="block", flush=True)
    record_posts(context, ("abuse", "x"), ("other abuse", "y"))
    assert parse_error(try_approve(review_client, "x")) == (409, "post_edited")
    send_feedback(review_client, "mild", "ham", id="x")
    [ref, _] = list_pending_values(review_client, "ref")
    submit_decision(review_client, ref, "spam")
    send_feedback(review_client, "other abuse", "spam", id="y")
    entries = [entry for entry in read_decision_feed(review_client) if entry[2] != "superseded"]
    assert entries == [("x", "block", "decided"), ("y", "block", "decided")]


def test_relabeling_an_earlier_text_does_not_decide_the_pending_one(review_client, context):
    record_posts(context, ("mild", "x"), ("mild", "y"))
    submit_decision(review_client, "x", "spam")
    record_posts(context, ("abuse", "x"), flush=True)
    submit_decision(review_client, "y", "ham")
    assert list_pending_values(review_client) == ["abuse"]
    assert read_decision_feed(review_client)[2:] == [("y", "allow", "reversed")]


def test_decision_keeps_uploaded_sample_with_the_same_id(review_client, context):
    def count_samples(query):
        page = assert_success(review_client.get(f"{MODEL_PATH}/samples", params={"q": query}))
        return len(page["items"])

    upload_samples(review_client, samples=[{"id": "101", "text": "uploaded", "label": "ham"}])
    record_posts(context, ("pending", "101"))
    assert_success(review_client.put(f"{MODEL_PATH}/samples/101", json={"label": "spam"}))
    assert list_pending_values(review_client) == ["pending"]
    submit_decision(review_client, "101", "spam")
    assert (count_samples("uploaded"), count_samples("pending")) == (1, 1)
    assert_success(review_client.delete(f"{FEEDBACK_PATH}/101"))
    submit_decision(review_client, "101", "ham")
    assert read_decision_feed(review_client, "cause") == [("decided",), ("undone",), ("decided",)]
    assert_success(review_client.delete(f"{MODEL_PATH}/samples/101"))
    assert (count_samples("uploaded"), count_samples("pending")) == (0, 0)


@pytest.mark.parametrize("database_url", [None])
def test_post_ids_are_rejected_or_returned_unchanged(review_client):
    update_settings(review_client, policy={"flag": ["spam"], "review_at": 0, "block_at": "never"})
    for post_id in ("x" * 257, "a\nb", " a", "a\u3000", "a\0", "bg-card-1", 10**300):
        body = {"model": "m", "text": "hello", "id": post_id}
        assert parse_error(review_client.post("/classify", json=body))[0] == 422
    post_ids = ["x" * 256, "a b/c?d#e", "帖子\u200d7", "bg-1", 7, 2**63]
    items = [{"text": f"hello {index}", "id": post_id} for index, post_id in enumerate(post_ids)]
    assert_success(review_client.post("/classify/batch", json={"model": "m", "items": items}))
    for post_id in post_ids:
        submit_decision(review_client, str(post_id), "ham")
    assert read_decision_feed(review_client, "id") == [(str(post_id),) for post_id in post_ids]


def test_undo_with_the_queue_off_ends_with_queue_off(review_client, context):
    record_posts(context, ("text", "x"))
    submit_decision(review_client, "x", "ham")
    update_settings(review_client, review_queue=False)
    assert_success(review_client.delete(f"{FEEDBACK_PATH}/x"))
    assert read_decision_feed(review_client)[-1] == ("x", None, "queue_off")


def test_undone_audit_restores_the_model_action(review_client, context):
    update_settings(review_client, audit_share=1)
    record_posts(context, ("text", "x"), action="allow")
    submit_decision(review_client, "x", "spam")
    assert_success(review_client.delete(f"{FEEDBACK_PATH}/x"))
    assert_success(review_client.delete(f"{REVIEW_PATH}/x"))
    assert read_decision_feed(review_client) == [
        ("x", "block", "audited"),
        ("x", "allow", "restored"),
    ]


@pytest.mark.parametrize("fields", [{}, {"text": "borderline"}])
@pytest.mark.parametrize(("audit_share", "cause"), [(0, "reversed"), (1, "audited")])
def test_rejection_is_reversible_after_the_same_text_is_blocked(
    review_client, context, fields, audit_share, cause
):
    update_settings(review_client, audit_share=audit_share)
    record_posts(context, ("borderline", "x"))
    submit_decision(review_client, "x", "spam")
    record_posts(context, ("borderline", "x"), action="block", flush=True)
    submit_decision(review_client, "x", "ham", **fields)
    assert read_decision_feed(review_client) == [("x", "block", "decided"), ("x", "allow", cause)]


def test_rejection_is_not_reversible_after_another_text_is_blocked(review_client, context):
    record_posts(context, ("borderline", "x"))
    submit_decision(review_client, "x", "spam")
    record_posts(context, ("abuse", "x"), action="block", flush=True)
    assert parse_error(try_approve(review_client, "x")) == (409, "post_edited")


@pytest.mark.parametrize("is_audit_loaded", [False, True])
def test_held_edit_with_the_queue_off_revokes_the_audit(review_client, context, is_audit_loaded):
    update_settings(review_client, review_queue=False, audit_share=1)
    record_posts(context, ("mild", "x"), action="allow", flush=is_audit_loaded)
    record_posts(context, ("abuse", "x"), flush=True)
    assert list_pending_values(review_client, kind="audit") == []
    send_feedback(review_client, "mild", "ham", id="x")
    assert read_decision_feed(review_client) == []


def test_hold_with_the_queue_off_revokes_only_the_approval_of_another_text(review_client, context):
    update_settings(review_client, review_queue=False, audit_share=1)
    record_posts(context, ("mild", "x"), action="allow", flush=True)
    record_posts(context, ("mild", "x"), flush=True)
    submit_decision(review_client, "x", "ham")
    record_posts(context, ("abuse", "x"), flush=True)
    assert read_decision_feed(review_client) == [
        ("x", "allow", "audited"),
        ("x", None, "queue_off"),
    ]
