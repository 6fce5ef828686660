"""Splits an upload into chunks, and classifies each sample as added, updated or duplicate."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from bayesgate.db.repositories import label_overrides
from bayesgate.db.repositories.sample_writer import SampleWriter
from bayesgate.db.sample_rows import SampleRow, build_rows
from bayesgate.domain.fingerprints import compute_content_digest, compute_post_key
from bayesgate.domain.inputs import Sample
from bayesgate.domain.samples import generate_sample_id
from bayesgate.domain.text import quote_value
from bayesgate.errors import ConflictError, SetOptionRemedy
from bayesgate.settings import MB

MAX_CHUNK_ROWS = 30_000  # The database writes this many rows in about half a second.
_MAX_CHUNK_CHARS = 8 * MB
_CHARS_PER_VALUE = 16  # The size that each token or feature value adds to a chunk.


class Chunk(NamedTuple):
    """The samples that one transaction stores, with their content digests."""

    samples: list[Sample]
    digests: list[int | None]  # None in a model without posts, which is not deduplicated.
    is_last: bool


def read_chunk(sample_iterator: Iterator[Sample], has_posts: bool) -> Chunk:
    """Consume samples until the chunk reaches `MAX_CHUNK_ROWS` or `_MAX_CHUNK_CHARS`."""
    samples: list[Sample] = []
    char_count = 0
    is_last = True
    for sample in sample_iterator:
        samples.append(sample)
        item = sample.input
        char_count += len(item.get("text", ""))
        if len(item) > 1 or "text" not in item:
            tokens = item.get("tokens", ())
            value_count = len(tokens) + len(item.get("features", ()))
            char_count += sum(map(len, tokens)) + _CHARS_PER_VALUE * value_count
        if char_count >= _MAX_CHUNK_CHARS or len(samples) >= MAX_CHUNK_ROWS:
            is_last = False
            break
    digests = [compute_content_digest(sample.input) if has_posts else None for sample in samples]
    return Chunk(samples, digests, is_last)


@dataclass(slots=True)
class Deduplicator:
    """Compares the chunks of one upload with the stored samples, and counts the outcomes."""

    upload_id: str
    replace_by_id: bool
    max_labels: int
    seen_count: int = 0
    added_count: int = 0
    updated_count: int = 0
    outranked_count: int = 0  # Samples dropped because they conflict with a correction.

    @property
    def duplicate_count(self) -> int:
        return self.seen_count - self.added_count - self.updated_count

    def plan_changes(self, writer: SampleWriter, chunk: Chunk) -> ChangeSet:
        """Return the row changes for `chunk`. Write them before planning the next chunk."""
        rows = self._build_candidate_rows(writer, chunk)
        self.seen_count += len(chunk.samples)
        sample_ids = [sample.id for sample in chunk.samples]
        rows_by_id = {row.id: row for row in writer.find_by_ids(set(filter(None, sample_ids)))}
        digests_without_id = [
            row.digest
            for row, sample_id in zip(rows, sample_ids, strict=True)
            if row.digest and not sample_id
        ]
        digest_label_pairs = writer.find_digest_label_pairs(digests_without_id)
        override_label_ids = _find_override_label_ids(writer, chunk.samples)
        changes = ChangeSet(writer)

        for row, sample_id, override_label_id in zip(
            rows, sample_ids, override_label_ids, strict=True
        ):
            digest = row.digest
            label_id = row.label_id
            existing_row = None
            if sample_id is None:
                if (digest, label_id) in digest_label_pairs or override_label_id == label_id:
                    continue
            elif existing_row := rows_by_id.get(sample_id):
                row = row.inherit_metadata(existing_row)
                if self._is_duplicate(existing_row, row):
                    continue
            has_conflicting_override = override_label_id and override_label_id != label_id
            if has_conflicting_override or (existing_row and _is_corrected(existing_row)):
                self.outranked_count += 1
                continue
            if existing_row:
                row = changes.replace_row(existing_row, row)
                self.updated_count += 1
            else:
                changes.rows_by_position[row.position] = row
                self.added_count += 1
            if sample_id is not None:
                rows_by_id[sample_id] = row
            if digest and digests_without_id:
                digest_label_pairs.add((digest, label_id))
        return changes

    def _build_candidate_rows(self, writer: SampleWriter, chunk: Chunk) -> list[SampleRow]:
        """Return the row that each sample would be stored as if it were new."""
        first_number = self.seen_count + 1
        labels = [sample.label for sample in chunk.samples]
        ids_by_label = {
            label: writer.labels.get_or_create_id(label, self.max_labels)
            for label in dict.fromkeys(labels)
        }
        return build_rows(
            writer.model_id,
            writer.staged_positions.start + first_number,
            chunk.samples,
            ids=[
                sample.id or generate_sample_id(self.upload_id, sample_number)
                for sample_number, sample in enumerate(chunk.samples, first_number)
            ],
            label_ids=map(ids_by_label.__getitem__, labels),
            digests=chunk.digests,
        )

    def _is_duplicate(self, existing_row: SampleRow, new_row: SampleRow) -> bool:
        """Return whether two rows with one id have equal content, label, author and weight.

        Raise `ConflictError` if their content differs and `replace_by_id` is false.
        """
        has_equal_content = existing_row.content == new_row.content or (
            compute_content_digest(existing_row.to_input())
            == compute_content_digest(new_row.to_input())
        )
        if not has_equal_content and not self.replace_by_id:
            raise ConflictError(
                "id_conflict",
                f"The id {quote_value(new_row.id)} already belongs to a sample with different "
                "content; separate exports often reuse row numbers. No samples were stored. Select "
                "the id column to replace samples by id, or ignore it to store them as new.",
                SetOptionRemedy("id_column"),
                SetOptionRemedy("ignore_columns"),
            )
        return (
            has_equal_content
            and existing_row.label_id == new_row.label_id
            and existing_row.author == new_row.author
            and (existing_row.weight or 1) == (new_row.weight or 1)
        )


class ChangeSet:
    """The rows that one chunk deletes and inserts, batched into one statement for each."""

    def __init__(self, writer: SampleWriter) -> None:
        self._writer = writer
        self._rows_to_remove: list[SampleRow] = []
        self.rows_by_position: dict[int, SampleRow] = {}

    def replace_row(self, old_row: SampleRow, new_row: SampleRow) -> SampleRow:
        """Supersede `old_row` with `new_row`, and return the new row as it will be stored."""
        if old_row.position not in self.rows_by_position:
            self._rows_to_remove.append(old_row)
        if old_row.position in self._writer.staged_positions:
            # Both rows are from this upload, so an undo would not restore `old_row`.
            new_row = new_row._replace(position=old_row.position)
        else:
            self.rows_by_position[old_row.position] = old_row._replace(replaced_by=new_row.position)
        self.rows_by_position[new_row.position] = new_row
        return new_row

    def write_rows(self) -> None:
        self._writer.remove_rows(self._rows_to_remove)
        self._writer.add_rows(list(self.rows_by_position.values()))


def _is_corrected(latest_row: SampleRow) -> bool:
    """Return whether the latest row of an id is a correction, or is superseded by one.

    Only a correction, stored under a different id, can supersede the latest row of an id.
    """
    return latest_row.correction is not None or latest_row.replaced_by is not None


def _find_override_label_ids(writer: SampleWriter, samples: Sequence[Sample]) -> list[int | None]:
    """Return the label id of the override for each sample's post, or None where there is none."""
    if not label_overrides.has_overrides(writer.connection, writer.model_id):
        return [None] * len(samples)
    post_keys = [compute_post_key(sample.input) for sample in samples]
    label_ids_by_key: dict[int | None, int] = {
        row.deduplication_key: row.label_id
        for row in writer.find_override_corrections({key for key in post_keys if key})
    }
    return [label_ids_by_key.get(key) for key in post_keys]
