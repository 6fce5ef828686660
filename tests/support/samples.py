"""Helpers that upload samples to a model and inspect its stored samples."""

import io

import orjson

from bayesgate.db.repositories import datasets, sample_queries
from bayesgate.files import ReadOptions
from bayesgate.services.ingestion import uploads
from bayesgate.services.ingestion.pipeline import UploadRequest

SAMPLES_PATH = "/models/m/samples"
FEEDBACK_PATH = "/models/m/feedback"


def build_record(text, label, id=None):
    return {"text": text, "label": label} | ({} if id is None else {"id": id})


def build_numbered_records(count, label="ok"):
    return [build_record(f"post number {index}", label, str(index)) for index in range(count)]


def upload_records(context, records, *, dry_run=False, key=None, **options):
    request = UploadRequest("m", ReadOptions(**options), dry_run, key)
    return uploads.upload_samples(context, request, io.BytesIO(orjson.dumps(records)))


def read_training_pairs(context, name="m"):
    """Return the sorted (text, label) pairs, after asserting that the stored label counts match."""
    with context.database.begin_read() as connection:
        samples = list(sample_queries.iter_samples(connection, name))
        counts = datasets.get_dataset_summary(connection, name).label_counts
    labels = [sample.label for sample in samples]
    assert counts == {label: labels.count(label) for label in labels}
    assert len({sample.id for sample in samples}) == len(samples)
    return sorted((sample.input.get("text"), sample.label) for sample in samples)


def count_table_rows(context, table="samples"):
    with context.database.begin_read() as connection:
        return connection.exec_driver_sql(f"SELECT count(*) FROM {table}").scalar()


def find_override_label(context, text):
    """Return the override label that this process has for `text`, or None."""
    overrides = context.overrides.get_model_overrides(context.snapshot.models["m"].id)
    matches = (
        overrides.find_overrides([{"text": text}] + [{"text": "never pinned"}] * 9)
        if overrides
        else []
    )
    return next((override.label for _, override in matches), None)


def get_receipt_counts(receipt):
    """Return (added, updated, duplicates); assert that with skipped they sum to received."""
    counts = receipt["added"], receipt["updated"], receipt["duplicates"]
    assert receipt["received"] == sum(counts) + receipt["skipped"]
    return counts


def get_deletion_counts(response):
    """Return the (deleted, restored) sample counts from a bulk deletion's response."""
    assert response.is_success, response.text
    return response.json()["deleted"], response.json()["restored"]
