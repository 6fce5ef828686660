"""The order of a correction's steps: score, store, publish."""

import threading
from contextlib import contextmanager

import pytest

from bayesgate.services.inference import predict
from bayesgate.services.samples import corrections, decisions, queries, relabeling
from tests.support.api import assert_success, classify_text, train_model, upload_and_train
from tests.support.samples import build_record, find_override_label, upload_records

TEXT = "call me about the meeting"


@pytest.fixture
def shadow_trial(client, context):
    """Create a live version, a shadow version, an uploaded sample and a queued post."""
    upload_and_train(client)
    train_model(client, promote="never")
    settings = {
        "policy": {"flag": ["spam"], "review_at": 0.0, "block_at": 1.0},
        "review_queue": True,
        "auto_train": False,
        "shadow_version": 2,
    }
    assert_success(client.patch("/models/m", json=settings))
    upload_records(context, [build_record(TEXT, "ham", "uploaded")])
    classify_text(client, TEXT, id="queued")


def submit_feedback(context):
    corrections.submit_correction(context, "m", build_record(TEXT, "spam", "queued"))


def decide_queued_post(context):
    decisions.decide_review_item(context, "m", "queued", "spam", actor="a")


def put_label(context):
    corrections.put_sample(context, "m", "uploaded", {"label": "spam"})


def relabel_uploaded_sample(context):
    revision = queries.get_sample(context, "m", "uploaded").revision
    relabeling.relabel_sample(context, "m", "uploaded", "spam", revision=revision, actor="a")


def count_trial_decisions(client):
    return assert_success(client.get("/models/m/shadow"))["agreement"]["decided"]


@pytest.mark.parametrize(
    "correct_post", [submit_feedback, decide_queued_post, put_label, relabel_uploaded_sample]
)
def test_correction_is_scored_outside_write_transaction(
    client, context, shadow_trial, monkeypatch, correct_post
):
    begin_write = context.database.begin_write
    predict_batch = predict.predict_batch
    thread_state = threading.local()  # Background tasks open their own transactions.
    is_writing_by_call = []

    @contextmanager
    def begin_tracked_write():
        with begin_write() as connection:
            thread_state.is_writing = True
            try:
                yield connection
            finally:
                thread_state.is_writing = False

    def predict_and_record_state(*arguments, **options):
        is_writing_by_call.append(getattr(thread_state, "is_writing", False))
        return predict_batch(*arguments, **options)

    monkeypatch.setattr(context.database, "begin_write", begin_tracked_write)
    monkeypatch.setattr(predict, "predict_batch", predict_and_record_state)
    correct_post(context)
    assert len(is_writing_by_call) >= 2
    assert not any(is_writing_by_call)
    assert find_override_label(context, TEXT) == "spam"
    assert count_trial_decisions(client) == 1


def test_scores_are_discarded_if_sample_is_edited_before_it_is_stored(
    client, context, shadow_trial, monkeypatch
):
    score_correction = corrections.score_correction

    def score_then_edit_sample(*arguments):
        scores = score_correction(*arguments)
        monkeypatch.undo()
        corrections.put_sample(context, "m", "uploaded", {"text": "an edited text", "label": "ham"})
        classify_text(client, "an edited text", id="uploaded")
        return scores

    monkeypatch.setattr(corrections, "score_correction", score_then_edit_sample)
    put_label(context)
    assert count_trial_decisions(client) == 0
