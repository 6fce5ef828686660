import pytest

from bayesgate.services.samples import corrections
from bayesgate.serving.overrides import OverrideCache
from tests.support.processes import build_auth_header, wait_until
from tests.support.samples import (
    FEEDBACK_PATH,
    SAMPLES_PATH,
    build_record,
    count_table_rows,
    find_override_label,
    get_receipt_counts,
    read_training_pairs,
)

UPLOADED_PAIRS = [("fine", "ok"), ("pills", "Spam")]


@pytest.fixture
def submit_feedback(idle_client):
    idle_client.post(SAMPLES_PATH, json=[build_record(*pair) for pair in UPLOADED_PAIRS])

    def submit_feedback(*fields, **extra_fields):
        response = idle_client.post(FEEDBACK_PATH, json=build_record(*fields) | extra_fields)
        assert response.status_code == 200, response.text
        return response.json()

    return submit_feedback


def test_label_relabel_and_undo_are_idempotent(idle_client, context, submit_feedback):
    for label in ("Spam", "ok"):
        assert submit_feedback("seven", label, 7) == submit_feedback("seven", label, 7)
        assert read_training_pairs(context) == [*UPLOADED_PAIRS, ("seven", label)]
        assert find_override_label(context, "seven") == label
    assert [idle_client.delete(f"{FEEDBACK_PATH}/7").status_code for _ in range(2)] == [204, 404]
    assert (
        read_training_pairs(context),
        count_table_rows(context),
        find_override_label(context, "seven"),
    ) == (UPLOADED_PAIRS, 2, None)


@pytest.mark.parametrize("sample_id", [None, "forum-1"])
def test_correction_replaces_uploaded_sample_until_undone(
    idle_client, context, submit_feedback, sample_id
):
    samples_before = idle_client.get(SAMPLES_PATH).json()
    stored_sample = submit_feedback("pills", "ok", sample_id, actor="ann")
    assert (stored_sample["corrected"], stored_sample["actor"]) == (True, "ann")
    assert read_training_pairs(context) == [("fine", "ok"), ("pills", "ok")]
    idle_client.delete(f"{FEEDBACK_PATH}/{stored_sample['id']}")
    assert idle_client.get(SAMPLES_PATH).json() == samples_before


def test_undo_of_uploaded_sample_is_not_found(idle_client, submit_feedback):
    sample_id = idle_client.get(SAMPLES_PATH).json()["items"][0]["id"]
    assert (
        idle_client.delete(f"{FEEDBACK_PATH}/{sample_id}").json()["code"] == "correction_not_found"
    )


@pytest.mark.parametrize("sample_id", [None, "7", "another"])
def test_correction_takes_precedence_over_later_upload(
    idle_client, context, submit_feedback, sample_id
):
    submit_feedback("nightly post", "ok", "7")
    receipt = idle_client.post(
        SAMPLES_PATH, json=[build_record("nightly post", "spam", sample_id)]
    ).json()
    assert (get_receipt_counts(receipt), receipt["outranked"]) == ((0, 0, 1), 1)
    assert "moderator" in receipt["warnings"][0]
    assert read_training_pairs(context) == sorted([*UPLOADED_PAIRS, ("nightly post", "ok")])


def test_unknown_label_is_rejected_without_new_label(idle_client, submit_feedback):
    response = idle_client.post(FEEDBACK_PATH, json=build_record("x", "ofensive"))
    assert response.status_code == 422 and "'Spam', 'ok'" in response.json()["detail"]
    assert submit_feedback("x", " spam")["label"] == "Spam"
    assert submit_feedback("x", "rude", new_label=True)["label"] == "rude"


def test_override_is_keyed_by_text_not_id(context, submit_feedback):
    first = submit_feedback("Cheap watches for YOU", "Spam", "7")
    assert find_override_label(context, " cheap  wat\u200bches for you\n") == "Spam"
    assert find_override_label(context, "cheap watches for me") is None
    assert submit_feedback("CHEAP watches for you", "ok")["id"] == first["id"]
    submit_feedback("edited into something else", "Spam", "7")
    assert find_override_label(context, "cheap watches for you") is None


def test_latest_correction_sets_the_override(idle_client, context, submit_feedback):
    submit_feedback("same words", "ok", "1")
    submit_feedback("same words", "Spam", "2")
    assert find_override_label(context, "same words") == "Spam"
    submit_feedback("same words", "ok", "1")
    assert find_override_label(context, "same words") == "ok"
    idle_client.delete(f"{FEEDBACK_PATH}/1")
    assert find_override_label(context, "same words") == "Spam"


def test_override_cache_of_another_process_tracks_changes(idle_client, context, submit_feedback):
    other_cache = OverrideCache()

    def refresh_and_find_override():
        with context.database.begin_read() as connection:
            other_cache.refresh(connection)
        overrides = other_cache.get_model_overrides(model_id)
        return overrides and overrides.find_override({"text": "dm me"})

    model_id = context.snapshot.models["m"].id
    submit_feedback("dm me", "Spam", "1")
    assert refresh_and_find_override() == ("Spam", True)
    idle_client.delete(f"{FEEDBACK_PATH}/1")
    assert refresh_and_find_override() is None
    submit_feedback("dm me", "ok")
    assert refresh_and_find_override().label == "ok"
    idle_client.delete("/models/m")
    assert refresh_and_find_override() is None


def test_correction_without_override_only_adds_a_sample(context, submit_feedback):
    submit_feedback("decided", "ok")
    for _ in range(2):
        corrections.submit_correction(
            context, "m", build_record("decided", "spam", "akismet-1"), override=False
        )
        corrections.submit_correction(
            context, "m", build_record("fresh", "spam", "akismet-2"), override=False
        )
    assert (find_override_label(context, "decided"), find_override_label(context, "fresh")) == (
        "ok",
        None,
    )
    assert len(read_training_pairs(context)) == 5


def test_feature_correction_is_deduplicated_and_creates_no_override(idle_client, context):
    rows = [{"features": {"age": 3, "sky": "grey"}, "label": label} for label in "ab"]
    idle_client.post(SAMPLES_PATH, json=rows)
    equivalent_row = {"features": {"sky": "GREY", "age": 3.0}, "label": "a"}
    assert (
        len(
            {
                idle_client.post(FEEDBACK_PATH, json=body).json()["id"]
                for body in [*rows, equivalent_row]
            }
        )
        == 1
    )
    assert idle_client.get("/models/m").json()["labels"] == {"a": 2, "b": 1}
    assert context.overrides.get_model_overrides(context.snapshot.models["m"].id) is None


def test_lone_surrogate_and_nul_are_replaced(idle_client, submit_feedback):
    body = rb'{"text": "cut \ud83d\u0000", "label": "ok", "id": "\u0000", "actor": "a\u0000"}'
    assert idle_client.post(FEEDBACK_PATH, content=body).json()["text"] == "cut \ufffd\ufffd"
    for body in (
        {"label": "ok"},
        build_record("", "ok"),
        build_record("x", ""),
        build_record("x", "ok", "9" * 999),
    ):
        assert idle_client.post(FEEDBACK_PATH, json=body).status_code == 422


def test_feedback_role_response_omits_previous_actor(idle_client, submit_feedback):
    submit_feedback("seven", "ok", "7", actor="ann")
    key = idle_client.post("/keys", json={"name": "forum", "role": "feedback"}).json()["key"]
    response = idle_client.post(
        FEEDBACK_PATH, json=build_record("seven", "ok", "7"), headers=build_auth_header(key)
    )
    assert response.json()["actor"] is None
    assert idle_client.get(f"{SAMPLES_PATH}/7").json()["actor"] == "ann"


@pytest.fixture
def classify_trained(idle_client, worker):
    records = [build_record(f"lovely garden flowers {n}", "ok") for n in range(40)]
    records += [build_record(f"cheap casino pills {n}", "spam") for n in range(40)]
    idle_client.post(SAMPLES_PATH, json=records)
    idle_client.post("/models/m/train")
    assert worker.run_next_job()
    idle_client.patch("/models/m", json={"policy": {"flag": ["spam"], "block_at": 0.9}})

    def classify_post(text, **extra_fields):
        return idle_client.post(
            "/classify", json={"model": "m", "text": text} | extra_fields
        ).json()

    return classify_post


def test_override_applies_immediately_to_matching_text_only(idle_client, classify_trained):
    long_post = "my lovely garden has flowers all the year"
    for record in (
        build_record("a garden", "ok", 7),
        build_record("Nice post!", "spam"),
        build_record(long_post, "spam"),
    ):
        idle_client.post(FEEDBACK_PATH, json=record)
    predictions = (
        classify_trained(long_post.upper()),
        classify_trained("Nice post!"),
        classify_trained("casino pills", id=7),
    )
    assert [(prediction["label"], prediction["basis"]) for prediction in predictions] == [
        ("spam", "correction"),
        ("spam", "correction"),
        ("spam", "evidence"),
    ]
    assert [prediction["action"] for prediction in predictions[:2]] == ["block", "review"]


def test_sample_change_triggers_retraining_and_undo_restores_scores(
    idle_client, context, worker, classify_trained
):
    def triggers_retraining(method, path, body=None):
        assert idle_client.request(method, path, json=body).is_success
        jobs = idle_client.get("/models/m/jobs").json()["items"]
        has_queued_job = any(job["state"] == "queued" for job in jobs)
        if has_queued_job:
            wait_until(worker.run_next_job)  # It skips the model while a flush has it locked.
        context.snapshot.refresh()
        return has_queued_job

    result_before = classify_trained("garden casino tonight")
    correction = build_record("casino night in the garden", "ok", "7")
    assert triggers_retraining("POST", FEEDBACK_PATH, correction)
    assert (
        classify_trained("garden casino tonight")["probabilities"] != result_before["probabilities"]
    )
    assert not triggers_retraining("POST", FEEDBACK_PATH, correction)
    assert triggers_retraining("DELETE", f"{FEEDBACK_PATH}/7")
    assert classify_trained("garden casino tonight") == result_before | {"version": 3}
    assert triggers_retraining("PUT", f"{SAMPLES_PATH}/8", build_record("lovely", "ok"))
    assert triggers_retraining("DELETE", f"{SAMPLES_PATH}/8")
    assert not triggers_retraining("DELETE", f"{SAMPLES_PATH}?q=absent")
