"""A model's samples as one dataset: its input schema, label counts and deletion."""

from dataclasses import asdict, dataclass
from typing import Any

from sqlalchemy import Connection, delete, func, insert, select

from bayesgate.db.bulk import force_index_scans
from bayesgate.db.repositories import models, versions
from bayesgate.db.repositories.labels import LabelStore
from bayesgate.db.tables.samples import deleted_models, input_schemas, samples
from bayesgate.domain.inputs import InputSchema
from bayesgate.domain.label_sets import count_labels
from bayesgate.domain.registry import Model


@dataclass(frozen=True, slots=True)
class DatasetSummary:
    """A model's input schema, and the number of visible samples with each label."""

    input_schema: InputSchema | None
    label_counts: dict[str, int]
    sample_count: int


def get_dataset_summary(connection: Connection, model_name: str) -> DatasetSummary:
    """Return the summary of the model `model_name`, or raise NotFoundError."""
    model = models.get_model(connection, model_name)
    input_schema = get_input_schema(connection, model)
    set_counts = LabelStore(connection, model.id).get_counts()
    return DatasetSummary(input_schema, count_labels(set_counts), sum(set_counts.values()))


def get_input_schema(connection: Connection, model: Model) -> InputSchema | None:
    """Return the samples' input schema, or else the live version's, or else None."""
    query = select(input_schemas.c.shape).where(input_schemas.c.model_id == model.id)
    stored_schema: Any = connection.scalar(query)
    if stored_schema:
        return InputSchema.parse_json(stored_schema)
    live_version = versions.find_live_version(connection, model)
    return live_version.input_schema if live_version else None


def get_multi_label(connection: Connection, model: Model) -> bool | None:
    """Return whether `model` is multi-label, or None if its first data may still decide that."""
    is_decided = model.multi_label or get_input_schema(connection, model) is not None
    return model.multi_label if is_decided else None


def set_input_schema(
    connection: Connection, model_id: int, input_schema: InputSchema | None
) -> None:
    """Store the input schema of the model's samples. None deletes it."""
    connection.execute(delete(input_schemas).where(input_schemas.c.model_id == model_id))
    if input_schema:
        connection.execute(
            insert(input_schemas).values(model_id=model_id, shape=asdict(input_schema))
        )


def mark_dataset_deleted(connection: Connection, model_name: str) -> None:
    """Schedule the model's samples for `purge_sample_chunk`. They may not fit one transaction."""
    model = models.get_model(connection, model_name)
    connection.execute(insert(deleted_models).values(model_id=model.id))


def list_deleted_model_ids(connection: Connection) -> list[int]:
    """Return the ids of the deleted models whose samples have not been fully purged."""
    return list(connection.scalars(select(deleted_models.c.model_id)))


def purge_sample_chunk(connection: Connection, model_id: int, limit: int) -> bool:
    """Delete up to `limit` samples of a deleted model.

    If none remain, deletes the model's `deleted_models` row and returns False.
    """
    force_index_scans(connection)
    tombstone_condition = deleted_models.c.model_id == model_id
    # The row lock serializes concurrent purges of this model.
    connection.execute(select(deleted_models).where(tombstone_condition).with_for_update())
    model_condition = samples.c.model_id == model_id
    chunk = (
        select(samples.c.position)
        .where(model_condition)
        .order_by(samples.c.position)
        .limit(limit)
        .subquery()
    )
    last_position = connection.scalar(select(func.max(chunk.c.position)))
    if last_position is None:
        connection.execute(delete(deleted_models).where(tombstone_condition))
        return False
    connection.execute(delete(samples).where(model_condition, samples.c.position <= last_position))
    return True
