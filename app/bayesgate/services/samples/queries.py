"""Listing, searching, counting, fetching and exporting samples."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import BinaryIO, Literal

from sqlalchemy import Connection

from bayesgate.db.repositories import (
    batches,
    bulk_decisions,
    datasets,
    models,
    review_queue,
    review_search,
    sample_queries,
)
from bayesgate.db.sample_rows import SampleRow
from bayesgate.domain.inputs import InputSchema
from bayesgate.domain.pagination import Page, PageRequest
from bayesgate.domain.registry import Model
from bayesgate.domain.review import ReviewFilter, ReviewItem
from bayesgate.domain.samples import MatchCounts, SampleFilter, StoredSample
from bayesgate.domain.text import quote_value
from bayesgate.errors import NotFoundError
from bayesgate.files import write_csv, write_jsonl
from bayesgate.files.temporary import open_temporary_file, translate_disk_errors
from bayesgate.services.context import Context
from bayesgate.services.review import queue
from bayesgate.services.traffic.admission import is_queue_enabled
from bayesgate.services.transactions import begin_model_read

MAX_SCANNED_ROWS = 10_000
_MAX_SCANNED_CELLS = 100_000
_ASSUMED_SPARSE_VALUE_COUNT = 100  # The number of feature values per sample.
_AUTHOR_PAGE = PageRequest(100)


@dataclass(frozen=True, slots=True)
class AuthorRecords:
    """One author's samples and pending review items."""

    samples: Page[StoredSample]
    pending: list[ReviewItem]
    counts: MatchCounts


@dataclass(slots=True)
class SampleCounter:
    """Counts a sample and the rows that it superseded as one. Add the rows oldest first."""

    visible_count: int = 0
    _successor_positions: set[int | None] = field(default_factory=set)

    @property
    def superseded_count(self) -> int:
        """The number of samples that match only through a superseded row."""
        return len(self._successor_positions)

    def add_rows(self, rows: Iterable[SampleRow], staged_positions: range) -> None:
        for row in rows:
            self._successor_positions.discard(row.position)
            if row.is_visible(staged_positions):
                self.visible_count += 1
            else:
                self._successor_positions.add(row.replaced_by)


def list_samples(
    context: Context,
    model_name: str,
    sample_filter: SampleFilter,
    page_request: PageRequest,
    *,
    newest_first: bool = False,
) -> Page[StoredSample]:
    with context.database.begin_read() as connection:
        model = models.get_model(connection, model_name)
        return sample_queries.list_samples(
            connection, model, sample_filter, page_request, newest_first=newest_first
        )


def search_samples(
    context: Context, model_name: str, sample_filter: SampleFilter, page_request: PageRequest
) -> Page[StoredSample]:
    """Return matches newest first, scanning a bounded number of rows for a text query.

    A page may therefore be short or empty and still have a `next` cursor.
    """
    with context.database.begin_read() as connection:
        model = models.get_model(connection, model_name)
        if not sample_filter.q:
            return sample_queries.list_samples(
                connection, model, sample_filter, page_request, newest_first=True
            )
        input_schema = datasets.get_input_schema(connection, model)
        cells_per_row = 1 + (len(input_schema.columns) if input_schema else 0)
        if input_schema and input_schema.sparse:
            cells_per_row += _ASSUMED_SPARSE_VALUE_COUNT
        scan_limit = min(MAX_SCANNED_ROWS, 1 + _MAX_SCANNED_CELLS // cells_per_row)
        return sample_queries.search_samples(
            connection, model, sample_filter, page_request, scan_limit
        )


def count_matches(context: Context, model_name: str, sample_filter: SampleFilter) -> MatchCounts:
    """Count the samples, superseded rows and pending posts that this filter would delete."""
    with begin_model_read(context, model_name) as (connection, model):
        if not sample_filter.is_applicable_to_replaced:
            return MatchCounts(sample_queries.count_samples(connection, model.id, sample_filter))
        counter = SampleCounter()
        rows = sample_queries.iter_rows(connection, model.id, sample_filter, include_replaced=True)
        staged_positions = batches.get_staged_positions(connection, model.id)
        correction_ids = []
        for row in rows:
            counter.add_rows([row], staged_positions)
            if row.correction is not None and row.is_visible(staged_positions):
                correction_ids.append(row.id)
        pending_count = 0
        if sample_filter.is_applicable_to_queue:
            post_filter = review_queue.PostFilter.from_sample_filter(sample_filter)
            pending_count = len(
                review_queue.find_posts_with_text(connection, model.id, post_filter)
            )
        reopened_count = 0
        if sample_filter.is_undo:
            reopened_count = _count_reopened_posts(connection, model, sample_filter, correction_ids)
    return MatchCounts(
        counter.visible_count, counter.superseded_count, pending_count, reopened_count
    )


def find_author_records(context: Context, model_name: str, author: str) -> AuthorRecords:
    """Return the first page of what erasing `author` would delete, and the exact counts."""
    sample_filter = SampleFilter(author=author)
    review_filter = ReviewFilter(author=author)
    pending_items = [
        item
        for kind in ("post", "audit")
        for item in queue.list_review_items(
            context, model_name, _AUTHOR_PAGE, kind, review_filter
        ).items
    ]
    return AuthorRecords(
        list_samples(context, model_name, sample_filter, _AUTHOR_PAGE),
        pending_items,
        count_matches(context, model_name, sample_filter),
    )


def _count_reopened_posts(
    connection: Connection, model: Model, sample_filter: SampleFilter, correction_ids: list[str]
) -> int:
    """Return the number of posts that undoing the matches would return to the queue."""
    items = review_queue.list_items_by_sample_ids(connection, model.id, correction_ids)
    if sample_filter.actor and sample_filter.is_applicable_to_bulk_decisions:
        items += bulk_decisions.list_unsampled_items(
            connection, model.id, sample_filter.actor, sample_filter.since
        )
    positions = [item.position for item in items if is_queue_enabled(model, item.action)]
    return sum(review_search.count_posts_by_item(connection, positions).values())


def get_sample(context: Context, model_name: str, sample_id: str) -> StoredSample:
    with context.database.begin_read() as connection:
        model = models.get_model(connection, model_name)
        samples = sample_queries.find_samples_by_ids(connection, model, [sample_id])
    if not samples:
        raise build_sample_not_found_error(sample_id)
    return samples[0]


@contextmanager
def export_samples(
    context: Context,
    model_name: str,
    sample_filter: SampleFilter,
    file_format: Literal["csv", "jsonl"],
) -> Iterator[BinaryIO]:
    """Yield a temporary file with the matching samples, all read in one transaction.

    Spooling to a file prevents a slow client from keeping a connection and a transaction open.
    """
    with open_temporary_file() as file:
        with context.database.begin_read() as connection, translate_disk_errors():
            model = models.get_model(connection, model_name)
            input_schema = datasets.get_input_schema(connection, model) or InputSchema(posts=True)
            samples = sample_queries.iter_samples(connection, model_name, sample_filter)
            if file_format == "csv":
                blocks = write_csv(
                    samples,
                    input_schema,
                    include_authors=sample_queries.has_authors(connection, model.id),
                    include_weights=sample_queries.has_weights(connection, model.id),
                    multi_label=model.multi_label,
                )
                file.writelines(blocks)
            else:
                file.writelines(write_jsonl(samples, input_schema, multi_label=model.multi_label))
            file.seek(0)
        yield file


def build_sample_not_found_error(sample_id: str) -> NotFoundError:
    return NotFoundError("sample_not_found", f"The model has no sample {quote_value(sample_id)}.")
