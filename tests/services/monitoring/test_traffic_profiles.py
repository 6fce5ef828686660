import time
from collections import Counter

import pytest

from bayesgate.db.repositories import statistics
from bayesgate.domain.statistics import to_epoch_hour
from bayesgate.services.monitoring.threshold_status import get_active_thresholds
from bayesgate.services.monitoring.traffic_profiles import (
    sum_traffic_totals,
    update_traffic_profile,
)
from tests.support.api import (
    assert_success,
    create_starter_model,
    run_next_job,
    send_feedback,
    train_synchronously,
    upload_samples,
)
from tests.support.processes import wait_until
from tests.support.review import (
    MODEL_PATH,
    REVIEW_PATH,
    get_stats,
    get_warnings,
    list_pending_values,
    record_posts,
    submit_decision,
    update_settings,
)
from tests.support.synthetic_forum import generate_forum, generate_texts, to_records


def classify_texts(client, texts, **fields):
    body = {"model": "m", "items": [{"text": text} for text in texts], **fields}
    results = assert_success(client.post("/classify/batch", json=body))["results"]
    return [result["action"] for result in results]


def measure_held_share(client):
    version = assert_success(client.get(MODEL_PATH))["live_version"]
    actions = classify_texts(client, generate_texts("ok", 2000, seed=9), version=version)
    return actions.count("review") / len(actions)


@pytest.mark.parametrize("has_queue", [True, False])
def test_review_at_follows_traffic_on_all_replicas_and_after_retraining(
    idle_client, context, worker, replica, has_queue
):
    client = idle_client
    upload_samples(client, samples=to_records(generate_forum(15, 15)))
    train_synchronously(client, worker, starters=[])
    update_settings(client, policy={"flag": ["rude"]}, review_queue=has_queue, audit_share=0)
    labels_by_text = dict(generate_forum(500, 40, seed=1))
    actions = classify_texts(client, labels_by_text)
    if has_queue:
        for item in assert_success(client.get(REVIEW_PATH, params={"kind": "post", "limit": 1000}))[
            "items"
        ]:
            submit_decision(client, item["ref"], labels_by_text[item["text"]])
    else:
        for (text, label), action in zip(labels_by_text.items(), actions, strict=True):
            if action == "review":
                send_feedback(client, text, label)
    get_stats(client)  # Flushes the counts.
    wait_until(lambda: update_traffic_profile(context, "m"))

    thresholds = update_settings(client, policy={"max_held": 0.04})["thresholds"]
    assert thresholds["review_at"]["source"] == "traffic"
    assert thresholds["block_at"] == {"value": None, "source": "default"}
    assert f"{thresholds['good_posts_needed']:,} more" in thresholds["blocking_needs"]
    assert 0.02 < measure_held_share(client) < 0.06
    replica.snapshot.refresh()
    replica_thresholds = get_active_thresholds(replica, replica.snapshot.models["m"])
    assert replica_thresholds.review_at.value == thresholds["review_at"]["value"]

    assert run_next_job(client, worker)["live"]
    assert 0.005 < measure_held_share(client) < 0.08
    thresholds = update_settings(client, policy={"review_at": 0.7})["thresholds"]
    assert thresholds["review_at"] == {"value": 0.7, "source": "policy"}


def test_audit_is_on_with_the_queue_until_a_share_is_set(idle_client, context):
    client = idle_client
    assert create_starter_model(client, "other")["audit_share"] == 0
    body = {"name": "m", "starters": ["spam"], "review_queue": True}
    model = assert_success(client.post("/models", json=body))
    assert (model["review_queue"], model["audit_share"]) == (True, 0.02)
    assert model["thresholds"]["review_at"] == {"value": 0.5, "source": "default"}
    record_posts(context, "a blocked post", action="block", flush=True)
    assert list_pending_values(client, kind="audit") == ["a blocked post"]

    assert update_settings(client, review_queue=False)["audit_share"] == 0
    assert list_pending_values(client, kind="audit") == []
    update_settings(client, audit_share=0)
    assert update_settings(client, review_queue=True)["audit_share"] == 0


def test_only_decided_and_audited_traffic_counts_as_evidence():
    decided_day = Counter(allow=900, review=100, review_good=100)
    pending_day = Counter(allow=900, review=5000)
    unaudited_day = decided_day + Counter(allow_while_blocking=900, block=10, block_drawn=10)
    counts_by_day = dict(enumerate([decided_day, unaudited_day, pending_day]))
    assert sum_traffic_totals(counts_by_day, has_queue=True) == (2900, 2000, 1000, 0)


def test_feedback_covers_the_held_posts_of_earlier_days():
    counts_by_day = {0: Counter(allow=900, review=100), 1: Counter(feedback_unwanted=50)}
    assert sum_traffic_totals(counts_by_day, has_queue=False).verified_good_count == 450


@pytest.mark.parametrize(
    ("recent_counts", "per_1000", "has_warning"),
    [
        ({"review_unwanted": 100, "review_good": 900}, 10, True),
        ({"review_unwanted": 190, "review_good": 810}, 19, False),
        ({"review_unwanted": 20, "review_good": 80}, 20, False),  # Most posts are still pending.
    ],
)
def test_decline_in_detection_rate_raises_a_warning(
    review_client, context, recent_counts, per_1000, has_warning
):
    hour = to_epoch_hour(time.time())
    previous_counts = {"review_unwanted": 200, "review_good": 800}
    counts = Counter()
    for counts_hour, decisions in ((hour - 240, previous_counts), (hour, recent_counts)):
        totals = {"allow": 9000, "review": 1000, "allow_good": 178, "allow_unwanted": 2} | decisions
        counts.update({(counts_hour, name): count for name, count in totals.items()})
    with context.database.begin_write() as connection:
        statistics.increment_counts(connection, context.snapshot.models["m"].id, counts)
    trend = get_stats(review_client)["trend"]
    assert trend["previous"] == pytest.approx(
        {"days": 28, "posts": 10_000, "per_1000": 20, "share": 2 / 3}
    )
    assert trend["recent"]["per_1000"] == pytest.approx(per_1000)
    assert ("caught_decline" in get_warnings(review_client)) == has_warning
