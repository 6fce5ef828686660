"""The single write path for a model's samples.

It keeps the derived state consistent: label counts, label overrides and stale version marks.
"""

from collections.abc import Collection, Sequence

from sqlalchemy import ColumnElement, Connection, delete, select

from bayesgate.db.bulk import (
    build_bounded_in_condition,
    build_in_condition,
    fetch_rows,
    force_index_scans,
    insert_rows,
)
from bayesgate.db.repositories import batches, label_overrides, stale_versions
from bayesgate.db.repositories.labels import LabelStore
from bayesgate.db.sample_rows import SampleRow, build_sample_key, xor_model_id
from bayesgate.db.tables.samples import samples

_MAX_DUPLICATE_ROWS = 1_000  # Bounds the cost of one correction for a heavily duplicated post.


class SampleWriter:
    """Reads and writes one model's rows, including staged and replaced ones, in one transaction.

    The model must be locked, and `save_derived_state` must be called before the commit. With
    `dry_run`, counts are updated but no sample is written. Rows are returned oldest first.
    """

    def __init__(self, connection: Connection, model_id: int, *, dry_run: bool = False) -> None:
        force_index_scans(connection)
        self.connection = connection
        self.model_id = model_id
        self.labels = LabelStore(connection, model_id)
        self.staged_positions = batches.get_staged_positions(connection, model_id)
        self.has_changes = False
        self.has_deleted_text = False
        self._dry_run = dry_run
        self._dirty_override_keys: set[int] = set()
        # For each erased `SampleRow.content`, the number of the first batch that contained it.
        self._erased_content_batches: dict[object, int] = {}

    def find_by_positions(self, positions: Collection[int]) -> list[SampleRow]:
        """Return the rows at `positions`."""
        if not positions:
            return []
        return self._select_rows(self._build_positions_condition(positions))

    def find_by_ids(self, sample_ids: Collection[str]) -> list[SampleRow]:
        """Return all rows with `sample_ids`. The last row of an id has replaced the others."""
        keys = [build_sample_key(self.model_id, sample_id) for sample_id in sample_ids]
        if not keys:
            return []
        return self._select_rows(build_in_condition(self.connection, samples.c.key, keys))

    def find_by_digest(self, digest: int) -> list[SampleRow]:
        """Return up to _MAX_DUPLICATE_ROWS rows whose input has `digest`."""
        condition = samples.c.digest == xor_model_id(self.model_id, digest)
        return self._select_rows(condition, _MAX_DUPLICATE_ROWS)

    def find_corrections(self, deduplication_keys: Collection[int]) -> list[SampleRow]:
        """Return all corrections of the inputs with `deduplication_keys`."""
        stored_keys = [xor_model_id(self.model_id, key) for key in deduplication_keys]
        condition = build_in_condition(self.connection, samples.c.correction, stored_keys)
        return self._select_rows(condition)

    def find_override_corrections(self, deduplication_keys: Collection[int]) -> list[SampleRow]:
        """Return the visible corrections that set a label override. The last of a key applies."""
        return [
            row
            for row in self.find_corrections(deduplication_keys)
            if row.is_override and row.is_visible(self.staged_positions)
        ]

    def find_digest_label_pairs(self, digests: Collection[int]) -> set[tuple[int, int]]:
        """Return the (digest, label id) pairs of the unreplaced rows, including staged ones.

        `digests` are values of `SampleRow.digest`, to which `xor_model_id` has been applied.
        """
        query = select(samples.c.digest, samples.c.label_id).where(
            build_in_condition(self.connection, samples.c.digest, digests),
            samples.c.replaced_by.is_(None),
        )
        return {(digest, label_id) for digest, label_id in fetch_rows(self.connection, query)}

    def add_rows(self, rows: Sequence[SampleRow]) -> None:
        """Insert `rows`."""
        self._track_changes(rows, +1)
        if self._erased_content_batches:
            # Content that is deleted and reinserted, as in a relabelling, has not been erased.
            for row in rows:
                self._erased_content_batches.pop(row.content, None)
        if not self._dry_run:
            insert_rows(self.connection, samples, rows)

    def remove_rows(self, rows: Sequence[SampleRow]) -> None:
        """Delete `rows`, leaving unchanged the rows that they replaced."""
        self._track_changes(rows, -1)
        for row in rows:
            if row.position not in self.staged_positions:
                first_batch = self._erased_content_batches.get(row.content, row.batch)
                self._erased_content_batches[row.content] = min(row.batch, first_batch)
        if rows and not self._dry_run:
            condition = self._build_positions_condition([row.position for row in rows])
            self.connection.execute(delete(samples).where(condition))

    def supersede_rows(self, rows: Sequence[SampleRow], replacement: SampleRow) -> None:
        """Insert `replacement` and mark `rows` as replaced by it. Undoing it restores them."""
        self.remove_rows(rows)
        replaced_rows = [row._replace(replaced_by=replacement.position) for row in rows]
        self.add_rows([*replaced_rows, replacement])

    def undo_rows(self, rows: Sequence[SampleRow]) -> int:
        """Delete `rows` and restore the rows that they replaced; return the restored sample count.

        If a deleted row had itself been replaced, its predecessors are linked to its successor.
        """
        successors = {row.position: row.replaced_by for row in rows}
        predecessors = [
            row for row in self._find_predecessors(rows) if row.position not in successors
        ]
        relinked_rows = []
        for row in predecessors:
            successor = row.replaced_by
            while successor is not None and successor in successors:
                successor = successors[successor]
            relinked_rows.append(row._replace(replaced_by=successor))
        self.remove_rows([*rows, *predecessors])
        self.add_rows(relinked_rows)
        return sum(row.is_visible(self.staged_positions) for row in relinked_rows)

    def erase_rows(self, rows: Sequence[SampleRow]) -> list[SampleRow]:
        """Delete `rows` and, transitively, the rows that they replaced; return all of them."""
        erased_rows: list[SampleRow] = []
        while rows:
            self.remove_rows(rows)
            erased_rows += rows
            rows = self._find_predecessors(rows)
        return erased_rows

    def publish_upload(self) -> None:
        """Make the staged upload visible. No sample is updated, so the cost is constant."""
        self.labels.publish_counts()
        batches.end_staging(self.connection, self.model_id)
        self.staged_positions = range(0)

    def save_derived_state(self) -> None:
        """Write the label overrides, stale version marks and label counts that have changed."""
        if self._dirty_override_keys:
            latest_labels = {
                row.deduplication_key: self.labels.names[row.label_id]
                for row in self.find_override_corrections(self._dirty_override_keys)
            }
            labels_by_key = {key: latest_labels.get(key) for key in self._dirty_override_keys}
            label_overrides.save_overrides(self.connection, self.model_id, labels_by_key)
            self._dirty_override_keys.clear()
        if self._erased_content_batches:
            first_batch = min(self._erased_content_batches.values())
            stale_versions.mark_versions_stale(self.connection, self.model_id, first_batch)
            self._erased_content_batches.clear()
        self.labels.save_counts()

    def _track_changes(self, rows: Sequence[SampleRow], sign: int) -> None:
        """Update the in-memory state for `rows` being inserted (`sign` is 1) or deleted (-1)."""
        self.has_changes |= bool(rows)
        self.has_deleted_text |= bool(rows) and sign < 0
        self.labels.update_counts(rows, sign, self.staged_positions)
        self._dirty_override_keys.update(
            row.deduplication_key
            for row in rows
            if row.is_override and row.deduplication_key is not None
        )

    def _find_predecessors(self, rows: Sequence[SampleRow]) -> list[SampleRow]:
        """Return the rows that `rows` directly replaced."""
        positions = [row.position for row in rows]
        if not positions:
            return []
        is_predecessor = build_in_condition(self.connection, samples.c.replaced_by, positions)
        # `+ 0` stops the planner from scanning all of the model's rows by primary key.
        return self._select_rows(is_predecessor & (samples.c.model_id + 0 == self.model_id))

    def _build_positions_condition(self, positions: Collection[int]) -> ColumnElement[bool]:
        has_position = build_bounded_in_condition(self.connection, samples.c.position, positions)
        return (samples.c.model_id == self.model_id) & has_position

    def _select_rows(
        self, condition: ColumnElement[bool], limit: int | None = None
    ) -> list[SampleRow]:
        rows = fetch_rows(self.connection, select(samples).where(condition).limit(limit))
        return sorted(map(SampleRow._make, rows))
