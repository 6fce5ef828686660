"""Tests for multi-chunk uploads, including writes between their transactions."""

import random
from dataclasses import asdict

import pytest

from bayesgate.db.repositories import sample_queries
from bayesgate.domain.pagination import PageRequest
from bayesgate.domain.samples import SampleFilter
from bayesgate.errors import ConflictError, InvalidError, NotFoundError
from bayesgate.services import background_tasks, models
from bayesgate.services.ingestion import deduplication, pipeline, staging
from bayesgate.services.samples import corrections, deletion, queries
from tests.support.samples import (
    build_numbered_records,
    build_record,
    count_table_rows,
    find_override_label,
    get_receipt_counts,
    read_training_pairs,
    upload_records,
)


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    monkeypatch.setattr(deduplication, "MAX_CHUNK_ROWS", 3)
    monkeypatch.setattr(sample_queries, "_SCAN_CHUNK_ROWS", 2)
    for module in (deletion, staging):
        monkeypatch.setattr(module, "DELETE_CHUNK_ROWS", 4)


@pytest.fixture
def run_between_chunks(monkeypatch):
    """Return a function that schedules an action for when an upload has staged two chunks."""

    def schedule_action(action):
        steps = iter([None, action])

        def run_next_step(_database):
            if step := next(steps, None):
                step()

        monkeypatch.setattr(pipeline, "yield_write_lock", run_next_step)

    return schedule_action


def test_staged_rows_are_invisible_until_published(context, run_between_chunks):
    upload_records(context, build_numbered_records(2))
    initial_pairs = read_training_pairs(context)
    observed_state = []

    def record_visible_state():
        page = queries.list_samples(context, "m", SampleFilter(), PageRequest())
        observed_state.extend(
            [
                read_training_pairs(context),
                len(page.items),
                queries.get_sample(context, "m", "0").label,
            ]
        )

    run_between_chunks(record_visible_state)
    assert get_receipt_counts(
        asdict(upload_records(context, build_numbered_records(9, "spam")))
    ) == (7, 2, 0)
    assert observed_state == [initial_pairs, 2, "ok"]
    assert [label for _, label in read_training_pairs(context)] == ["spam"] * 9


def test_duplicates_are_detected_across_chunks(context):
    records = [
        *build_numbered_records(4),
        build_record("x", "ok"),
        *build_numbered_records(2, "spam"),
        *build_numbered_records(1),
        build_record("x", "ok"),
    ]
    assert get_receipt_counts(asdict(upload_records(context, records))) == (5, 3, 1)
    assert count_table_rows(context) == 5


@pytest.mark.parametrize("outcome", ["bad row", "dry run"])
def test_unpublished_upload_leaves_no_rows(context, outcome):
    def attempt_upload():
        if outcome == "dry run":
            assert upload_records(
                context, build_numbered_records(10, "spam"), dry_run=True
            ).labels == {"spam": 10}
        else:
            with pytest.raises(InvalidError, match="Row 11"):
                upload_records(
                    context, [*build_numbered_records(10, "spam"), build_record(["no text"], "ok")]
                )

    attempt_upload()
    with pytest.raises(NotFoundError):
        read_training_pairs(context)
    background_tasks.run_cleanup(context)
    assert count_table_rows(context) == 0

    upload_records(context, build_numbered_records(2))
    initial_pairs = read_training_pairs(context)
    attempt_upload()
    assert (
        read_training_pairs(context),
        count_table_rows(context),
        count_table_rows(context, "labels"),
    ) == (initial_pairs, 2, 1)


def test_concurrent_corrections_and_deletions_survive_upload(context, run_between_chunks):
    first_upload_id = upload_records(context, build_numbered_records(4)).upload

    def apply_corrections():
        # The upload has staged sample 0, but not yet sample 8.
        corrections.submit_correction(context, "m", build_record("post number 0", "ok", "0"))
        corrections.submit_correction(context, "m", build_record("post number 8", "ok", "8"))
        corrections.put_sample(context, "m", "1", {"label": "ok"})
        deletion.delete_sample(context, "m", "2")
        assert [label for _, label in read_training_pairs(context)] == ["ok"] * 4

    run_between_chunks(apply_corrections)
    receipt = upload_records(context, build_numbered_records(9, "spam"))
    assert [text[-1] for text, label in read_training_pairs(context) if label == "ok"] == [
        "0",
        "1",
        "8",
    ]
    assert receipt.labels == {"ok": 3, "spam": 6}
    deletion.undo_upload(context, "m", first_upload_id)
    assert len(read_training_pairs(context)) == 8


def test_upload_fails_if_its_model_is_deleted(context, run_between_chunks):
    upload_records(context, build_numbered_records(1))
    run_between_chunks(lambda: models.delete_model(context, "m"))
    with pytest.raises(ConflictError, match="deleted"):
        upload_records(context, build_numbered_records(9))
    assert count_table_rows(context) == count_table_rows(context, "models") == 0


def test_recreated_model_does_not_list_deleted_samples(context, monkeypatch):
    upload_records(context, [build_record("private", "ok")])
    monkeypatch.setattr(models, "purge_detached_samples", lambda _context: None)
    models.delete_model(context, "m")
    upload_records(context, [build_record("public", "ok")])
    page = queries.list_samples(context, "m", SampleFilter(label="ok"), PageRequest())
    assert [sample.input for sample in page.items] == [{"text": "public"}]


@pytest.mark.parametrize("trigger", ["next upload", "cleanup"])
def test_upload_is_discarded_after_heartbeat_timeout(
    context, run_between_chunks, monkeypatch, trigger
):
    upload_records(context, build_numbered_records(1))

    def expire_heartbeat():
        background_tasks.run_cleanup(context)
        assert count_table_rows(context) == 7
        monkeypatch.setattr(staging, "HEARTBEAT_TIMEOUT_SECONDS", 0)
        if trigger == "cleanup":
            background_tasks.run_cleanup(context)
        else:
            upload_records(context, build_numbered_records(1))

    run_between_chunks(expire_heartbeat)
    with pytest.raises(ConflictError, match="stalled"):
        upload_records(context, build_numbered_records(9, "spam"))
    assert (read_training_pairs(context), count_table_rows(context)) == (
        [("post number 0", "ok")],
        1,
    )


def test_upload_restarts_after_concurrent_schema_change(context, monkeypatch):
    read_samples = pipeline.read_samples

    def read_after_concurrent_upload(*arguments):
        monkeypatch.setattr(pipeline, "read_samples", read_samples)
        upload_records(context, [{"features": {"b": 20, "a": 10}, "label": "x"}])
        return read_samples(*arguments)

    monkeypatch.setattr(pipeline, "read_samples", read_after_concurrent_upload)
    upload_records(context, [{"features": {"a": 1, "b": 2}, "label": "x", "id": "late"}])
    assert queries.get_sample(context, "m", "late").input == {"features": {"a": 1, "b": 2}}


def test_random_operations_match_per_id_stack_reference_model(context):
    rng = random.Random(0)
    stacks = {str(index): [] for index in range(8)}  # Each entry is an origin and a label.
    upload_ids = []
    upload_records(context, [build_record("x", "a"), build_record("y", "b")])

    for _ in range(120):
        step = rng.choice(["upload", "upload", "undo upload", "correct", "uncorrect", "delete"])
        sample_id = rng.choice(list(stacks))
        label = rng.choice("ab")
        stack = stacks[sample_id]
        is_corrected = bool(stack) and stack[-1][0] == "moderator"
        if step == "upload":
            labels = {sample_id: rng.choice("ab") for sample_id in rng.sample(list(stacks), 5)}
            upload_ids.append(
                upload_records(
                    context,
                    [
                        build_record(record_id, record_label, record_id)
                        for record_id, record_label in labels.items()
                    ],
                ).upload
            )
            for sample_id, label in labels.items():
                origin, previous_label = (
                    stacks[sample_id][-1] if stacks[sample_id] else (None, None)
                )
                if origin != "moderator" and previous_label != label:
                    stacks[sample_id].append((upload_ids[-1], label))
        elif step == "undo upload" and upload_ids:
            undone_upload_id = upload_ids.pop(rng.randrange(len(upload_ids)))
            deletion.undo_upload(context, "m", undone_upload_id)
            stacks = {
                record_id: [entry for entry in entries if entry[0] != undone_upload_id]
                for record_id, entries in stacks.items()
            }
        elif step == "correct":
            corrections.submit_correction(context, "m", build_record(sample_id, label, sample_id))
            stack[len(stack) - is_corrected :] = [("moderator", label)]
        elif step == "uncorrect" and is_corrected:
            corrections.undo_correction(context, "m", sample_id)
            stack.pop()
        elif step == "delete" and stack:
            deletion.delete_sample(context, "m", sample_id)
            stack.clear()

        top_entries = {sample_id: stack[-1] for sample_id, stack in stacks.items() if stack}
        assert read_training_pairs(context)[:-2] == [
            (sample_id, label) for sample_id, (_, label) in top_entries.items()
        ]
        assert count_table_rows(context) == 2 + sum(map(len, stacks.values()))
        overrides = {
            sample_id: label
            for sample_id, (origin, label) in top_entries.items()
            if origin == "moderator"
        }
        actual_overrides = {
            sample_id: find_override_label(context, sample_id) for sample_id in stacks
        }
        assert actual_overrides == dict.fromkeys(stacks) | overrides
