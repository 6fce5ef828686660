import random
import time
from collections import Counter
from contextlib import contextmanager

import pytest

from bayesgate.errors import UnavailableError
from bayesgate.services import maintenance
from bayesgate.services.inference import traffic_recorder
from bayesgate.services.monitoring import audit
from bayesgate.services.traffic import writer
from bayesgate.serving import traffic_buffer
from tests.support.api import (
    HAM,
    SPAM,
    assert_success,
    classify_text,
    make_posts,
    parse_error,
    send_feedback,
    train_model,
    upload_samples,
)
from tests.support.processes import wait_until
from tests.support.review import (
    FEEDBACK_PATH,
    MODEL_PATH,
    create_review_model,
    get_stats,
    get_warnings,
    list_pending_values,
    read_decision_feed,
    record_posts,
    submit_decision,
    update_settings,
)
from tests.support.samples import count_table_rows


def get_today_counts(client, *names):
    day = get_stats(client, days=1)["days"][0]
    return tuple(day[name] for name in names)


def generate_random_posts(count, seed):
    rng = random.Random(seed)
    words = ["".join(rng.choices("abcdefghijklmnop", k=5)) for _ in range(500)]
    return [" ".join(rng.choices(words, k=12)) for _ in range(count)]


@pytest.fixture
def baseline_history(review_client, replica, monkeypatch):
    """Record 2,000 posts three days ago: 5% sent to review, and 5% with a link to one domain."""
    past_time = time.time() - 3 * 24 * 3600
    with monkeypatch.context() as patch:
        for module in (traffic_recorder, writer):
            patch.setattr(module, "to_epoch_hour", lambda _now: int(past_time // 3600))
        record_baseline_day(replica, seed=0, scale=2)


def record_baseline_day(context, seed, scale=1):
    texts = generate_random_posts(1000 * scale, seed)
    posts_with_links = [
        f"{text} https://video.example/{index}" for index, text in enumerate(texts[: 50 * scale])
    ]
    record_posts(context, *posts_with_links, *texts[100 * scale :], action="allow")
    record_posts(context, *texts[50 * scale : 100 * scale], flush=True)


def test_counts_are_summed_across_server_processes(launch):
    first_server = launch.serve()
    second_server = launch.serve()
    create_review_model(first_server.client, review_queue=False)
    wait_until(lambda: classify_text(second_server.client, version=1)["action"])
    action_counts = Counter()
    for client in (first_server.client, second_server.client) * 5:
        batch = {"model": "m", "items": [{"text": post["text"]} for post in make_posts()]}
        results = [
            *assert_success(client.post("/classify/batch", json=batch))["results"],
            classify_text(client),
        ]
        action_counts.update(prediction["action"] for prediction in results)
        classify_text(client, version=1)  # Not live traffic.
    second_server.popen.terminate()  # It flushes its buffer on shutdown.
    second_server.popen.wait()
    expected = 2010, action_counts["allow"], action_counts["review"], action_counts["block"]
    assert get_today_counts(first_server.client, "posts", "allow", "review", "block") == expected


@pytest.mark.parametrize("is_committed", [False, True])
def test_retried_flush_is_counted_once(review_client, replica, monkeypatch, is_committed):
    @contextmanager
    def begin_failing_write():
        with begin_write() as connection:
            yield connection
            if is_committed:
                connection.commit()
            raise UnavailableError("database_unavailable", "Gone.")

    begin_write = replica.database.begin_write
    with monkeypatch.context() as patch:
        patch.setattr(replica.database, "begin_write", begin_failing_write)
        for _ in range(2):
            with pytest.raises(UnavailableError):
                record_posts(replica, "held", "held", flush=True, reason="unfamiliar")
    writer.flush_traffic(replica, counts_delay_seconds=0)
    assert (
        get_today_counts(review_client, "review", "unfamiliar"),
        list_pending_values(review_client, "copies"),
    ) == (
        (4, 4),
        [4],
    )


def test_decision_counts_follow_reversals_and_undo(review_client, context):
    record_posts(context, ("one", "a"), ("two", "b"), label="ham")
    submit_decision(review_client, "a", "ham")
    submit_decision(review_client, "b", "spam")
    assert get_today_counts(review_client, "decided", "overturned") == (2, 1)
    submit_decision(review_client, "a", "spam")
    assert get_today_counts(review_client, "decided", "overturned") == (2, 2)
    assert_success(review_client.delete(f"{FEEDBACK_PATH}/b"))
    assert get_today_counts(review_client, "decided", "overturned") == (1, 1)
    send_feedback(review_client, HAM, "spam")
    assert get_today_counts(review_client, "decided", "overturned") == (2, 2)


def test_daily_stats_retain_peak_backlog(review_client, context):
    record_posts(context, ("one", "a"), ("two", "b"), flush=True)
    maintenance.record_backlog_peaks(context)
    submit_decision(review_client, "a", "ham")
    maintenance.record_backlog_peaks(context)
    stats = get_stats(review_client)
    assert (len(stats["days"]), stats["days"][-1]["waiting"], stats["queue"]["waiting"]) == (
        30,
        2,
        1,
    )
    metrics = review_client.get("/metrics").text
    assert 'bayesgate_review_waiting{kind="post",model="m"} 1.0' in metrics
    assert 'bayesgate_today{count="review",model="m"} 2.0' in metrics
    assert review_client.get(f"{MODEL_PATH}/stats?days=401").status_code == 422


@pytest.mark.parametrize("batch_size", [1, 1000])
def test_audit_sampling_is_uniform_over_indices(batch_size):
    random.seed(0)
    sampled_indices = [
        index
        for _ in range(100_000 // batch_size)
        for index in traffic_recorder._sample_indices(batch_size, 0.05)
    ]
    assert len(sampled_indices) == pytest.approx(5000, rel=0.05)
    assert sum(sampled_indices) / len(sampled_indices) == pytest.approx(
        (batch_size - 1) / 2, rel=0.05
    )
    assert list(traffic_recorder._sample_indices(3, 1)) == [0, 1, 2]


def test_audit_items_are_listed_separately_and_yield_error_rates(review_client, context):
    record_posts(context, "not drawn", action="allow")
    update_settings(review_client, audit_share=1, review_queue=False)
    record_posts(
        context, *[(f"allowed {index}", f"a{index}") for index in range(10)], action="allow"
    )
    record_posts(
        context,
        *[(f"blocked {index}", f"b{index}") for index in range(5)],
        action="block",
        label="spam",
    )
    assert (
        list_pending_values(review_client),
        len(list_pending_values(review_client, kind="audit")),
    ) == ([], 15)
    for index in range(10):
        submit_decision(review_client, f"a{index}", "spam" if index < 1 else "ham")
    for index in range(4):
        submit_decision(review_client, f"b{index}", "ham" if index < 2 else "spam")
    rates = get_stats(review_client)["audit"]
    assert (rates["misses"]["rate"], rates["wrong_blocks"]["rate"]) == (0.1, 0.5)
    bounds = rates["misses"]["low"], rates["misses"]["high"]
    assert bounds == pytest.approx((0.0052, 0.4588), abs=1e-4)  # As R's prop.test(1, 10).
    assert rates["good_blocked"]["rate"] == pytest.approx(2.5 / (2.5 + 11 * 0.9))
    assert "wrong_blocks" in get_warnings(review_client)
    update_settings(review_client, audit_share=0)
    assert list_pending_values(review_client, kind="audit") == []
    assert read_decision_feed(review_client)[-3:] == [
        ("b1", "allow", "audited"),
        *[(f"b{index}", "block", "audited") for index in (2, 3)],
    ]


def test_confidence_intervals_have_95_percent_coverage():
    rng = random.Random(0)
    coverage_counts = Counter()
    true_rates = {"wrong_blocks": 0.1, "misses": 0.02, "good_blocked": 200 / (200 + 88_200 + 6000)}
    for _ in range(400):
        false_positive_count = sum(rng.random() < 0.1 for _ in range(40))
        miss_count = sum(rng.random() < 0.02 for _ in range(900))
        totals = Counter(
            allow=90_000,
            review=8000,
            block=2000,
            block_good=false_positive_count,
            allow_unwanted=miss_count,
        )
        rates = audit.estimate_error_rates(
            totals + Counter(block_unwanted=40 - false_positive_count, allow_good=900 - miss_count)
        )
        coverage_counts.update(
            name
            for name, true_rate in true_rates.items()
            if getattr(rates, name).low <= true_rate <= getattr(rates, name).high
        )
    assert all(coverage_counts[name] >= 0.95 * 400 for name in true_rates)


@pytest.mark.usefixtures("baseline_history")
def test_allowed_campaign_triggers_flood_and_link_warnings(review_client, context, replica):
    record_baseline_day(context, seed=1)
    assert get_warnings(review_client) == {}
    campaign_text = "our former lecturers will write your whole thesis for you within a week"
    near_duplicates = [
        f"{text[:11]} {campaign_text} {index}"
        for index, text in enumerate(generate_random_posts(30, 2))
    ]
    links = [
        (f"{text} www{index}.scam.example", f"p{index}")
        for index, text in enumerate(generate_random_posts(16, 3))
    ]
    for process_context, offset in (context, 0), (replica, 1):
        record_posts(
            process_context,
            *near_duplicates[offset::2],
            *links[offset::2],
            action="allow",
            flush=True,
        )
    warnings = get_warnings(review_client)
    assert warnings.keys() == {"flood", "link_burst"}
    assert "16 were allowed" in warnings["link_burst"] and "the id 'p" in warnings["link_burst"]
    assert 'bayesgate_warning{code="flood",model="m"} 1.0' in review_client.get("/metrics").text
    with context.database.begin_read() as connection:
        assert "scam" not in str(connection.exec_driver_sql("SELECT * FROM signs").all())


@pytest.mark.usefixtures("baseline_history")
def test_rate_drift_triggers_warnings(review_client, context):
    record_baseline_day(context, seed=1)
    record_posts(context, *generate_random_posts(100, 2), reason="unfamiliar")
    for index in range(15):
        send_feedback(review_client, f"{HAM} {index}", "spam")
    assert get_warnings(review_client).keys() == {"held_share", "unfamiliar_share", "overturns"}


@pytest.mark.parametrize("text", ["hi", "加微信领取兼职刷单任务日赚三百元不是梦"])
def test_flood_is_detected_without_baseline(review_client, context, text):
    record_posts(context, *[text] * 50, action="allow")
    assert get_warnings(review_client).keys() == {"flood"}


def test_model_response_reports_training_stopped_reason(review_client, context, monkeypatch):
    def get_stopped_code():
        reason = assert_success(review_client.get(MODEL_PATH))["training_stopped"]
        return reason and reason["code"] in get_warnings(review_client) and reason["code"]

    assert_success(review_client.delete(f"{MODEL_PATH}/samples", params={"label": "spam"}))
    update_settings(review_client, auto_train=True)
    upload_samples(review_client, samples=make_posts(("advert", "ham")))
    send_feedback(review_client, "buy my advert", "advert")  # The upload awaits a manual training.
    wait_until(lambda: get_stopped_code() == "training_held")
    update_settings(review_client, policy={"flag": ["ham"]})
    train_model(review_client, promote="always")
    assert not get_stopped_code()
    with monkeypatch.context() as patch:
        patch.setattr("bayesgate.ml.train_classifier", lambda *_args, **_kwargs: 1 / 0)
        send_feedback(review_client, "something new", "ham")
        wait_until(lambda: get_stopped_code() == "training_failed")
    assert_success(review_client.post(f"{MODEL_PATH}/rollback"))
    assert get_stopped_code() == "training_paused"


def test_shadow_version_is_compared_with_live_version_and_decisions(review_client):
    assert_success(
        review_client.delete(f"{MODEL_PATH}/samples", params={"since": "2000-01-01T00:00:00Z"})
    )
    upload_samples(review_client, samples=make_posts(("ham", "spam")))
    train_model(review_client, promote="never")
    for number, code in (1, "version_is_live"), (9, "version_not_found"):
        assert (
            parse_error(review_client.patch(MODEL_PATH, json={"shadow_version": number}))[1] == code
        )
    update_settings(
        review_client,
        shadow_version=2,
        policy={"flag": ["spam"], "review_at": 0.5, "block_at": 0.5},
    )
    assert [classify_text(review_client, text)["action"] for text in (SPAM, SPAM, HAM)] == [
        "block",
        "block",
        "allow",
    ]
    send_feedback(review_client, "cheap casino chips", "ham")
    report = assert_success(review_client.get(f"{MODEL_PATH}/shadow"))
    assert (report["compared"], report["changed"]) == (3, 3)
    assert (report["table"]["block"]["allow"], report["table"]["allow"]["block"]) == (2, 1)
    assert report["agreement"] == {"decided": 1, "live": 0, "shadow": 1, "better": "shadow"}

    update_settings(review_client, shadow_version=None)
    update_settings(review_client, shadow_version=2)
    assert assert_success(review_client.get(f"{MODEL_PATH}/shadow"))["compared"] == 0
    assert_success(review_client.put(f"{MODEL_PATH}/live", json={"version": 2}))
    assert assert_success(review_client.get(MODEL_PATH))["shadow_version"] is None


def test_high_traffic_is_sampled_for_analysis_but_fully_counted(review_client, replica):
    for _ in range(20):
        record_posts(replica, *["a post"] * 1000, action="allow")
    [traffic] = replica.traffic_buffer.traffic_by_model.values()
    assert len(traffic.sampled_posts) == traffic_buffer._MAX_SAMPLED_POSTS
    writer.flush_traffic(replica, counts_delay_seconds=0)
    assert (
        get_today_counts(review_client, "allow"),
        count_table_rows(replica, "review_cards"),
    ) == ((20_000,), 0)
