"""Rules, and feedback by id, on a model that has no policy or no review queue."""

import pytest

from tests.support.api import (
    HAM,
    assert_success,
    classify_text,
    parse_error,
    send_feedback,
    upload_and_train,
)
from tests.support.review import FEEDBACK_PATH, MODEL_PATH, list_pending_values, update_settings

RULES = [{"word": "casino", "action": "block"}, {"word": "poker", "action": "review"}]


@pytest.fixture
def rules_client(client):
    upload_and_train(client, algorithm="multinomial")
    assert_success(client.put(f"{MODEL_PATH}/rules", json={"rules": RULES}))
    update_settings(client, auto_train=False)
    return client


def test_rule_gives_its_action_without_policy(rules_client):
    items = [{"text": text, "id": "x"} for text in ("poker casino", "poker", HAM)]
    single_results = [classify_text(rules_client, **item) for item in items]
    assert [(result["action"], result.get("reason")) for result in single_results] == [
        ("block", "rule"),
        ("review", "rule"),
        (None, None),
    ]
    body = {"model": "m", "items": items * 50}
    batch_results = assert_success(rules_client.post("/classify/batch", json=body))["results"]
    assert batch_results == single_results * 50
    explanation = classify_text(rules_client, "a casino", explain=True)["explanation"]
    assert explanation["rule"] == RULES[0] | {"start": 2, "end": 8}


def test_review_rule_queues_post_and_correction_takes_precedence(rules_client):
    update_settings(rules_client, review_queue=True)
    classify_text(rules_client, "poker night at ours", id="7")
    assert list_pending_values(rules_client, "reason") == ["rule"]
    send_feedback(rules_client, "poker night at ours", "ham")
    result = classify_text(rules_client, "poker night at ours")
    assert (result["label"], result["action"]) == ("ham", None)


def test_feedback_by_id_names_review_queue_if_it_is_off(rules_client):
    response = rules_client.post(FEEDBACK_PATH, json={"id": "7", "label": "ham"})
    assert parse_error(response) == (404, "post_not_waiting")
    assert "review_queue" in response.json()["detail"]
