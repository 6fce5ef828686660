import pytest

from bayesgate.services.samples import corrections, queries
from bayesgate.services.samples.relabeling import SampleChangedError, relabel_sample, undo_relabel
from tests.support.samples import (
    build_record,
    find_override_label,
    read_training_pairs,
    upload_records,
)


@pytest.fixture
def uploaded_sample(context):
    upload_records(
        context,
        [
            build_record("hello", "ok", "7") | {"author": "u1"},
            build_record("b", "spam"),
            build_record("c", "x"),
        ],
    )
    return queries.get_sample(context, "m", "7")


def apply_label(context, sample, label, actor):
    return relabel_sample(context, "m", sample.id, label, revision=sample.revision, actor=actor)


def undo_result(context, result):
    sample = result.sample
    return undo_relabel(
        context,
        "m",
        sample.id,
        revision=sample.revision,
        previous_label=result.previous_label,
        previous_actor=result.previous_actor,
        actor="a",
    )


def test_undo_restores_uploaded_sample(context, uploaded_sample):
    result = apply_label(context, uploaded_sample, "spam", "a")
    assert (find_override_label(context, "hello"), result.sample.author) == ("spam", "u1")
    assert undo_result(context, result) == uploaded_sample
    assert find_override_label(context, "hello") is None


def test_undo_restores_label_of_previous_correction(context, uploaded_sample):
    first_result = apply_label(context, uploaded_sample, "spam", "b")
    restored = undo_result(context, apply_label(context, first_result.sample, "x", "a"))
    assert restored.actor == "b"
    assert (restored.label, restored.corrected, find_override_label(context, "hello")) == (
        "spam",
        True,
        "spam",
    )


def test_conflict_error_names_previous_label_and_actor(context, uploaded_sample):
    apply_label(context, uploaded_sample, "spam", "night-shift")
    with pytest.raises(SampleChangedError, match="'spam' by 'night-shift'"):
        apply_label(context, uploaded_sample, "x", "a")
    assert ("hello", "spam") in read_training_pairs(context)


def test_undo_is_rejected_after_later_change(context, uploaded_sample):
    own_result = apply_label(context, uploaded_sample, "spam", "a")
    apply_label(context, own_result.sample, "x", "b")
    with pytest.raises(SampleChangedError):
        undo_result(context, own_result)
    assert ("hello", "x") in read_training_pairs(context)


def test_relabel_is_rejected_after_text_edit(context, uploaded_sample):
    corrections.put_sample(context, "m", "7", build_record("edited", "ok"))
    with pytest.raises(SampleChangedError):
        apply_label(context, uploaded_sample, "spam", "a")
