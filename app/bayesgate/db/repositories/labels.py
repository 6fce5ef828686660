"""A model's labels, with sample counts maintained incrementally to avoid counting rows."""

from collections import Counter
from collections.abc import Iterable
from functools import cached_property
from typing import Any

from sqlalchemy import Connection, bindparam, delete, exists, insert, select, update

from bayesgate.db.sample_rows import SampleRow
from bayesgate.db.tables.registry import models, versions
from bayesgate.db.tables.samples import labels, samples
from bayesgate.domain.inputs import map_spellings, to_match_key
from bayesgate.domain.label_sets import list_members
from bayesgate.domain.text import quote_value
from bayesgate.errors import InvalidError


class LabelStore:
    """One model's labels within one transaction. `save_counts` writes the changed counts.

    Each label has a current count of visible samples, and an upcoming count that applies once the
    staged upload is published. `names` maps label id to name, in order of creation.
    """

    def __init__(self, connection: Connection, model_id: int) -> None:
        self._connection = connection
        self._model_id = model_id
        query = select(labels).where(labels.c.model_id == model_id)
        rows = sorted(connection.execute(query), key=lambda row: row.id)
        self.names: dict[int, str] = {row.id: row.name for row in rows}
        self._ids_by_match_key: dict[str, int] = {to_match_key(row.name): row.id for row in rows}
        self._current_counts = Counter({row.id: row.current for row in rows})
        self._upcoming_counts = Counter({row.id: row.upcoming for row in rows})
        self._dirty_ids: set[int] = set()

    def get_counts(self) -> dict[str, int]:
        """Return the nonzero current counts by label name, in order of creation."""
        return {
            name: self._current_counts[label_id]
            for label_id, name in self.names.items()
            if self._current_counts[label_id]
        }

    def find_id(self, name: str) -> int | None:
        """Return the id of the label whose match key equals that of `name`, or None."""
        return self._ids_by_match_key.get(to_match_key(name))

    def find_ids_with_label(self, name: str) -> list[int]:
        """Return the ids of the label `name` and of the sets that include it."""
        key = to_match_key(name)
        return [
            label_id
            for set_key, label_id in self._ids_by_match_key.items()
            if key in list_members(set_key)
        ]

    def get_or_create_id(self, name: str, max_labels: int) -> int:
        """Return the id of the label `name`, inserting the label if necessary.

        A new label uses the live version's spelling if there is one. Raises InvalidError if the
        model already has `max_labels` labels.
        """
        if (existing_id := self.find_id(name)) is not None:
            return existing_id
        if len(self.names) >= max_labels:
            raise InvalidError(
                "too_many_labels",
                f"The label {quote_value(name)} would exceed the model's limit of {max_labels:,} "
                "labels. Check that the correct column is read as the label.",
            )
        name = self._live_spellings.get(to_match_key(name), name)
        label_id: int = self._connection.execute(
            insert(labels)
            .values(model_id=self._model_id, name=name, current=0, upcoming=0)
            .returning(labels.c.id)
        ).scalar_one()
        self.names[label_id] = name
        self._ids_by_match_key[to_match_key(name)] = label_id
        self._dirty_ids.add(label_id)
        return label_id

    def update_counts(self, rows: Iterable[SampleRow], sign: int, staged_positions: range) -> None:
        """Adjust the counts for `rows` being inserted (`sign` is 1) or deleted (`sign` is -1)."""
        # Only these three values affect the counts, and a large upload has few distinct groups.
        group_sizes = Counter(
            (row.label_id, row.replaced_by, row.position in staged_positions) for row in rows
        )
        for (label_id, replaced_by, is_staged), row_count in group_sizes.items():
            self._dirty_ids.add(label_id)
            if replaced_by is None:
                self._upcoming_counts[label_id] += sign * row_count
            if not is_staged and (replaced_by is None or replaced_by in staged_positions):
                self._current_counts[label_id] += sign * row_count

    def publish_counts(self) -> None:
        """Replace the current counts with the upcoming counts."""
        self._current_counts = self._upcoming_counts.copy()
        self._dirty_ids.update(self.names)

    def save_counts(self) -> None:
        """Write the changed counts, and delete the labels that no row references any more."""
        if not self._dirty_ids:
            return
        parameters = [
            {
                "label_id": label_id,
                "current": self._current_counts[label_id],
                "upcoming": self._upcoming_counts[label_id],
            }
            for label_id in self._dirty_ids
        ]
        statement = update(labels).where(labels.c.id == bindparam("label_id"))
        self._connection.execute(statement, parameters)
        for label_id in self._dirty_ids:
            if not self._current_counts[label_id] and not self._upcoming_counts[label_id]:
                self._delete_label_if_unused(label_id)
        self._dirty_ids.clear()

    @cached_property
    def _live_spellings(self) -> dict[str, str]:
        """The live version's labels by match key.

        A version created from starters or by an import has labels that no sample has yet.
        """
        query = (
            select(versions.c.summary)
            .join_from(versions, models)
            .where(models.c.id == self._model_id, versions.c.number == models.c.live_version)
        )
        summary: Any = self._connection.scalar(query)
        return map_spellings(summary["labels"]) if summary else {}

    def _delete_label_if_unused(self, label_id: int) -> None:
        is_unused = ~exists().where(samples.c.label_id == label_id)
        statement = delete(labels).where(labels.c.id == label_id, is_unused)
        if self._connection.execute(statement).rowcount:
            name = self.names.pop(label_id)
            del self._ids_by_match_key[to_match_key(name)]
