"""Label overrides set by corrections, stored as a change log that every process replicates."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import batched
from typing import NamedTuple

from sqlalchemy import Connection, delete, insert, select

from bayesgate.db.bulk import build_in_condition, force_index_scans
from bayesgate.db.repositories import change_counter
from bayesgate.db.sample_rows import decode_input, xor_model_id
from bayesgate.db.tables.samples import label_overrides, samples
from bayesgate.domain.inputs import Input

_CHUNK_SIZE = 500
_IS_ACTIVE = label_overrides.c.label.is_not(None)


class OverrideChange(NamedTuple):
    """A row of `label_overrides`, with fields in column order."""

    model_id: int
    deduplication_key: int
    label: str | None  # None if the override was removed.
    change_number: int


def get_override_labels(
    connection: Connection, model_id: int, deduplication_keys: Collection[int]
) -> dict[int, str]:
    """Return the override label of each of `deduplication_keys` that has one."""
    query = select(label_overrides.c.post, label_overrides.c.label).where(
        label_overrides.c.model_id == model_id,
        build_in_condition(connection, label_overrides.c.post, deduplication_keys),
        _IS_ACTIVE,
    )
    return {row.post: row.label for row in connection.execute(query)}


def has_overrides(connection: Connection, model_id: int) -> bool:
    """Return whether the model has at least one active override."""
    query = select(label_overrides.c.post).where(label_overrides.c.model_id == model_id, _IS_ACTIVE)
    return connection.execute(query.limit(1)).first() is not None


def save_overrides(
    connection: Connection, model_id: int, labels_by_key: Mapping[int, str | None]
) -> None:
    """Set the override label of each deduplication key. A label of None removes the override."""
    has_key = build_in_condition(connection, label_overrides.c.post, labels_by_key)
    connection.execute(
        delete(label_overrides).where(label_overrides.c.model_id == model_id, has_key)
    )
    change_number = change_counter.increment_change_counter(connection, model_id)
    rows = [
        {"model_id": model_id, "post": key, "label": label, "change": change_number}
        for key, label in labels_by_key.items()
    ]
    connection.execute(insert(label_overrides), rows)


def list_changes_since(connection: Connection, change_number: int) -> Iterable[OverrideChange]:
    """Return the overrides of all models that were set or removed after `change_number`."""
    query = select(label_overrides).where(label_overrides.c.change > change_number)
    return map(OverrideChange._make, connection.execute(query))


def iter_override_inputs(
    connection: Connection, model_id: int, deduplication_keys: Sequence[int]
) -> Iterator[list[Input]]:
    """Yield, in chunks, the text or tokens of the corrections with `deduplication_keys`."""
    force_index_scans(connection)
    for chunk in batched(deduplication_keys, _CHUNK_SIZE, strict=False):
        stored_keys = [xor_model_id(model_id, key) for key in chunk]
        query = select(samples.c.text, samples.c.tokens).where(
            build_in_condition(connection, samples.c.correction, stored_keys)
        )
        yield [
            decode_input(text, tokens, features=None, column_count=0)
            for text, tokens in connection.execute(query)
        ]
