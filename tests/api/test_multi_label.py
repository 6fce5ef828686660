"""Multi-label models, through the REST API."""

import io
import math
import random

import pytest

from bayesgate import load_model
from tests.support.api import (
    assert_success,
    classify_text,
    create_starter_model,
    parse_error,
    run_next_job,
    train_synchronously,
    upload_samples,
)

WORDS_BY_LABEL = {
    "insult": ["idiot", "moron", "clown"],
    "question": ["why", "how", "where"],
    "threat": ["stab", "shoot", "strangle"],
}
FILLER_WORDS = ["garden", "bread", "photo", "river", "table", "window", "story", "music", "train"]
BOTH = "garden idiot bread stab photo river table"
CLEAN = "garden bread photo river table window story"
THREAT = "garden bread stab photo river table story"
ABUSE = "I will kill you, you fucking idiot"


@pytest.fixture
def api(idle_client):
    return idle_client


def generate_samples(sample_count=600, to_input=lambda words: {"text": " ".join(words)}):
    """Return samples in which each label applies independently, and has a word of its own."""
    rng = random.Random(0)
    samples = []
    for index in range(sample_count):
        labels = [label for label in WORDS_BY_LABEL if rng.random() < 0.3]
        words = rng.sample(FILLER_WORDS, 6) + [rng.choice(WORDS_BY_LABEL[name]) for name in labels]
        rng.shuffle(words)
        samples.append({"id": str(index), **to_input(words), "labels": labels})
    return samples


def create_model(api, worker, samples=None, **options):
    path = "/models/m/samples?multi_label=true"
    assert_success(api.post(path, json=samples or generate_samples()))
    return train_synchronously(api, worker, starters=[], **options)


def set_policy(api, **policy):
    return api.patch("/models/m", json={"policy": policy})


@pytest.mark.parametrize("algorithm", ["auto", "multinomial", "bernoulli", "complement"])
def test_labels_are_predicted_independently(api, worker, algorithm):
    version = create_model(api, worker, algorithm=algorithm)
    assert version["samples"] == 600
    assert version["metrics"]["auc"] > 0.97
    prediction = classify_text(api, BOTH)
    assert prediction["labels"] == ["insult", "threat"]
    assert prediction["label"] in prediction["labels"]
    assert sum(prediction["probabilities"].values()) > 1.2
    prediction = classify_text(api, CLEAN)
    assert (prediction["label"], prediction["labels"]) == ("ok", [])


@pytest.mark.parametrize("is_sparse", [False, True])
def test_feature_vectors(api, worker, is_sparse):
    def to_input(words):
        columns = {
            name: float(any(word in words for word in keywords)) + len(words[0]) / 100
            for name, keywords in WORDS_BY_LABEL.items()
        }
        return {"features": dict.fromkeys(words, 1) if is_sparse else columns}

    path = f"/models/m/samples?multi_label=true&sparse={str(is_sparse).lower()}"
    assert_success(api.post(path, json=generate_samples(to_input=to_input)))
    train_synchronously(api, worker)
    body = {"model": "m", **to_input(BOTH.split())}
    assert assert_success(api.post("/classify", json=body))["labels"] == ["insult", "threat"]


def test_batch_equals_single_predictions_and_explanation_sums_to_log_odds(api, worker):
    create_model(api, worker)
    assert_success(set_policy(api, flag=["insult", "threat"]))
    items = [{"text": sample["text"]} for sample in generate_samples(40)]
    batch = assert_success(api.post("/classify/batch", json={"model": "m", "items": items}))
    assert batch["results"] == [classify_text(api, item["text"]) for item in items]

    prediction = classify_text(api, BOTH, explain=True)
    explanation = prediction["explanation"]
    label = explanation["label"]
    assert (label, explanation["against"]) == (prediction["label"], "ok")
    probabilities = prediction["probabilities"]
    log_odds = math.log(explanation["prior"][label] / explanation["prior"]["ok"])
    log_odds += explanation["baseline"] + sum(entry["weight"] for entry in explanation["evidence"])
    assert log_odds == pytest.approx(math.log(probabilities[label] / probabilities["ok"]), abs=1e-3)


def test_label_thresholds_apply_to_one_label(api, worker):
    create_model(api, worker)
    assert_success(set_policy(api, flag=["insult", "threat"], review_at=0.4, block_at=0.6))
    assert classify_text(api, f"{THREAT} why")["action"] == "block"
    assert classify_text(api, f"{CLEAN} why")["action"] == "allow"
    assert_success(set_policy(api, label_thresholds={"threat": {"block_at": "never"}}))
    actions = [classify_text(api, text)["action"] for text in (THREAT, BOTH, CLEAN)]
    assert actions == ["review", "block", "allow"]
    assert_success(set_policy(api, label_thresholds={"threat": {"review_at": 0}}))
    actions = [classify_text(api, text)["action"] for text in (THREAT, CLEAN)]
    assert actions == ["review", "review"]
    model = assert_success(set_policy(api, label_thresholds={"threat": None}))
    assert "label_thresholds" not in model["policy"]
    for policy in ({"label_thresholds": {"question": {"review_at": 0.2}}}, {"flag": ["ok"]}):
        assert parse_error(set_policy(api, **policy)) == (422, "invalid_policy")


def test_queue_decision_with_labels_overrides_and_retrains(api, worker):
    create_model(api, worker)
    policy = {"flag": ["insult", "threat"], "block_at": "never"}
    assert_success(api.patch("/models/m", json={"policy": policy, "review_queue": True}))
    assert classify_text(api, THREAT, id="post")["action"] == "review"
    assert assert_success(api.get("/models/m/review"))["items"][0]["predicted"] == "threat"
    response = api.post("/models/m/feedback", json={"id": "post", "labels": ["threat", "typo"]})
    assert parse_error(response) == (422, "unknown_label")

    body = {"id": "post", "labels": ["Threat", "question"]}
    sample = assert_success(api.post("/models/m/feedback", json=body))
    assert (sample["label"], sample["labels"]) == ("question", ["question", "threat"])
    [decision] = assert_success(api.get("/models/m/decisions"))["items"]
    assert (decision["labels"], decision["action"]) == (["question", "threat"], "block")
    prediction = classify_text(api, THREAT)
    assert (prediction["labels"], prediction["action"]) == (["question", "threat"], "block")
    assert (
        assert_success(api.put("/models/m/samples/post", json=sample))["labels"] == sample["labels"]
    )

    assert_success(api.post("/models/m/feedback", json={"text": THREAT, "labels": []}))
    prediction = classify_text(api, THREAT)
    assert (prediction["labels"], prediction["action"]) == ([], "allow")
    assert run_next_job(api, worker)["live"]


def test_samples_are_counted_filtered_and_exported_by_label(api, worker):
    samples = generate_samples()
    create_model(api, worker, samples)
    threat_count = sum("threat" in sample["labels"] for sample in samples)
    model = assert_success(api.get("/models/m"))
    assert (model["multi_label"], model["samples"]) == (True, 600)
    assert model["labels"].keys() == {"ok", *WORDS_BY_LABEL}
    assert model["labels"]["threat"] == threat_count
    page = assert_success(api.get("/models/m/samples?label=threat&limit=1000"))
    assert len(page["items"]) == threat_count

    exported = api.get("/models/m/samples?format=csv").content
    receipt = assert_success(api.post("/models/copy/samples?multi_label=true", content=exported))
    assert receipt["labels"] == model["labels"]
    report = assert_success(api.post("/models/m/versions/1/evaluate", content=exported))
    assert report["metrics"]["per_label"]["threat"]["support"] == threat_count
    assert report["metrics"]["per_label"]["threat"]["recall"] > 0.95


def test_exported_version_scores_the_same_and_is_fine_tuned(api, worker):
    create_model(api, worker)
    model_file = api.get("/models/m/versions/1/export").content
    expected = classify_text(api, BOTH)["probabilities"]
    local_model = load_model(io.BytesIO(model_file))
    assert local_model.predict_labels([BOTH, CLEAN]) == [["insult", "threat"], []]
    assert local_model.predict_proba([BOTH])[0].tolist() == list(expected.values())

    assert_success(api.post("/models/copy/versions?promote=always", content=model_file))
    assert classify_text(api, BOTH, name="copy")["probabilities"] == expected
    body = {"text": f"{CLEAN} dunce", "labels": ["insult", "question"]}
    assert_success(api.post("/models/copy/feedback", json=body))
    assert run_next_job(api, worker, "copy")["live"]
    assert classify_text(api, BOTH, name="copy")["labels"] == ["insult", "threat"]

    upload_samples(api, "single")
    response = api.post("/models/single/versions", content=model_file)
    assert parse_error(response) == (409, "multi_label_mismatch")


def test_single_label_model_refuses_label_sets(api):
    upload_samples(api)
    response = api.post("/models/m/samples?multi_label=true", json=generate_samples())
    assert parse_error(response) == (409, "multi_label_mismatch")
    response = api.post("/models/m/feedback", json={"text": BOTH, "labels": ["spam", "ham"]})
    assert parse_error(response) == (422, "several_labels")
    response = set_policy(api, flag=["spam"], label_thresholds={"spam": {"review_at": 0.2}})
    assert parse_error(response) == (422, "invalid_policy")


def test_version_with_swapped_labels_is_not_promoted(api, worker):
    create_model(api, worker)
    assert_success(set_policy(api, flag=["insult", "threat"]))
    swaps = {"threat": "question", "question": "threat", "insult": "insult"}
    samples = generate_samples()
    for sample in samples:
        sample["labels"] = list(map(swaps.get, sample["labels"]))
    assert_success(api.post("/models/m/samples?id_column=id", json=samples))
    assert not train_synchronously(api, worker)["live"]


def test_starters_do_not_compete_and_learn_from_feedback(api, worker):
    names = ["insult", "threat", "toxicity"]
    assert create_starter_model(api, starters=names)["multi_label"]
    assert not create_starter_model(api, "forum")["multi_label"]
    create_starter_model(api, "threat", ["threat"])
    prediction = classify_text(api, ABUSE)
    assert prediction["labels"] == names
    expected = classify_text(api, ABUSE, name="threat")["probabilities"]["threat"]
    assert prediction["probabilities"]["threat"] == pytest.approx(expected)

    body = {"text": "where is the zorblat manual", "labels": ["question"], "new_label": True}
    assert_success(api.post("/models/m/feedback", json=body))
    assert run_next_job(api, worker)["live"]
    assert classify_text(api, ABUSE)["labels"] == names
    assert_success(api.post("/models/m/samples", json=generate_samples()))
    assert train_synchronously(api, worker, promote="always")["live"]
    # No sample has `toxicity`, which keeps the scores of its starter.
    assert classify_text(api, BOTH)["labels"] == names
    assert classify_text(api, f"{CLEAN} why")["labels"] == ["question"]
