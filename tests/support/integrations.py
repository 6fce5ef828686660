"""Helpers for tests of the Perspective and Akismet adapters."""

import json

from tests.support.api import assert_success, train_model, upload_samples

ANALYZE_PATH = "/v1alpha1/comments:analyze"
SUGGEST_PATH = "/v1alpha1/comments:suggestscore"
SUBMIT_RESPONSE_TEXT = "Thanks for making the web a better place."
IP_ADDRESS = "192.0.2.77"
EMAIL = "reader@mail.example"
REVIEW_ALL_THRESHOLDS = {"review_at": 0, "block_at": 1}


def create_moderated_model(client, name, samples=None, flag=("spam",), **thresholds):
    """Create a live model with a policy and a review queue, and with automatic training off."""
    upload_samples(client, name, samples)
    train_model(client, name, algorithm="multinomial")
    policy = {"flag": flag, "review_at": 0.6, "block_at": 0.99} | thresholds
    settings = {"policy": policy, "auto_train": False, "review_queue": True}
    assert_success(client.patch(f"/models/{name}", json=settings))


def create_short_key(client, role="feedback", models=None):
    body = {"name": "back end", "role": role, "models": models, "short": True}
    return assert_success(client.post("/keys", json=body))["key"]


def build_analyze_request(text, attributes=("TOXICITY",), **fields):
    requested_attributes = (
        attributes if isinstance(attributes, dict) else {name: {} for name in attributes}
    )
    return {"comment": {"text": text}, "requestedAttributes": requested_attributes, **fields}


def post_analyze(client, key, text, attributes=("TOXICITY",), **fields):
    # json.dumps escapes non-ASCII characters, so `text` may contain a lone surrogate.
    body = json.dumps(build_analyze_request(text, attributes, **fields))
    return client.post(ANALYZE_PATH, params={"key": key}, content=body)


def post_suggest_score(client, key, text, values, **fields):
    scores = {name: {"summaryScore": {"value": value}} for name, value in values.items()}
    body = {"comment": {"text": text}, "attributeScores": scores, **fields}
    return client.post(SUGGEST_PATH, params={"key": key}, json=body)


def get_summary_score(response_body, attribute="TOXICITY"):
    return response_body["attributeScores"][attribute]["summaryScore"]["value"]


def post_akismet(client, key, call, text="", **fields):
    form = {"api_key": key, "blog": "https://blog.example", "user_ip": IP_ADDRESS}
    return client.post(f"/1.1/{call}", data=form | {"comment_content": text} | fields)


def list_feedback_samples(client, name):
    """Return the samples stored with a key from `create_short_key`, as (id, text, label)."""
    page = assert_success(client.get(f"/models/{name}/samples", params={"actor": "back end"}))
    return [(sample["id"], sample["text"], sample["label"]) for sample in page["items"]]
