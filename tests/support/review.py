"""Helpers that record posts with chosen predictions, and query the review queue and statistics."""

from dataclasses import replace

from bayesgate.domain.review import PredictionSummary
from bayesgate.services.inference import traffic_recorder
from bayesgate.services.traffic import writer
from tests.support.api import assert_success, upload_and_train

MODEL_PATH = "/models/m"
FEEDBACK_PATH = f"{MODEL_PATH}/feedback"
REVIEW_PATH = f"{MODEL_PATH}/review"


def create_review_model(client, **settings):
    """Train the model `m`, with a policy that flags spam and with the review queue enabled."""
    upload_and_train(client, starters=[])
    defaults = {
        "policy": {"flag": ["spam"]},
        "review_queue": True,
        "auto_train": False,
        "audit_share": 0,
    }
    return update_settings(client, **defaults | settings)


def update_settings(client, **settings):
    return assert_success(client.patch(MODEL_PATH, json=settings))


class _StubBatchResult(list):
    """A stub of `BatchResult` that has the same prediction in every row."""

    def __init__(self, prediction, row_count):
        super().__init__([prediction] * row_count)
        self.actions = [prediction["action"]] * row_count
        self.unfamiliar_count = row_count if prediction.get("reason") == "unfamiliar" else 0
        self.unqueued_rows = frozenset()
        self._summary = PredictionSummary(
            action=prediction["action"] or "allow",
            reason=prediction.get("reason"),
            predicted_label=prediction["label"],
            probability=prediction["probabilities"][prediction["label"]],
            version=prediction["version"],
        )

    def summarize_rows(self, rows):
        return [self._summary] * len(rows)


def record_posts(
    context,
    *posts,
    action="review",
    label="ham",
    flush=False,
    author=None,
    audit_share=None,
    review_queue=None,
    **prediction_fields,
):
    """Record `posts` as live traffic with one prediction. Each is a text or a (text, id) pair."""
    context.snapshot.refresh()
    items = [_build_item(post, author) for post in posts]
    prediction = {
        "basis": "evidence",
        "version": 1,
        "label": label,
        "probabilities": {label: 0.6},
        "action": action,
    }
    result = _StubBatchResult(prediction | prediction_fields, len(items))
    model = context.snapshot.models["m"]
    if audit_share is not None:
        model = replace(model, audit_share=audit_share)
    if review_queue is not None:
        model = replace(model, review_queue=review_queue)
    traffic_recorder.record_traffic(context, model, items, result, may_store=True)
    if flush:
        writer.flush_traffic(context, counts_delay_seconds=0)
    return result


def _build_item(post, author):
    if isinstance(post, str):
        item = {"text": post}
    else:
        text, post_id = post
        item = {"text": text, "id": post_id}
    return item | {"author": author} if author else item


def list_pending_values(client, field="text", kind="post"):
    """Return the value of `field` for each pending review item of `kind`."""
    page = assert_success(client.get(REVIEW_PATH, params={"kind": kind}))
    return [item[field] for item in page["items"]]


def submit_decision(client, post_id, label, **fields):
    body = {"id": post_id, "label": label, **fields}
    return assert_success(client.post(FEEDBACK_PATH, json=body))


def read_decision_feed(client, *fields):
    """Return a tuple of `fields` for each feed entry. The default is (id, action, cause)."""
    entries = assert_success(client.get(f"{MODEL_PATH}/decisions", params={"limit": 1000}))["items"]
    return [tuple(entry[name] for name in fields or ("id", "action", "cause")) for entry in entries]


def get_stats(client, **params):
    return assert_success(client.get(f"{MODEL_PATH}/stats", params=params))


def get_warnings(client):
    """Return the detail of each active warning, keyed by code."""
    return {warning["code"]: warning["detail"] for warning in get_stats(client)["warnings"]}
