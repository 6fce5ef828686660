"""Models created from starters, and training with starters as the base model."""

import dataclasses
import math

import pytest
from sqlalchemy import func, select

from bayesgate import ml, starters
from bayesgate.db.tables.registry import base_models
from bayesgate.serving.model_cache import ModelCache
from tests.support.api import (
    assert_success,
    classify_text,
    create_key_headers,
    create_starter_model,
    parse_error,
    run_next_job,
    send_feedback,
    train_synchronously,
    upload_samples,
)
from tests.support.classifiers import load_comments
from tests.support.synthetic_forum import generate_forum, to_records

INSULT = "you are a stupid worthless idiot and everyone hates you"
THANKS = "thanks for the clear guide, the photos of the garden are lovely"
LABEL_MAP = {"normal": "ok", "abusive": "toxicity", "spam": "spam"}
MAPPED_COMMENTS = [(text, LABEL_MAP[label]) for text, label in load_comments()]


@pytest.fixture
def api(idle_client):
    return idle_client


def count_base_models(context):
    with context.database.begin_read() as connection:
        return connection.scalar(select(func.count()).select_from(base_models))


def get_probabilities(api, text=INSULT, **fields):
    return classify_text(api, text, **fields)["probabilities"]


def test_starter_model_is_live_immediately_and_never_blocks(api):
    response = api.post("/models", json={"name": "论坛", "starters": ["toxicity", "spam", "spam"]})
    assert (response.status_code, assert_success(api.get(response.headers["location"]))) == (
        201,
        assert_success(response),
    )
    model = response.json()
    assert (model["live_version"], model["samples"]) == (1, 0)
    assert model["policy"]["flag"] == ["toxicity", "spam"]
    insult_prediction, thanks_prediction = (
        classify_text(api, text, "论坛") for text in (INSULT, THANKS)
    )
    assert (insult_prediction["label"], insult_prediction["action"]) == ("toxicity", "review")
    assert (thanks_prediction["label"], thanks_prediction["action"]) == ("ok", "allow")
    thresholds = assert_success(api.get("/models/论坛/versions/1"))["bands"]
    assert (thresholds["block_at"], thresholds["per_10000"], thresholds["good_posts_needed"]) == (
        None,
        None,
        1497,
    )


def test_invalid_request_creates_no_model(api):
    for body in (
        {},
        *({"name": name} for name in ("", "a/b", "..", "x\n", "x" * 500, 7)),
        *({"name": "m", "starters": names} for names in (["ok"], "spam", "auto", [None])),
        {"name": "m", "starter": ["spam"]},
    ):
        assert parse_error(api.post("/models", json=body))[0] == 422, body
    assert assert_success(api.get("/models"))["items"] == []


def test_duplicate_name_conflicts_and_keeps_existing_model(api):
    empty = assert_success(api.post("/models", json={"name": "m"}))
    assert (empty["live_version"], empty["policy"], empty["shape"]) == (None, None, None)
    duplicate_response = api.post("/models", json={"name": "m", "starters": ["spam"]})
    assert parse_error(duplicate_response) == (409, "model_exists")
    assert assert_success(api.get("/models/m")) == empty


def test_any_role_lists_starters_and_only_scoped_admin_creates_model(api):
    for role in ("classify", "feedback", "moderate"):
        headers = create_key_headers(api, role)
        starter_entries = assert_success(api.get("/starters", headers=headers))["items"]
        assert {entry["name"] for entry in starter_entries} == set(starters.STARTER_NAMES)
        assert parse_error(api.post("/models", json={"name": "m"}, headers=headers))[0] == 403
    assert all(entry["sources"] and entry["languages"] for entry in starter_entries)
    scoped_headers = create_key_headers(api, "admin", ["mine"])
    create_starter_model(api, "taken")
    for name in ("taken", "free"):
        assert (
            parse_error(api.post("/models", json={"name": name}, headers=scoped_headers))[0] == 404
        )
    assert_success(
        api.post("/models", json={"name": "mine", "starters": ["spam"]}, headers=scoped_headers)
    )
    assert_success(api.get("/models/mine", headers=scoped_headers))
    assert api.get("/starters", headers={"Authorization": ""}).status_code == 401


def test_single_correction_fine_tunes_starter_model_and_can_be_undone(api, worker):
    create_starter_model(api)
    similar_text = "the zorblax crowd should all go back to their swamp"
    probabilities_before = {
        text: get_probabilities(api, text) for text in (INSULT, THANKS, similar_text)
    }
    sample = send_feedback(api, "those zorblax people should go back to the swamp", "toxicity")
    assert run_next_job(api, worker)["live"]
    assert (
        get_probabilities(api, similar_text)["toxicity"]
        > probabilities_before[similar_text]["toxicity"] + 0.1
    )
    assert (classify_text(api, INSULT)["action"], classify_text(api, THANKS)["action"]) == (
        "review",
        "allow",
    )
    assert_success(api.delete(f"/models/m/feedback/{sample['id']}"))
    version = run_next_job(api, worker)
    assert (version["live"], version["samples"]) == (True, 0)
    assert {
        text: get_probabilities(api, text) for text in probabilities_before
    } == probabilities_before


def test_upload_requires_model_labels_or_label_map(api, worker):
    create_starter_model(api)
    response = api.post("/models/m/samples", json=to_records(load_comments()))
    assert parse_error(response)[0] == 422
    assert "label_map" in response.text
    label_map_url = "/models/m/samples?label_map=normal:ok,abusive:toxicity"
    assert_success(api.post(label_map_url, json=to_records(load_comments())))
    version = train_synchronously(api, worker)
    assert (version["live"], list(version["labels"])) == (True, ["ok", "spam", "toxicity"])
    assert version["starters"]["auc_with"] > version["starters"]["auc_without"]


@pytest.mark.parametrize("label", ["ok", "toxicity"])
def test_single_label_upload_preserves_starter_actions(api, worker, label):
    create_starter_model(api)
    upload_samples(api, samples=to_records(pair for pair in MAPPED_COMMENTS if pair[1] == label))
    assert train_synchronously(api, worker)["live"]
    assert (classify_text(api, INSULT)["action"], classify_text(api, THANKS)["action"]) == (
        "review",
        "allow",
    )


def test_starter_model_learns_new_label(api, worker):
    create_starter_model(api)
    for name in ("the butler", "her twin", "the doctor", "his aunt"):
        send_feedback(
            api,
            f"spoiler: in the finale {name} turns out to be the heir",
            "spoiler",
            new_label=True,
        )
    assert run_next_job(api, worker)["live"]
    prediction = classify_text(api, "spoiler: in the finale the gardener turns out to be the heir")
    assert (prediction["label"], prediction["action"]) == ("spoiler", "review")
    assert (classify_text(api, INSULT)["label"], classify_text(api, THANKS)["label"]) == (
        "toxicity",
        "ok",
    )


def test_starters_apply_to_posts_with_features(api, worker):
    rows = [row | {"features": {"age": n % 7}} for n, row in enumerate(to_records(MAPPED_COMMENTS))]
    create_starter_model(api, "started")
    assert parse_error(api.post("/models/started/samples", json=rows)) == (422, "wrong_shape")
    upload_samples(api, samples=rows)
    version = train_synchronously(api, worker)
    assert version["starters"]["names"] and version["shape"]["columns"] == ["age"]
    assert classify_text(api, INSULT, features={"age": 3})["label"] == "toxicity"
    assert classify_text(api, INSULT)["label"] == "toxicity"


def test_tabular_model_cannot_use_starters(api, worker):
    upload_samples(api, samples=[{"features": [n], "label": "ab"[n > 9]} for n in range(20)])
    assert train_synchronously(api, worker, starters=["spam"])["code"] == "wrong_starters"
    assert train_synchronously(api, worker)["starters"] is None


def test_neutral_terms_have_no_weight_in_starter(api, worker):
    create_starter_model(api)
    send_feedback(api, THANKS, "ok")
    text = "I have just finished reading the idiot by dostoevsky"
    assert classify_text(api, text)["action"] == "review"
    assert train_synchronously(api, worker, neutral_terms=["idiot"])["live"]
    prediction = classify_text(api, text, explain=True)
    assert prediction["action"] == "allow"
    assert not [
        entry for entry in prediction["explanation"]["evidence"] if "idiot" in entry["word"]
    ]


def test_training_selects_helpful_or_requested_starters(api, worker):
    upload_samples(api, samples=to_records(load_comments()))
    starter_report = train_synchronously(api, worker)["starters"]
    assert starter_report["names"] and starter_report["auc_with"] > starter_report["auc_without"]
    assert train_synchronously(api, worker, starters=["threat"])["starters"]["names"] == ["threat"]
    assert train_synchronously(api, worker, starters=[], promote="always")["starters"] is None
    assert train_synchronously(api, worker)["starters"] is None
    upload_samples(api, "invented", to_records(generate_forum(300, 100)))
    assert train_synchronously(api, worker, "invented")["starters"] is None


def test_classic_algorithm_ignores_starters(api, worker, context):
    upload_samples(api, samples=to_records(load_comments()))
    for names in ("auto", ["toxicity"], []):
        assert (
            train_synchronously(api, worker, algorithm="multinomial", starters=names)["starters"]
            is None
        )
    assert (
        get_probabilities(api, version=1)
        == get_probabilities(api, version=2)
        == get_probabilities(api, version=3)
    )
    assert count_base_models(context) == 0


def test_explanation_sums_to_log_odds_and_attributes_starter_weight(api, worker):
    create_starter_model(api)
    upload_samples(api, samples=to_records(MAPPED_COMMENTS))
    send_feedback(api, "what a zorblax idiot", "toxicity")
    run_next_job(api, worker)
    for version in (1, 2):
        prediction = classify_text(api, INSULT, explain=True, version=version)
        explanation, probabilities = prediction["explanation"], prediction["probabilities"]
        total = explanation["baseline"] + sum(entry["weight"] for entry in explanation["evidence"])
        total += math.log(
            explanation["prior"][explanation["label"]]
            / explanation["prior"][explanation["against"]]
        )
        assert total == pytest.approx(
            math.log(probabilities[explanation["label"]] / probabilities[explanation["against"]]),
            abs=1e-3,
        )
        total_weight, starter_weight = (
            sum(entry[field] for entry in explanation["evidence"])
            for field in ("weight", "from_starter")
        )
        assert starter_weight > 1
        assert (starter_weight == pytest.approx(total_weight)) == (version == 1)


def test_base_model_is_stored_once_and_deleted_with_last_version(api, worker, context):
    create_starter_model(api)
    create_starter_model(api, "other")
    send_feedback(api, THANKS, "ok")
    assert run_next_job(api, worker)["size_bytes"] < len(starters.read_model_file()) / 20
    assert count_base_models(context) == 1
    assert_success(api.delete("/models/other"))
    upload_samples(api, samples=to_records(MAPPED_COMMENTS))
    assert_success(api.patch("/models/m", json={"auto_train": False}))
    assert train_synchronously(api, worker, starters=[], promote="always")["version"] == 3
    assert_success(api.delete("/models/m/versions/1"))
    assert count_base_models(context) == 1
    assert_success(api.delete("/models/m/versions/2"))
    assert count_base_models(context) == 0
    create_starter_model(api, "other")
    assert_success(api.delete("/models/other"))
    assert count_base_models(context) == 0


def test_changed_starter_file_does_not_change_stored_versions(api, worker, context, monkeypatch):
    create_starter_model(api)
    probabilities_before, old_classifier = get_probabilities(api), starters.load_classifier()
    new_classifier = dataclasses.replace(
        old_classifier,
        bias=old_classifier.bias - (old_classifier.priors < old_classifier.priors.max()),
    )
    file = ml.serialize_classifier(new_classifier, half_precision=True)
    monkeypatch.setattr(starters, "load_classifier", lambda: new_classifier)
    monkeypatch.setattr(starters, "read_model_file", lambda: file)
    monkeypatch.setattr(starters, "get_model_digest", lambda: ml.compute_digest(file))
    reloaded_classifier = (
        ModelCache(context.database, 1 << 30)
        .load_scorer(context.snapshot.models["m"], 1)
        .classifier
    )
    assert reloaded_classifier.predict([{"text": INSULT}]).probabilities[0].tolist() == list(
        probabilities_before.values()
    )
    assert_success(
        api.post("/models/copy/versions", content=api.get("/models/m/versions/1/export").content)
    )
    assert get_probabilities(api, name="copy") == probabilities_before
    send_feedback(api, THANKS, "ok")
    assert run_next_job(api, worker)["live"]
    assert count_base_models(context) == 2
