"""Searching and grouping the queue, and deciding many items at once."""

import random
import string
import time
from collections import Counter

import pytest

from bayesgate.domain.pagination import PageRequest
from bayesgate.ml.traffic.profile import TrafficProfile
from bayesgate.services import maintenance
from bayesgate.services.monitoring.traffic_profiles import update_traffic_profile
from bayesgate.services.review.previews import load_previews
from bayesgate.services.samples.history import list_history
from tests.support.api import assert_success, create_key_headers, parse_error, upload_samples
from tests.support.processes import wait_until
from tests.support.review import (
    FEEDBACK_PATH,
    MODEL_PATH,
    REVIEW_PATH,
    get_stats,
    list_pending_values,
    read_decision_feed,
    record_posts,
    submit_decision,
    update_settings,
)

BULK_PATH = f"{MODEL_PATH}/bulk-decisions"


def build_spam_posts(count):
    return [(f"Get {n} followers at boost.example today", f"spam{n}") for n in range(count)]


def list_items(client, **parameters):
    return assert_success(client.get(REVIEW_PATH, params={"kind": "post"} | parameters))


def decide_refs(client, refs, label, **fields):
    return assert_success(client.post(BULK_PATH, json={"refs": refs, "label": label, **fields}))


def decide_all(client, label, **fields):
    return decide_refs(client, list_pending_values(client, "ref"), label, **fields)


def count_samples(client):
    return assert_success(client.get(MODEL_PATH))["samples"]


def compute_verified_count(context):
    wait_until(lambda: update_traffic_profile(context, "m"))
    profile = TrafficProfile.from_bytes(context.snapshot.models["m"].traffic_profile.data)
    return profile.totals.verified_good_count


def test_spam_campaign_is_closed_with_one_decision_and_few_samples(review_client, context):
    rng = random.Random(0)

    def generate_word():
        return "".join(rng.choices(string.ascii_lowercase, k=5))

    posts = [
        (f"Earn ${n} a day from home! Visit cash{n}.example with code {generate_word()} now", n)
        for n in range(240)
    ]
    posts += [(" ".join(generate_word() for _ in range(8)), n) for n in range(240, 300)]
    rng.shuffle(posts)
    record_posts(context, *posts)
    groups = list_items(review_client, grouped=True, limit=1000)["items"]
    assert sorted(group["group_posts"] for group in groups) == [1] * 60 + [240]
    largest_group = max(groups, key=lambda group: group["group_posts"])
    members = list_items(review_client, group=largest_group["ref"], limit=1000)["items"]
    assert [member["ref"] for member in members] == largest_group["group_refs"]

    decision = decide_refs(review_client, largest_group["group_refs"], "spam")
    assert (decision["posts"], decision["samples"], count_samples(review_client)) == (240, 3, 203)
    assert sorted(read_decision_feed(review_client)) == sorted(
        (str(n), "block", "decided") for n in range(240)
    )
    assert list_items(review_client)["waiting"] == 60


@pytest.mark.parametrize(("label", "cause"), [("spam", "decided"), (None, "dismissed")])
def test_undo_restores_the_queue_samples_and_statistics(review_client, context, label, cause):
    record_posts(context, *build_spam_posts(8), " ")
    items = list_items(review_client)["items"]
    decision = decide_all(review_client, label)
    assert list_pending_values(review_client) == []
    assert_success(review_client.delete(f"{BULK_PATH}/{decision['id']}"))
    assert list_items(review_client)["items"] == items
    assert count_samples(review_client) == 200
    assert get_stats(review_client)["days"][-1]["decided"] == 0
    assert read_decision_feed(review_client, "cause") == [(cause,)] * 8 + [("undone",)] * 8
    response = review_client.delete(f"{BULK_PATH}/{decision['id']}")
    assert parse_error(response) == (404, "decision_not_found")


def test_edited_and_decided_items_are_skipped(review_client, context):
    record_posts(context, *build_spam_posts(3))
    refs = list_pending_values(review_client, "ref")
    record_posts(context, ("abuse", "spam0"))
    submit_decision(review_client, "spam1", "spam")
    assert decide_refs(review_client, refs, "ham")["skipped"] == refs[:2]
    assert list_pending_values(review_client) == ["abuse"]
    for body in ({"refs": ["spam0"], "label": "ham"}, {"refs": refs, "label": "typo"}):
        assert review_client.post(BULK_PATH, json=body).status_code == 422
    headers = create_key_headers(review_client, "feedback")
    response = review_client.post(BULK_PATH, json={"refs": refs, "label": "ham"}, headers=headers)
    assert response.status_code == 403


def test_undo_keeps_a_later_decision_on_one_post(review_client, context):
    record_posts(context, *build_spam_posts(9))
    decision = decide_all(review_client, "spam")
    for post_id in ("spam0", "spam1"):  # With and without a sample.
        submit_decision(review_client, post_id, "ham")
    assert assert_success(review_client.delete(f"{BULK_PATH}/{decision['id']}"))["posts"] == 7
    final_causes = dict(read_decision_feed(review_client, "id", "cause"))
    assert Counter(final_causes.values()) == {"reversed": 2, "undone": 7}


def test_retained_text_is_erased_by_search_and_after_a_day(review_client, context, monkeypatch):
    def list_stored_texts():
        with context.database.begin_read() as connection:
            query = "SELECT CAST(input AS text) FROM review_cards WHERE input IS NOT NULL"
            return connection.exec_driver_sql(query).scalars().all()

    record_posts(context, "call 555-0199", "other")
    decide_all(review_client, None)
    assert_success(review_client.delete(f"{MODEL_PATH}/samples?q=555-0199"))
    assert list_stored_texts() == ['{"text":"other"}']
    next_day = time.time() + 25 * 3600
    monkeypatch.setattr(time, "time", lambda: next_day)
    maintenance.prune_expired_records(context)
    assert list_stored_texts() == []


def test_undoing_a_moderator_includes_their_bulk_decisions(review_client, context):
    record_posts(context, *build_spam_posts(9))
    decide_all(review_client, "ham", actor="rogue")
    counts = assert_success(review_client.get(f"{MODEL_PATH}/sample-counts?actor=rogue"))
    assert (counts["samples"], counts["reopened"]) == (3, 9)
    assert_success(review_client.delete(f"{MODEL_PATH}/samples?actor=rogue"))
    assert len(list_pending_values(review_client)) == 9


def test_filters_select_pending_items(review_client, context):
    record_posts(context, ("see https://www.scam.example/x", "link"), label="spam", author="u1")
    record_posts(context, ("notscam.example has Pills", "near"), reason="unfamiliar")
    record_posts(context, ("spills everywhere", "plain"))
    for parameters, expected_ids in [
        ({"q": "PILLS"}, ["near", "plain"]),
        ({"word": "pills"}, ["near"]),
        ({"domain": "scam.example"}, ["link"]),
        ({"label": "spam"}, ["link"]),
        ({"author": "u1"}, ["link"]),
        ({"reason": "unfamiliar"}, ["near"]),
        ({"reason": "score", "q": "pills"}, ["plain"]),
        ({"group": "bg-card-0"}, []),
    ]:
        page = list_items(review_client, **parameters)
        assert [item["id"] for item in page["items"]] == expected_ids, parameters
        assert (page["matched"], page["waiting"]) == (len(expected_ids), 3)
    first_page = list_items(review_client, q="pills", limit=1)
    second_page = list_items(review_client, q="pills", limit=1, cursor=first_page["next"])
    assert (second_page["items"][0]["id"], second_page["next"]) == ("plain", None)


def test_new_block_rule_lists_the_pending_posts_that_it_matches(review_client, context):
    record_posts(context, *build_spam_posts(2), "harmless")
    rules = [
        {"domain": "boost.example", "action": "block"},
        {"word": "harmless", "action": "review"},
    ]
    assert_success(review_client.put(f"{MODEL_PATH}/rules", json={"rules": rules}))
    matches = assert_success(review_client.get(f"{MODEL_PATH}/rule-matches"))
    assert matches == {"refs": list_pending_values(review_client, "ref")[:2], "posts": 2}


def test_author_lookup_shows_what_erasure_deletes(review_client, context):
    upload_samples(review_client, samples=[{"text": "stored", "label": "ham", "author": "u/7"}])
    record_posts(context, "pending", author="u/7")
    records = assert_success(review_client.get(f"{MODEL_PATH}/authors/u/7"))
    assert [item["text"] for item in records["samples"] + records["pending"]] == [
        "stored",
        "pending",
    ]
    path = f"{MODEL_PATH}/samples?author=u/7&expected_count={records['counts']['total']}"
    assert parse_error(review_client.delete(path + "0")) == (409, "samples_changed")
    assert assert_success(review_client.delete(path))["deleted"] == 2


def test_history_records_bulk_decisions_and_a_cleared_queue(review_client, context):
    record_posts(context, *build_spam_posts(5))
    decision = decide_all(review_client, "spam")
    assert_success(review_client.delete(f"{BULK_PATH}/{decision['id']}"))
    update_settings(review_client, review_queue=False)
    entries = list_history(context, "m", PageRequest(3)).items
    assert [(entry.action, entry.count, entry.posts) for entry in entries] == [
        ("clear_queue", 0, 5),
        ("undo_bulk_decision", 3, 5),
        ("bulk_decision", 3, 5),
    ]


def test_feedback_accepts_a_ref_beside_an_edited_id(review_client, context):
    record_posts(context, ("mild", "x"), ("edited", "x"))
    [ref] = list_pending_values(review_client, "ref")
    body = {"id": "x", "ref": ref, "label": "ham"}
    assert assert_success(review_client.post(FEEDBACK_PATH, json=body))["text"] == "edited"


@pytest.mark.parametrize(("label", "expected_count"), [("ham", 100), ("spam", 970)])
def test_approvals_without_a_sample_do_not_prove_a_block_threshold(
    review_client, context, label, expected_count
):
    record_posts(context, *["harmless"] * 970, action="allow")
    record_posts(context, *build_spam_posts(30), flush=True)
    assert decide_all(review_client, label)["samples"] == 3
    assert compute_verified_count(context) == pytest.approx(expected_count)


def test_deleted_approvals_do_not_prove_a_block_threshold(review_client, context):
    record_posts(context, *["harmless"] * 998, action="allow")
    record_posts(context, ("first", "x"), ("second", "y"), flush=True)
    assert decide_all(review_client, "ham")["samples"] == 2
    assert_success(review_client.delete(f"{MODEL_PATH}/samples/x"))
    assert compute_verified_count(context) == pytest.approx(500)


def test_group_preview_includes_the_member_with_added_text(review_client, context):
    texts = [
        f"Thanks for the review, I have updated patch {number} and added the missing test case."
        for number in range(30)
    ]
    texts[7] += " Go away, idiot."
    record_posts(context, *texts)
    [group] = list_items(review_client, grouped=True)["items"]
    previews = load_previews(context, group["group_refs"][1:])
    assert texts[7] in [item.input["text"] for item in previews]
