import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from bayesgate.db.repositories import review_intake, review_queue
from bayesgate.domain.pagination import PageRequest
from bayesgate.errors import ConflictError, NotFoundError
from bayesgate.services import maintenance
from bayesgate.services.maintenance import expire_review_items
from bayesgate.services.review import queue
from bayesgate.services.review.feed import list_decisions
from bayesgate.services.samples import corrections, decisions
from bayesgate.services.traffic import writer
from tests.support.api import assert_success, create_key_headers, parse_error, send_feedback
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
from tests.support.samples import count_table_rows


def test_duplicate_posts_share_one_item_and_one_decision(review_client, context):
    record_posts(
        context,
        *[("Buy this", index) for index in range(200)],
        "buy  THIS",
        ("other", "x"),
        author="a1",
    )
    page = assert_success(review_client.get(REVIEW_PATH, params={"kind": "post"}))
    duplicated_item = page["items"][0]
    assert (page["waiting"], duplicated_item["copies"], duplicated_item["ids"]) == (
        2,
        201,
        list(map(str, range(200))),
    )
    sample = submit_decision(review_client, 7, "spam", actor="ann")
    assert (sample["id"], sample["text"], sample["author"]) == ("7", "Buy this", "a1")
    assert list_pending_values(review_client) == ["other"]
    expected = [(str(index), "spam", "block", "ann") for index in range(200)]
    assert read_decision_feed(review_client, "id", "label", "action", "actor") == expected
    submit_decision(review_client, 7, "spam")  # A retry.
    assert len(read_decision_feed(review_client)) == 200


def test_feedback_key_can_page_feed_without_seeing_text_or_author(review_client, context):
    def read_feed_page(**params):
        return assert_success(
            review_client.get(f"{MODEL_PATH}/decisions", params=params, headers=headers)
        )

    headers = create_key_headers(review_client, "feedback")
    initial_page = read_feed_page()
    record_posts(context, ("secret words", "a"), ("more", "b"), author="writer")
    for post_id in "ab":
        response = review_client.post(
            FEEDBACK_PATH, json={"id": post_id, "label": "ham"}, headers=headers
        )
        assert (
            response.is_success and "secret" not in response.text and "writer" not in response.text
        )
    first_page = read_feed_page(cursor=initial_page["next"], limit=1)
    second_page = read_feed_page(cursor=first_page["next"])
    assert [page["items"][0]["id"] for page in (first_page, second_page)] == ["a", "b"]
    assert read_feed_page(cursor=second_page["next"]) == {"items": [], "next": second_page["next"]}


@pytest.mark.parametrize("overrides", [{"review_queue_size": 3}])
def test_each_removal_cause_appends_one_feed_entry(review_client, context, monkeypatch):
    record_posts(context, *[(f"text {post_id}", post_id) for post_id in "abcd"])
    assert_success(review_client.delete(f"{REVIEW_PATH}/a"))
    assert_success(review_client.delete(f"{MODEL_PATH}/samples/b"))
    with monkeypatch.context() as patch:
        patch.setattr(queue, "compute_retention_cutoff", lambda _context: time.time())
        assert list_pending_values(review_client) == []
        expire_review_items(context)
    record_posts(context, ("text e", "e"))
    update_settings(review_client, review_queue=False)
    causes = ["pushed_out", "dismissed", "erased", "expired", "queue_off"]
    assert read_decision_feed(review_client) == [
        (post_id, None, cause) for post_id, cause in zip("dabce", causes, strict=True)
    ]
    assert assert_success(review_client.get(MODEL_PATH))["samples"] == 200


def test_posts_in_another_journal_also_get_feed_entries(review_client, remote_replica):
    record_posts(remote_replica, ("same", "first"), flush=True)
    record_posts(remote_replica, ("same", "late"))
    submit_decision(review_client, "first", "spam")
    writer.flush_traffic(remote_replica)
    record_posts(remote_replica, ("unlucky", "off"))
    update_settings(review_client, review_queue=False)
    writer.flush_traffic(remote_replica)
    assert read_decision_feed(review_client) == [
        ("first", "block", "decided"),
        ("late", "block", "decided"),
        ("off", None, "queue_off"),
    ]


def test_full_item_rejects_further_duplicates(review_client, context, monkeypatch):
    monkeypatch.setattr(review_intake, "MAX_POSTS_PER_ITEM", 2)
    for post_id in "abc":
        record_posts(context, ("same", post_id), flush=True)
    assert list_pending_values(review_client, "ids") == [["a", "b"]]
    assert read_decision_feed(review_client) == [("c", None, "pushed_out")]


def test_reversal_and_undo_append_feed_entries(review_client, context):
    record_posts(context, ("first", "a"), ("first", "b"), ("second", "c"))
    submit_decision(review_client, "a", "spam")
    submit_decision(review_client, "b", "ham")
    assert_success(review_client.put(f"{MODEL_PATH}/samples/a", json={"label": "spam"}))
    record_posts(context, ("first", "d"), flush=True)
    assert_success(review_client.delete(f"{FEEDBACK_PATH}/a"))
    outcomes = ("block", "decided"), ("allow", "reversed"), ("block", "reversed"), (None, "undone")
    assert read_decision_feed(review_client) == [
        (post_id, *outcome) for outcome in outcomes for post_id in "ab"
    ]
    assert list_pending_values(review_client, "ids") == [["a", "b", "d"], ["c"]]  # Original order.


def test_edited_post_is_queued_only_with_latest_text(review_client, context, remote_replica):
    record_posts(remote_replica, ("oldest", 7))
    record_posts(context, ("before", 7), ("before", 8), flush=True)
    record_posts(context, ("lone", 9), flush=True)
    stale_ref = list_pending_values(review_client, "ref")[1]
    record_posts(context, ("after", 7), ("edited", 9), flush=True)
    writer.flush_traffic(remote_replica)
    assert list_pending_values(review_client) == ["before", "after", "edited"]
    assert list_pending_values(review_client, "ids") == [["8"], ["7"], ["9"]]
    with pytest.raises(NotFoundError):
        decisions.decide_review_item(context, "m", stale_ref, "ham", actor="ann")
    assert read_decision_feed(review_client) == []


def test_blocked_edit_supersedes_pending_post(review_client, context, replica):
    record_posts(replica, ("abuse at first", "reformed"), action="block")
    record_posts(context, ("mild", "sly"), ("mild", "honest"), ("mild", "reformed"), flush=True)
    record_posts(replica, ("abuse", "sly"), "no id", action="block", flush=True)
    submit_decision(review_client, "honest", "ham")
    assert read_decision_feed(review_client) == [
        ("sly", "block", "superseded"),
        ("honest", "allow", "decided"),
        ("reformed", "allow", "decided"),
    ]


def test_feedback_with_edited_text_decides_only_its_post_id(review_client, context):
    record_posts(context, ("same", "a"), ("same", "b"), ("by text", "c"))
    send_feedback(review_client, "edited since", "ham", id="a")
    send_feedback(review_client, "BY TEXT", "spam")
    assert list_pending_values(review_client, "ids") == [["b"]]
    assert read_decision_feed(review_client, "id", "action") == [("a", "allow"), ("c", "block")]


def test_post_with_label_override_and_review_action_is_queued(review_client, context):
    send_feedback(review_client, "hi", "spam")
    record_posts(context, ("hi", "a"))
    submit_decision(review_client, "a", "spam")
    assert read_decision_feed(review_client) == [("a", "block", "decided")]


def test_decision_with_new_label_has_no_action(review_client, context):
    record_posts(context, ("send coins", "a"))
    submit_decision(review_client, "a", "scam", new_label=True)
    assert read_decision_feed(review_client, "label", "action") == [("scam", None)]


def test_blank_post_without_id_can_be_dismissed(review_client, context):
    record_posts(context, " ")
    [ref] = list_pending_values(review_client, "ref")
    assert review_client.post(FEEDBACK_PATH, json={"id": ref, "label": "ham"}).status_code == 422
    assert_success(review_client.delete(f"{REVIEW_PATH}/{ref}"))
    assert parse_error(review_client.delete(f"{REVIEW_PATH}/{ref}")) == (409, "already_decided")
    for unknown_id in ("nobody", "bg-card-999", "bg-card-" + "9" * 30):
        assert parse_error(review_client.delete(f"{REVIEW_PATH}/{unknown_id}")) == (
            404,
            "post_not_waiting",
        )
        assert (
            review_client.post(FEEDBACK_PATH, json={"id": unknown_id, "label": "ham"}).status_code
            == 404
        )


@pytest.mark.parametrize("post_count", [2, 6, 40])
def test_two_moderators_claim_different_items(review_client, context, replica, post_count):
    def claim_page(process_context, moderator):
        return queue.claim_review_items(
            process_context, "m", PageRequest(25), "post", holder=moderator, actor=moderator
        ).items

    record_posts(context, *[f"post {index}" for index in range(post_count)])
    ann_items = claim_page(context, "ann")
    bob_items = claim_page(replica, "bob")
    assert ann_items[0].ref != bob_items[0].ref and bob_items[0].claimed_by is None
    assert (len(bob_items), bob_items[-1].claimed_by) == (min(post_count, 25), "ann")
    assert claim_page(context, "ann")[0] == ann_items[0]


def test_concurrent_decision_conflicts_and_only_first_actor_can_undo(
    review_client, context, replica
):
    def try_decide(process_context, moderator):
        try:
            return decisions.decide_review_item(
                process_context, "m", ref, "spam", actor=moderator
            ).actor
        except ConflictError as error:
            return error

    record_posts(context, ("contested", "a"))
    [ref] = list_pending_values(review_client, "ref")
    with ThreadPoolExecutor() as pool:
        results = list(pool.map(try_decide, (context, replica), ("ann", "bob")))
    winner, error = sorted(results, key=lambda result: not isinstance(result, str))
    assert error.detail == f"'{winner}' has already labelled this post 'spam'."
    with pytest.raises(ConflictError, match=winner):
        corrections.undo_correction(
            replica, "m", "a", required_actor="ann" if winner == "bob" else "bob"
        )
    assert read_decision_feed(review_client, "actor") == [(winner,)]
    corrections.undo_correction(replica, "m", "a", required_actor=winner)
    assert list_pending_values(review_client, "ref") == [ref]


def test_feed_reader_misses_no_entry_during_concurrent_writes(review_client, context, replica):
    ids = [str(index) for index in range(30)]
    record_posts(context, *[(f"post {index}", index) for index in ids], flush=True)
    received_ids = []
    cursor = 0
    with ThreadPoolExecutor(4) as pool:
        futures = [
            pool.submit(decisions.decide_review_item, replica, "m", index, "ham", actor=None)
            for index in ids
        ]
        is_finished = False
        while not is_finished:
            is_finished = all(future.done() for future in futures)
            page = list_decisions(context, "m", PageRequest(100, cursor))
            received_ids += [entry.id for entry in page.items]
            cursor = int(page.next)
    assert sorted(received_ids) == sorted(ids)


def test_erasing_author_keeps_duplicates_by_other_authors(review_client, context):
    record_posts(context, ("same", "a"), ("own", "b"), ("closed", "c"), author="leaver")
    record_posts(context, ("same", "d"), author="stayer")
    submit_decision(review_client, "c", "ham")
    with context.database.begin_write() as connection:
        model_id = context.snapshot.models["m"].id
        post_filter = review_queue.PostFilter(author="leaver")
        assert review_queue.delete_matching_posts(connection, model_id, post_filter) == 2
    assert list_pending_values(review_client, "ids") == [["d"]]
    assert count_table_rows(context, "review_copies") == 1


@pytest.mark.parametrize("database_url", [None])
@pytest.mark.parametrize("removal_cause", ["off", "dismissed", "expired"])
def test_removed_post_text_is_absent_from_database_files(
    review_client, context, monkeypatch, removal_cause
):
    def is_stored():
        files = context.settings.data_dir.glob("bayesgate.db*")
        return any(
            b"call 555-0199" in file.read_bytes() for file in files if "shm" not in file.name
        )

    record_posts(context, ("call 555-0199", "a"), flush=True)
    if removal_cause == "off":
        update_settings(review_client, review_queue=False)
    elif removal_cause == "dismissed":
        assert_success(review_client.delete(f"{REVIEW_PATH}/a"))
    else:
        monkeypatch.setattr(queue, "compute_retention_cutoff", lambda _context: time.time())
        expire_review_items(context)
    assert not is_stored()


def test_review_rows_are_deleted_on_expiry_and_with_model(review_client, context, monkeypatch):
    tables = "review_cards", "review_copies", "decisions", "counts", "signs", "flushes"

    def populate_tables():
        record_posts(context, ("see example.com", "a"), flush=True)
        assert_success(review_client.delete(f"{REVIEW_PATH}/a"))
        maintenance.prune_expired_records(context)
        assert all(count_table_rows(context, table) for table in tables)

    populate_tables()
    with monkeypatch.context() as patch:
        future_time = time.time() + 401 * 24 * 3600
        patch.setattr(time, "time", lambda: future_time)
        maintenance.prune_expired_records(context)
    assert not any(count_table_rows(context, table) for table in tables)
    populate_tables()
    assert_success(review_client.delete(MODEL_PATH))
    assert not any(count_table_rows(context, table) for table in tables)
