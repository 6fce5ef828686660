"""Export, import, and fine-tuning of imported versions."""

import gc
import tracemalloc

import pytest

from bayesgate import ml
from bayesgate.ml.serialization.bundle import MAX_BASE_MODELS
from tests.support.api import (
    HAM,
    SPAM,
    assert_success,
    classify_text,
    create_starter_model,
    parse_error,
    run_next_job,
    send_feedback,
    train_synchronously,
    upload_samples,
)
from tests.support.classifiers import load_iris
from tests.support.synthetic_forum import RUDE_WORDS

RULES = [{"word": "zorblax", "action": "block"}, {"domain": "example.com", "action": "review"}]


@pytest.fixture
def api(idle_client):
    return idle_client


def export_live_version(api, name, **params):
    number = assert_success(api.get(f"/models/{name}"))["live_version"]
    return api.get(f"/models/{name}/versions/{number}/export", params=params).content


def export_and_import(api, source, target, **params):
    return assert_success(
        api.post(f"/models/{target}/versions", content=export_live_version(api, source, **params))
    )


def has_imported_evidence(api):
    evidence = classify_text(api, explain=True)["explanation"]["evidence"]
    return any("from_import" in entry for entry in evidence)


def get_policy_and_rules(api, name):
    return assert_success(api.get(f"/models/{name}"))["policy"], assert_success(
        api.get(f"/models/{name}/rules")
    )["rules"]


def test_export_includes_starter_base_model(api):
    create_starter_model(api)
    result_before, file = classify_text(api, explain=True), export_live_version(api, "m")
    assert_success(api.delete("/models/m"))
    assert ml.unpack_bundle(file)[1].labels == ("ok", "spam", "toxicity")
    assert_success(api.post("/models/m/versions", content=file))
    result_after = classify_text(api, explain=True)
    assert result_after["probabilities"] == result_before["probabilities"]
    assert result_after["explanation"]["evidence"] == result_before["explanation"]["evidence"]


def test_settings_are_imported_only_when_exported_and_promoted(api, worker):
    upload_samples(api)
    train_synchronously(api, worker, starters=[])
    policy = {"flag": ["spam"], "block_at": "never", "max_held": 0.02}
    assert_success(api.patch("/models/m", json={"policy": policy}))
    assert_success(api.put("/models/m/rules", json={"rules": RULES}))
    export_and_import(api, "m", "copy")
    file = export_live_version(api, "m", settings=True)
    assert_success(api.post("/models/copy/versions?promote=never", content=file))
    assert get_policy_and_rules(api, "copy") == (None, [])
    assert_success(api.post("/models/copy/versions", content=file))
    assert get_policy_and_rules(api, "copy") == get_policy_and_rules(api, "m")
    assert classify_text(api, name="copy") == classify_text(api) | {"model": "copy", "version": 3}


@pytest.mark.parametrize(
    "algorithm", ["auto", "multinomial", "bernoulli", "complement", "set_of_words", "mixed"]
)
def test_imported_text_version_learns_from_corrections(api, worker, algorithm):
    upload_samples(api, "old")
    train_synchronously(api, worker, "old", algorithm=algorithm, starters=[])
    export_and_import(api, "old", "m")
    expected_probabilities = classify_text(api)["probabilities"]
    sample = send_feedback(api, "lovely zorblax tokens, frobnicate yours", "spam")
    assert run_next_job(api, worker)["live"]
    predictions = [
        classify_text(api, text) for text in ("frobnicate your zorblax tokens", SPAM, HAM)
    ]
    assert [prediction["label"] for prediction in predictions] == ["spam", "spam", "ham"]
    assert predictions[0]["probabilities"]["spam"] > 0.6
    assert has_imported_evidence(api)
    assert_success(api.delete(f"/models/m/feedback/{sample['id']}"))
    assert run_next_job(api, worker)["live"]
    assert classify_text(api)["probabilities"] == pytest.approx(expected_probabilities, abs=1e-4)


@pytest.mark.parametrize("algorithm", ["auto", "gaussian", "categorical", "mixed", "multinomial"])
@pytest.mark.parametrize("correction_count", [1, 30])
def test_imported_tabular_version_learns_from_corrections(api, worker, algorithm, correction_count):
    def classify_features(name, features):
        body = {"model": name, "features": features, "version": 2 if name == "m" else 1}
        return assert_success(api.post("/classify", json=body))

    upload_samples(api, "old", [{"features": row, "label": label} for row, label in load_iris()])
    train_synchronously(api, worker, "old", algorithm=algorithm)
    export_and_import(api, "old", "m")
    for row, label in load_iris()[::-5][:correction_count]:
        assert_success(api.post("/models/m/feedback", json={"features": row, "label": label}))
    assert run_next_job(api, worker)["live"]
    correct_counts = {
        name: sum(
            classify_features(name, row)["label"] == label for row, label in load_iris()[1::5]
        )
        for name in ("old", "m")
    }
    assert correct_counts["m"] >= correct_counts["old"] - 2


def test_repeated_fine_tuning_and_import_stops_at_base_model_limit(api, worker):
    upload_samples(api, "0")
    train_synchronously(api, worker, "0", starters=[])
    for depth in range(1, MAX_BASE_MODELS + 1):
        source, name = str(depth - 1), str(depth)
        export_and_import(api, source, name)
        assert (
            classify_text(api, name=name)["probabilities"]
            == (classify_text(api, name=source)["probabilities"])
        )
        assert_success(api.delete(f"/models/{source}"))
        send_feedback(api, f"{RUDE_WORDS[depth]} tokens", "spam", name)
        assert run_next_job(api, worker, name)["live"]
    assert classify_text(api, RUDE_WORDS[1], name)["label"] == "spam"
    assert classify_text(api, HAM, name)["label"] == "ham"

    export_and_import(api, name, "m")  # One more base model would exceed MAX_BASE_MODELS.
    send_feedback(api, "zorblax", "spam")
    assert run_next_job(api, worker)["code"] == "too_many_moves"
    assert "moved and refined" in assert_success(api.get("/models/m"))["training_stopped"]["detail"]


def test_starters_option_replaces_imported_base_model(api, worker):
    upload_samples(api, "old")
    train_synchronously(api, worker, "old", starters=[])
    export_and_import(api, "old", "m")
    upload_samples(api)
    assert train_synchronously(api, worker)["live"]
    assert has_imported_evidence(api)
    assert list(train_synchronously(api, worker, starters="auto", promote="always")["labels"]) == [
        "ham",
        "spam",
    ]
    assert not has_imported_evidence(api)


def test_invalid_bundle_is_rejected_without_side_effects(api, worker):
    upload_samples(api, "old")
    train_synchronously(api, worker, "old", starters=[])
    export_and_import(api, "old", "refined")
    send_feedback(api, "zorblax", "spam", "refined")
    run_next_job(api, worker, "refined")
    bundle = ml.unpack_bundle(export_live_version(api, "refined"))[0]
    [(digest, base)] = bundle.bases.items()
    for corrupt_fields in (
        {"bases": {}},
        {"bases": {"0" * 64: base}},
        {"bases": {digest: base[:-1]}},
        {"bases": {digest: bundle.file}},
        {"file": ml.pack_bundle(bundle)},
        {"file": b""},
        {"settings": {"policy": {"flag": ["other"]}}},
        {"settings": {"policy": {"flag": ["spam", "ham"]}}},
        {"settings": {"policy": {"flag": ["spam"], "block_at": 7}}},
        {"settings": {"rules": [{"word": None, "domain": "no domain", "action": "block"}]}},
        {"settings": {"rules": 3}},
    ):
        response = api.post(
            "/models/m/versions", content=ml.pack_bundle(bundle._replace(**corrupt_fields))
        )
        assert parse_error(response) == (422, "bad_model_file"), corrupt_fields.get("settings")
        assert parse_error(api.get("/models/m"))[0] == 404
    bundle_with_unused_base = bundle._replace(bases=bundle.bases | {"1" * 64: b"anything"})
    assert_success(api.post("/models/m/versions", content=ml.pack_bundle(bundle_with_unused_base)))
    assert export_live_version(api, "m") == export_live_version(api, "refined")


def test_unpack_bundle_retains_no_copy_of_the_file(api):
    create_starter_model(api)
    file = export_live_version(api, "m")
    gc.disable()  # The server rarely runs the cycle collector.
    tracemalloc.start()
    try:
        ml.unpack_bundle(file)
        retained_bytes, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
        gc.enable()
    assert retained_bytes < len(file) / 10 < peak_bytes
