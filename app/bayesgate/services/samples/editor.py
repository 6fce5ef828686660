"""Transaction-scoped access to a model's samples for every change other than an upload."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from sqlalchemy import Connection

from bayesgate.db.repositories import batches, datasets, sample_queries
from bayesgate.db.repositories.sample_writer import SampleWriter
from bayesgate.db.sample_rows import SampleRow, build_rows, get_batch_positions, xor_model_id
from bayesgate.domain.fingerprints import (
    compute_content_digest,
    compute_deduplication_key,
    compute_post_key,
)
from bayesgate.domain.inputs import InputSchema, Sample
from bayesgate.domain.label_sets import list_members
from bayesgate.domain.registry import Model
from bayesgate.domain.samples import StoredSample
from bayesgate.files import convert_record
from bayesgate.services.context import Context
from bayesgate.services.training import jobs
from bayesgate.services.transactions import begin_model_write


class SampleReader:
    """Read-only lookups of one model's samples within a read or write transaction."""

    def __init__(self, context: Context, connection: Connection, model: Model) -> None:
        self.context = context
        self.connection = connection
        self.model = model
        self._store = SampleWriter(connection, model.id)

    def parse_sample(self, record: dict[str, Any]) -> Sample:
        """Validate an API record against the model's input schema, and return it as a sample.

        Its `label` may encode a set, which only a multi-label model accepts.
        """
        input_schema = datasets.get_input_schema(self.connection, self.model)
        multi_label = self.model.multi_label
        label = record.get("label")
        if isinstance(label, str) and len(labels := list_members(label)) > 1:
            record = {name: value for name, value in record.items() if name != "label"}
            record["labels"] = labels
        sample = convert_record(
            record, self.context.settings, input_schema, multi_label=multi_label
        )
        input_schema = input_schema or _infer_schema(sample)
        self._initialize_schema(input_schema)
        if isinstance(features := sample.input.get("features"), dict) and not input_schema.sparse:
            sample.input["features"] = list(features.values())
        return sample

    def list_published_rows(self, sample_id: str) -> list[SampleRow]:
        """Return the rows with this id oldest first, excluding those of an upload in progress."""
        rows = self._store.find_by_ids([sample_id])
        return [row for row in rows if row.position not in self._store.staged_positions]

    def find_latest_row(self, sample_id: str) -> SampleRow | None:
        """Return the last published row with this id, even if it has been superseded."""
        return next(reversed(self.list_published_rows(sample_id)), None)

    def find_visible_row(self, sample_id: str) -> SampleRow | None:
        """Return the last published row with this id, unless it has been superseded."""
        row = self.find_latest_row(sample_id)
        return row if row and row.is_visible(self._store.staged_positions) else None

    def to_stored_sample(self, row: SampleRow) -> StoredSample:
        [sample] = sample_queries.to_stored_samples(self.connection, self.model, [row])
        return sample

    def _initialize_schema(self, input_schema: InputSchema) -> None:
        """Do nothing; `SampleEditor` overrides this to store the schema."""


class SampleEditor(SampleReader):
    """One model's samples within a write transaction that holds the model's lock."""

    @property
    def writer(self) -> SampleWriter:
        return self._store

    def discard_staged_rows(self, rows: Sequence[SampleRow]) -> None:
        """Remove those of `rows` that an upload has staged, so that a manual change prevails."""
        self.writer.undo_rows([row for row in rows if row.position in self.writer.staged_positions])

    def allocate_position(self) -> int:
        """Create a batch for one new row, and return the row's position."""
        return get_batch_positions(batches.add_batch(self.connection, self.model.id)).start

    def build_row(self, position: int, sample_id: str, sample: Sample) -> SampleRow:
        """Return an unsaved row for `sample`, creating its label if necessary."""
        max_labels = self.context.settings.max_labels
        label_id = self.writer.labels.get_or_create_id(sample.label, max_labels)
        digest = compute_content_digest(sample.input) if _has_post(sample) else None
        [row] = build_rows(
            self.model.id,
            position,
            [sample],
            ids=[sample_id],
            label_ids=[label_id],
            digests=[digest],
        )
        return row.inherit_metadata(self.find_latest_row(sample_id))

    def _initialize_schema(self, input_schema: InputSchema) -> None:
        """Store `input_schema` if the model has no samples: the first sample defines it."""
        if not self.writer.labels.get_counts():
            datasets.set_input_schema(self.connection, self.model.id, input_schema)


@contextmanager
def edit_samples(
    context: Context, model_name: str, *, has_more: bool = False
) -> Iterator[SampleEditor]:
    """Yield an editor in a `begin_model_write` transaction, and schedule a retrain on change.

    `has_more` marks a non-final chunk of a bulk deletion, which defers log truncation to the last.
    """
    with begin_model_write(context, model_name) as (transaction, model):
        connection = transaction.connection
        editor = SampleEditor(context, connection, model)
        yield editor
        if editor.writer.has_changes:
            jobs.schedule_retrain(context, connection, model)
        editor.writer.save_derived_state()
        if not editor.writer.labels.names:  # An empty dataset accepts any input schema again.
            datasets.set_input_schema(connection, model.id, None)
        transaction.has_deleted_text = editor.writer.has_deleted_text and not has_more


def mark_as_correction(
    row: SampleRow, sample: Sample, *, override: bool, actor: str | None
) -> SampleRow:
    """Return `row` as a correction by `actor`. Only a post with visible text can be an override."""
    correction_key = xor_model_id(row.model_id, compute_deduplication_key(sample.input))
    is_override = override and compute_post_key(sample.input) is not None
    return row._replace(correction=correction_key, is_override=is_override, actor=actor)


def _has_post(sample: Sample) -> bool:
    return "text" in sample.input or "tokens" in sample.input


def _infer_schema(sample: Sample) -> InputSchema:
    features = sample.input.get("features", [])
    column_names = features if isinstance(features, dict) else map(str, range(len(features)))
    return InputSchema(posts=_has_post(sample), columns=tuple(column_names))
