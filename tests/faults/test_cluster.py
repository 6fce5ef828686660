"""A change written through one process must become visible on the others."""

import random
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

from tests.faults.helpers import (
    export_samples,
    has_no_active_job,
    list_all_items,
    repeat_in_threads,
)
from tests.faults.registry_state_machine import run_state_machine
from tests.support.api import (
    HAM,
    SPAM,
    assert_success,
    classify_text,
    get_live_version,
    make_posts,
    parse_error,
    send_feedback,
    train_model,
    upload_and_train,
    upload_samples,
)
from tests.support.processes import build_auth_header, wait_until


def test_change_is_visible_immediately_on_writer_and_soon_on_replica(
    cluster, model_name, report_measurements
):
    """The documented bound is 1 s. The timeout allows for load; a full run prints the delays."""
    first_client, second_client = cluster.first_client, cluster.second_client
    delays = {}

    def assert_propagates(change, check):
        acknowledged_at = time.monotonic()
        assert check(first_client)
        wait_until(lambda: check(second_client), timeout_seconds=10)
        delays[change] = round(time.monotonic() - acknowledged_at, 2)

    def send_request(client, **options):
        return client.post("/classify", json={"model": model_name, "text": SPAM}, **options)

    upload_and_train(first_client, model_name)
    assert_success(first_client.patch(f"/models/{model_name}", json={"auto_train": False}))
    train_model(first_client, model_name, promote="never")
    assert assert_success(send_request(second_client))["version"] == 1
    assert_success(first_client.put(f"/models/{model_name}/live", json={"version": 2}))
    assert_propagates(
        "promotion", lambda client: assert_success(send_request(client))["version"] == 2
    )
    assert {
        assert_success(send_request(client))["version"]
        for client in (first_client, second_client) * 50
    } == {2}
    assert_success(first_client.post(f"/models/{model_name}/rollback"))
    assert_propagates(
        "rollback", lambda client: assert_success(send_request(client))["version"] == 1
    )
    assert_success(first_client.patch(f"/models/{model_name}", json={"policy": {"flag": ["spam"]}}))
    assert_propagates(
        "policy",
        lambda client: assert_success(send_request(client))["action"] in ("review", "block"),
    )
    correction = send_feedback(first_client, SPAM, "ham", model_name)
    assert_propagates(
        "correction", lambda client: assert_success(send_request(client))["basis"] == "correction"
    )
    assert_success(first_client.delete(f"/models/{model_name}/feedback/{correction['id']}"))
    assert_propagates(
        "undo", lambda client: assert_success(send_request(client))["basis"] == "evidence"
    )
    key = assert_success(first_client.post("/keys", json={"name": model_name, "role": "classify"}))
    assert_success(send_request(second_client, headers=build_auth_header(key["key"])))
    assert_success(first_client.delete(f"/keys/{key['id']}"))
    assert_propagates(
        "revocation",
        lambda client: (
            send_request(client, headers=build_auth_header(key["key"])).status_code == 401
        ),
    )
    assert_success(first_client.delete(f"/models/{model_name}"))
    assert_propagates("deletion", lambda client: send_request(client).status_code == 404)
    report_measurements(**delays)


def test_promotions_under_load_cause_no_errors_or_mixed_versions(
    cluster, model_name, report_measurements
):
    """The two versions differ in labels and actions, so a mixed response is detectable."""
    first_client = cluster.first_client
    first = upload_samples(first_client, model_name)["upload"]
    train_model(first_client, model_name)
    assert_success(
        first_client.patch(
            f"/models/{model_name}", json={"auto_train": False, "policy": {"flag": ["spam"]}}
        )
    )
    assert_success(first_client.delete(f"/models/{model_name}/uploads/{first}"))
    upload_samples(first_client, model_name, make_posts(("fine", "spam"))[::5])
    train_model(first_client, model_name, promote="never")
    batch = {"model": model_name, "items": [{"text": SPAM}, {"text": HAM}] * 150}
    singles = {n: classify_text(first_client, SPAM, model_name, version=n) for n in (1, 2)}
    batches = {
        n: assert_success(first_client.post("/classify/batch", json=batch | {"version": n}))
        for n in (1, 2)
    }
    assert [singles[n].get("reason") for n in (1, 2)] == [None, "new_label"]
    wait_until(
        lambda: classify_text(cluster.second_client, SPAM, model_name) == singles[1]
    )  # The policy has propagated.

    def classify_single(client):
        prediction = classify_text(client, SPAM, model_name)
        assert prediction == singles[prediction["version"]]
        return prediction["version"]

    def classify_batch(client):
        prediction = assert_success(client.post("/classify/batch", json=batch))
        assert prediction == batches[prediction["version"]]
        return prediction["version"]

    tasks = [
        partial(task, cluster.create_client(n))
        for n in range(2)
        for task in (classify_single, classify_batch)
    ]
    with repeat_in_threads(*tasks, interval_seconds=0.002) as versions:
        for number in (2, 1) * 10:
            assert_success(first_client.put(f"/models/{model_name}/live", json={"version": number}))
            wait_until(lambda number=number: classify_single(cluster.second_client) == number)
    assert set(versions) == {1, 2}
    report_measurements(promotions=20, requests=len(versions))


def test_concurrent_uploads_and_trainings(cluster, model_name):
    upload_samples(cluster.first_client, model_name)
    files = [[{"text": f"note {n} {i}", "label": "ham"} for i in range(20)] for n in range(20)]
    clients = [cluster.create_client(n) for n in range(22)]
    with ThreadPoolExecutor(len(clients)) as pool:
        trainings = [pool.submit(train_model, clients.pop(), model_name) for _ in range(2)]
        receipts = list(pool.map(upload_samples, clients, [model_name] * 20, files))
    assert sorted(training.result()["version"] for training in trainings) == [1, 2]
    assert all(training.result()["samples"] % 20 == 0 for training in trainings)
    assert {receipt["added"] for receipt in receipts} == {20}
    assert len(export_samples(cluster.second_client, model_name)) == 600


def test_concurrent_long_posts_score_as_sequential_ones(cluster, model_name):
    upload_and_train(cluster.first_client, model_name)
    words = " ".join(post["text"] for post in make_posts()).split()
    texts = [" ".join(random.Random(n).choices(words, k=4000)) for n in range(16)]
    sequential_predictions = [
        classify_text(cluster.first_client, text, model_name, explain=True) for text in texts
    ]
    with ThreadPoolExecutor(16) as pool:
        send_request = partial(classify_text, name=model_name, explain=True)
        assert (
            list(pool.map(send_request, map(cluster.create_client, range(16)), texts))
            == sequential_predictions
        )


def test_deleting_relabelled_correction_restores_scores(cluster, model_name):
    first_client, second_client = cluster.first_client, cluster.second_client
    upload_and_train(first_client, model_name)
    text = "a zebra crossed near the casino"
    probabilities_before = classify_text(first_client, text, model_name)["probabilities"]
    for label in ("spam", "ham"):
        assert send_feedback(first_client, text, label, model_name, id=7) == send_feedback(
            second_client, text, label, model_name, id=7
        )
    wait_until(lambda: has_no_active_job(first_client, model_name))
    learned_prediction = classify_text(
        first_client, text, model_name, version=train_model(first_client, model_name)["version"]
    )
    assert learned_prediction["probabilities"] != probabilities_before
    deletions = [
        client.delete(f"/models/{model_name}/samples/7") for client in (second_client, first_client)
    ]
    assert [deletion.status_code for deletion in deletions] == [204, 404]
    train_model(first_client, model_name)
    assert classify_text(first_client, text, model_name)["probabilities"] == probabilities_before


def test_deleting_unknown_sample_changes_nothing(cluster, model_name):
    upload_and_train(cluster.first_client, model_name)
    state_before = (
        export_samples(cluster.second_client, model_name),
        list_all_items(cluster.second_client, f"/models/{model_name}/jobs"),
    )
    assert parse_error(cluster.first_client.delete(f"/models/{model_name}/samples/7")) == (
        404,
        "sample_not_found",
    )
    assert (
        export_samples(cluster.second_client, model_name),
        list_all_items(cluster.second_client, f"/models/{model_name}/jobs"),
    ) == state_before


def test_correction_applies_to_its_text_only_and_survives_uploads(cluster, model_name):
    first_client, second_client = cluster.first_client, cluster.second_client
    upload_and_train(first_client, model_name)
    assert_success(
        first_client.patch(
            f"/models/{model_name}", json={"auto_train": False, "policy": {"flag": ["spam"]}}
        )
    )
    send_feedback(first_client, HAM, "ham", model_name, id=7)
    receipt = upload_samples(second_client, model_name, [{"id": 7, "text": HAM, "label": "spam"}])
    assert (receipt["outranked"], classify_text(second_client, HAM, model_name)["label"]) == (
        1,
        "ham",
    )
    assert "moderator" in receipt["warnings"][0]
    edited_prediction = classify_text(second_client, SPAM, model_name, id=7)
    assert (edited_prediction["label"], edited_prediction["basis"]) == ("spam", "evidence")
    send_feedback(second_client, "Nice post!", "spam", model_name)
    assert classify_text(second_client, "Nice post!", model_name)["action"] == "review"
    misspelled_response = second_client.post(
        f"/models/{model_name}/feedback", json={"text": "a", "label": "ofensive"}
    )
    assert parse_error(misspelled_response) == (422, "unknown_label")
    assert "'ham', 'spam'" in misspelled_response.json()["detail"]


@pytest.mark.parametrize(("text", "copy"), [("dm me", "please dm me"), ("加v", "快来加v")])
def test_very_short_corrections_are_learned(cluster, model_name, text, copy):
    upload_and_train(cluster.first_client, model_name)
    assert classify_text(cluster.second_client, copy, model_name)["basis"] == "prior"
    send_feedback(cluster.first_client, text, "spam", model_name)
    prediction = partial(classify_text, cluster.second_client, copy, model_name)
    wait_until(lambda: prediction()["version"] == 2)
    assert (prediction()["label"], prediction()["basis"]) == ("spam", "evidence")


def test_worse_retraining_keeps_the_live_version(cluster, model_name):
    first_client, second_client = cluster.first_client, cluster.second_client
    upload_and_train(first_client, model_name)
    file = first_client.get(f"/models/{model_name}/versions/1/export").content
    assert_success(first_client.patch(f"/models/{model_name}", json={"auto_train": False}))
    for label in ("ham", "spam"):  # Undoing the upload would discredit version 1.
        assert_success(first_client.delete(f"/models/{model_name}/samples?label={label}"))
    upload_samples(first_client, model_name, make_posts(("ham", "spam")))
    assert train_model(second_client, model_name)["held_because"]
    assert classify_text(second_client, SPAM, model_name)["version"] == 1

    copy = f"{model_name}-copy"
    upload_samples(first_client, copy, make_posts()[::50])
    assert_success(first_client.post(f"/models/{copy}/versions", content=file))
    send_feedback(second_client, "one more", "ham", copy)
    wait_until(lambda: has_no_active_job(first_client, copy))
    unseen = [post for post in make_posts() if post not in make_posts()[::50]]
    number = get_live_version(first_client, copy)
    batch = {"model": copy, "version": number, "items": [{"text": post["text"]} for post in unseen]}
    results = assert_success(second_client.post("/classify/batch", json=batch))["results"]
    assert [result["label"] for result in results] == [post["label"] for post in unseen]


def test_random_operations_match_reference_model(cluster, is_full_run, report_measurements):
    report_measurements(
        steps=run_state_machine(
            cluster, examples=25 if is_full_run else 3, restarts=8 if is_full_run else 1
        )
    )


def test_acknowledged_corrections_survive_sigkill(cluster, model_name):
    upload_and_train(cluster.first_client, model_name)
    prediction = classify_text(cluster.first_client, HAM, model_name)
    texts = [f"correction number {n}" for n in range(40)]
    for text, client in zip(texts, (cluster.first_client, cluster.second_client) * 20, strict=True):
        send_feedback(client, text, "spam", model_name)
    cluster.restart()
    assert {classify_text(cluster.second_client, text, model_name)["basis"] for text in texts} == {
        "correction"
    }
    assert classify_text(cluster.first_client, HAM, model_name, version=1) == prediction
    wait_until(lambda: has_no_active_job(cluster.first_client, model_name))
    assert (
        list_all_items(cluster.first_client, f"/models/{model_name}/versions")[0]["samples"] == 240
    )


def test_logs_contain_no_server_error_post_or_key(cluster, model_name):
    first_client, private_text = cluster.first_client, "my-private-words"
    upload_and_train(first_client, model_name)
    key = assert_success(first_client.post("/keys", json={"name": model_name, "role": "admin"}))[
        "key"
    ]
    first_client.post(
        "/classify", content=f'{{"text": "{private_text}', headers=build_auth_header(key)
    )
    first_client.post(f"/models/{model_name}/samples", content=f'text,label\n"{private_text}')
    first_client.get(
        f"/models/{model_name}/samples/{private_text}?q={private_text}",
        headers=build_auth_header(private_text),
    )
    send_feedback(first_client, private_text, "ham", model_name)
    first_client.get("/healthz", headers={"X-Request-ID": model_name})
    wait_until(
        lambda: any(
            f'"request_id":"{model_name}"' in process.output for process in cluster.processes
        )
    )
    for process in cluster.processes:
        for forbidden_text in (private_text, key, process.key, SPAM, '"status":500'):
            assert forbidden_text not in process.output
