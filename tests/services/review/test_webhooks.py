import time

from bayesgate.api import webhook_sender
from bayesgate.db.repositories import webhooks as webhook_repository
from bayesgate.domain.webhooks import DeliveryFailure
from bayesgate.services.review import webhooks
from bayesgate.services.samples import decisions
from tests.support.api import assert_success, classify_text, create_key_headers, parse_error
from tests.support.processes import wait_until
from tests.support.review import (
    MODEL_PATH,
    create_review_model,
    get_warnings,
    list_pending_values,
    read_decision_feed,
    record_posts,
    submit_decision,
    update_settings,
)
from tests.support.webhook_receiver import WEBHOOK_SECRET, run_webhook_receiver


def get_webhook(client, **request):
    return assert_success(client.get(MODEL_PATH, **request))["webhook"]


def test_two_processes_deliver_each_entry_once_and_in_order(
    review_client, context, replica, receiver
):
    ids = [str(index) for index in range(40)]
    record_posts(context, ("before the webhook", "old"), *[("same", index) for index in ids])
    submit_decision(review_client, "old", "ham")
    update_settings(review_client, webhook=receiver.webhook)
    replica.snapshot.refresh()
    with webhook_sender.run_webhook_sender(replica):
        submit_decision(review_client, "0", "spam", actor="ann")
        wait_until(lambda: get_webhook(review_client)["pending"] == 0)
    assert receiver.accepted_ids == ids
    entry = assert_success(review_client.get(f"{MODEL_PATH}/decisions"))["items"][1]
    assert receiver.attempts[0].data == {"model": "m", **entry}


def test_redirect_counts_as_failure_and_is_not_followed(review_client, context, receiver):
    receiver.status = 307
    update_settings(review_client, webhook=receiver.webhook)
    record_posts(context, ("text", "a"))
    submit_decision(review_client, "a", "ham")
    assert "307" in wait_until(lambda: get_webhook(review_client)["error"])
    receiver.status = 200
    wait_until(lambda: get_webhook(review_client)["error"] is None)
    paths_and_ids = {(attempt.path, attempt.message_id) for attempt in receiver.attempts}
    assert paths_and_ids == {("/hook", receiver.attempts[0].message_id)}
    assert receiver.accepted_ids == ["a"]


def test_unresponsive_receiver_times_out(review_client, context, receiver, monkeypatch):
    monkeypatch.setattr(webhooks, "RESPONSE_TIMEOUT_SECONDS", 0.2)
    receiver.response_gate.clear()
    update_settings(review_client, webhook=receiver.webhook)
    record_posts(context, ("text", "a"))
    submit_decision(review_client, "a", "ham")
    assert "did not respond" in wait_until(lambda: get_webhook(review_client)["error"])


def test_entries_are_delivered_after_receiver_recovers(review_client, context):
    with run_webhook_receiver(listening=False) as receiver:
        update_settings(review_client, webhook=receiver.webhook)
        record_posts(context, ("same", "a"), ("same", "b"))
        submit_decision(review_client, "a", "ham")
        assert "reached: Connection refused" in wait_until(
            lambda: get_webhook(review_client)["error"]
        )
        receiver.start_listening()
        wait_until(lambda: receiver.accepted_ids == ["a", "b"])


def test_hour_long_outage_backs_off_and_loses_no_entry(
    review_client, context, receiver, monkeypatch
):
    def send_decision(_endpoint, entry):
        attempts.append((now - start_time, entry.id))
        return DeliveryFailure("Down.") if now - start_time < 3600 else None

    list_due_models = webhooks.list_models_with_due_deliveries
    # Disable the background sender, so that only this test delivers entries.
    monkeypatch.setattr(webhooks, "list_models_with_due_deliveries", lambda _context: [])
    update_settings(review_client, webhook=receiver.webhook)
    record_posts(context, ("one", "a"), ("two", "b"))
    for post_id in "ab":
        decisions.decide_review_item(context, "m", post_id, "ham", actor=None)
    attempts = []
    start_time = time.time()
    monkeypatch.setattr(webhook_repository, "time", type("Clock", (), {"time": lambda: now}))
    for second in range(0, 3700, 4):
        now = start_time + second
        for model in list_due_models(context):
            webhooks.deliver_decisions(context, model, send_decision, lambda: False)
        if second == 1800:
            assert "2 undelivered" in get_warnings(review_client)["webhook_failing"]
    assert 50 < len(attempts) < 70
    assert [post_id for elapsed_seconds, post_id in attempts if elapsed_seconds >= 3600] == [
        "a",
        "b",
    ]
    assert (get_webhook(review_client)["pending"], get_warnings(review_client)) == (0, {})


def test_feed_and_webhook_delivery_survive_sigkill(launch, receiver):
    server = launch.serve()
    create_review_model(
        server.client, policy={"flag": ["spam"], "review_at": 0.0}, webhook=receiver.webhook
    )
    for post_id in "abc":
        assert (
            classify_text(server.client, f"lovely recipe {post_id}", id=post_id)["action"]
            == "review"
        )
    receiver.response_gate.clear()
    for post_id in "ab":
        submit_decision(server.client, post_id, "ham")
    wait_until(lambda: receiver.attempts)
    server.kill()  # A request is in flight, and the sender still holds its lease.
    receiver.response_gate.set()

    client = launch.serve().client
    assert list_pending_values(client, "id") == ["c"]
    submit_decision(client, "c", "spam")
    wait_until(lambda: "c" in receiver.accepted_ids)
    assert receiver.accepted_ids == ["a", "a", "b", "c"]
    assert read_decision_feed(client, "id") == [("a",), ("b",), ("c",)]


def test_secret_is_returned_only_to_admin(review_client, receiver):
    url = receiver.webhook["url"]
    secret = update_settings(review_client, webhook={"url": url})["webhook"]["secret"]
    assert secret.startswith("whsec_")
    assert update_settings(review_client, webhook={"url": f"{url}2"})["webhook"]["secret"] == secret
    moderator_headers = create_key_headers(review_client, "moderate")
    assert all(
        secret not in review_client.get(path, headers=moderator_headers).text
        for path in (MODEL_PATH, "/models")
    )
    assert (
        update_settings(review_client, webhook=receiver.webhook)["webhook"]["secret"]
        == WEBHOOK_SECRET
    )
    assert update_settings(review_client, webhook=None)["webhook"] is None


def test_invalid_endpoint_leaves_settings_unchanged(review_client, receiver):
    url = receiver.webhook["url"]
    urls = "", url.removeprefix("http://"), url.replace("http", "ftp"), url.replace("//", "//a:b@")
    for webhook in (
        *({"url": invalid_url} for invalid_url in urls),
        {"url": url, "secret": "short"},
        {},
    ):
        response = review_client.patch(MODEL_PATH, json={"webhook": webhook, "review_queue": False})
        assert parse_error(response) == (422, "invalid_request")
    assert (
        get_webhook(review_client),
        assert_success(review_client.get(MODEL_PATH))["review_queue"],
    ) == (None, True)
