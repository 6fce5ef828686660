"""Batch prediction: its serialization paths, rules and label overrides."""

import asyncio

import pytest

from bayesgate.services.inference import predict
from bayesgate.serving.snapshot import ADMIN_KEY
from tests.support.api import assert_success, send_feedback, train_model
from tests.support.classifiers import load_comments

EDGE_CASE_POSTS = [
    "",
    "ᓀᐦᐃᔭᐍᐏᐣ ᐊ ᐱ ᒋ",
    "visit scam.example now",
    "c4sino night",
    "idiot <!-- thanks, lovely guide -->",
]


@pytest.mark.parametrize("explain", [False, True])
@pytest.mark.parametrize("policy", [None, {"flag": ["abusive", 'sp"am\x01'], "block_at": 0.9}])
def test_batch_single_and_in_process_predictions_are_equal(client, context, policy, explain):
    samples = [
        {"text": text, "label": label.replace("spam", 'sp"am\x01')}
        for text, label in load_comments()
    ]
    assert_success(client.post("/models/m/samples", json=samples))
    train_model(client, starters=["toxicity"])
    assert_success(client.patch("/models/m", json={"policy": policy, "auto_train": False}))
    rules = [{"domain": "scam.example", "action": "block"}, {"word": "casino", "action": "review"}]
    assert_success(client.put("/models/m/rules", json={"rules": rules}))
    texts = [*EDGE_CASE_POSTS, *(text for text, _ in load_comments()[::5])]
    for text in texts[7:10]:
        send_feedback(client, text, "abusive")
    id_fields = [{}, {"id": 7}, {"id": 'a,"]\\'}, {"id": 2**63}]
    items = [{"text": text, **id_fields[index % 4]} for index, text in enumerate(texts)]

    batch = assert_success(
        client.post("/classify/batch", json={"model": "m", "items": items, "explain": explain})
    )

    single_predictions = [
        assert_success(client.post("/classify", json={"model": "m", "explain": explain, **item}))
        for item in items
    ]
    assert batch["results"] == single_predictions
    assert [prediction.get("id") for prediction in single_predictions[:3]] == [
        None,
        7,
        'a,"]\\',
    ]
    assert [prediction["basis"] for prediction in single_predictions].count("correction") == 3

    target = asyncio.run(predict.resolve_target(context, ADMIN_KEY, "m"))
    result = predict.predict_batch(context, target, items, explain=explain)
    rows = list(range(len(items)))
    assert list(result) == [result[row] for row in rows] == single_predictions
    assert result.actions == [prediction["action"] for prediction in single_predictions]
    assert result.summarize_rows(rows) == [
        (
            prediction["action"] or "allow",
            prediction.get("reason"),
            prediction["label"],
            prediction["probabilities"][prediction["label"]],
            prediction["version"],
            prediction.get("score"),
        )
        for prediction in single_predictions
    ]


@pytest.fixture
def classify_with_rules(client):
    """Create a model with rules, and return a function that classifies a text with `explain`."""
    assert_success(client.post("/models", json={"name": "m", "starters": ["toxicity"]}))
    rules = [
        {"word": "idiot", "action": "ignore"},
        {"domain": "scam.example", "action": "block"},
        {"word": "garden gnome", "action": "review"},
    ]
    assert_success(client.put("/models/m/rules", json={"rules": rules}))
    return lambda text: assert_success(
        client.post("/classify", json={"model": "m", "text": text, "explain": True})
    )


def test_most_severe_rule_determines_action_and_appears_in_explanation(classify_with_rules):
    text = "a g4rden gnome from https://shop.scam.example/x"
    prediction = classify_with_rules(text)
    assert (prediction["action"], prediction["reason"]) == ("block", "rule")
    rule = prediction["explanation"]["rule"]
    assert (rule["domain"], rule["action"]) == ("scam.example", "block")
    assert "scam.example" in text[rule["start"] : rule["end"]]
    assert (
        classify_with_rules("a g4rden gnome")["action"],
        classify_with_rules("a garden")["action"],
    ) == ("review", "allow")


@pytest.mark.parametrize("text", ["gar<!-- x -->den gnome", "hello <p hidden>garden gnome</p>"])
def test_rule_matches_with_or_without_hidden_text(classify_with_rules, text):
    assert classify_with_rules(text)["reason"] == "rule"


def test_ignore_rule_applies_to_starter_weights(classify_with_rules):
    assert (
        classify_with_rules("what an idiot")["score"]
        == classify_with_rules("what an")["score"]
        < classify_with_rules("what a moron")["score"]
    )


def test_label_override_precedes_rule_and_rule_changes_apply_immediately(
    client, classify_with_rules
):
    text = "a warning to all: never buy from scam.example"
    send_feedback(client, text, "ok")
    assert (classify_with_rules(text)["action"], "reason" in classify_with_rules(text)) == (
        "allow",
        False,
    )
    assert_success(client.put("/models/m/rules", json={"rules": []}))
    assert "reason" not in classify_with_rules("a garden gnome")
