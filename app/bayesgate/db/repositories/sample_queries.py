"""Read-only queries on samples. Each function must run on one consistent snapshot."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from operator import itemgetter
from typing import Any

from sqlalchemy import ColumnElement, Connection, func, or_, select

from bayesgate.db.bulk import AnySelect, build_in_condition, fetch_rows, force_index_scans
from bayesgate.db.repositories import batches, models
from bayesgate.db.repositories.datasets import get_input_schema
from bayesgate.db.repositories.labels import LabelStore
from bayesgate.db.sample_rows import (
    SampleRow,
    build_sample_key,
    decode_input,
    get_batch_number,
    get_batch_positions,
)
from bayesgate.db.tables.samples import batches as batch_table
from bayesgate.db.tables.samples import samples
from bayesgate.domain.inputs import Input, InputSchema, Sample
from bayesgate.domain.label_sets import split_labels
from bayesgate.domain.pagination import Page, PageRequest
from bayesgate.domain.registry import Model
from bayesgate.domain.samples import SampleFilter, StoredSample, attach_column_names, has_substring

_SCAN_CHUNK_ROWS = 2_000
_PAGE_CHUNK_ROWS = 128  # Limits the rows read beyond the end of a page of long posts.
_MAX_PAGE_CHARS = 8_000_000  # A page ends early once its samples exceed this size.
_EMPTY_FILTER = SampleFilter()
_ALL_POSITIONS = range(2**63 - 1)


def iter_samples(
    connection: Connection,
    model_name: str,
    sample_filter: SampleFilter = _EMPTY_FILTER,
    *,
    excluded_batches: Collection[int] = (),
) -> Iterator[Sample]:
    """Yield the visible samples that match `sample_filter`, oldest first, in bounded memory.

    The result is as if the batches with the numbers `excluded_batches` had been undone.
    """
    model = models.get_model(connection, model_name)
    label_names = LabelStore(connection, model.id).names
    column_count = _count_columns(get_input_schema(connection, model))
    key_prefix_length = len(build_sample_key(model.id, ""))
    query = select(
        samples.c.position,
        samples.c.text,
        samples.c.tokens,
        samples.c.features,
        samples.c.label_id,
        func.substr(samples.c.key, key_prefix_length + 1),
        samples.c.correction,
        samples.c.author,
        samples.c.weight,
        samples.c.selection_probability,
    )
    if excluded_batches:
        rows = _scan_without_batches(connection, model.id, query, sample_filter, excluded_batches)
    else:
        rows = _scan_rows(connection, model.id, query, sample_filter)
    for _, text, tokens, features, label_id, sample_id, correction, *metadata in rows:
        item: Input
        if tokens or features or column_count:
            item = decode_input(text, tokens, features, column_count)
        else:
            item = {"text": text}
        yield Sample(item, label_names[label_id], sample_id, correction is not None, *metadata)


def iter_recent_corrections(
    connection: Connection, model: Model, since: float, limit: int
) -> Iterator[tuple[float, Sample]]:
    """Yield up to `limit` (creation time, correction) pairs from `since` on, newest first."""
    force_index_scans(connection)
    label_names = LabelStore(connection, model.id).names
    column_count = _count_columns(get_input_schema(connection, model))
    batch_size = len(get_batch_positions(0))
    first_position = batch_table.c.number * batch_size
    # Starting from the batches avoids reading the rows of uploads.
    is_in_batch = (samples.c.model_id == batch_table.c.model_id) & samples.c.position.between(
        first_position, first_position + (batch_size - 1)
    )
    query = (
        select(batch_table.c.created_at, samples)
        .join_from(batch_table, samples, is_in_batch)
        .where(
            batch_table.c.model_id == model.id,
            batch_table.c.created_at >= since,
            batch_table.c.upload.is_(None),
            (samples.c.correction + 0).is_not(None),  # `+ 0` disables this column's index.
            _build_unreplaced_condition(batches.get_staged_positions(connection, model.id)),
        )
        .order_by(batch_table.c.created_at.desc(), samples.c.position.desc())
        .limit(limit)
    )
    with connection.execute(query, execution_options={"yield_per": _PAGE_CHUNK_ROWS}) as rows:
        for created_at, *values in rows:
            row = SampleRow._make(values)
            item = row.to_input(column_count)
            label = label_names[row.label_id]
            yield created_at, Sample(item, label, selection_probability=row.selection_probability)


def iter_rows(
    connection: Connection,
    model_id: int,
    sample_filter: SampleFilter,
    positions: range = _ALL_POSITIONS,
    *,
    include_replaced: bool,
) -> Iterator[SampleRow]:
    """Yield the published rows in `positions` that match `sample_filter`, oldest first."""
    rows = _scan_rows(
        connection,
        model_id,
        select(samples),
        sample_filter,
        positions,
        include_replaced=include_replaced,
    )
    return map(SampleRow._make, rows)


def count_samples(connection: Connection, model_id: int, sample_filter: SampleFilter) -> int:
    """Return the number of visible samples that match `sample_filter`.

    The count runs in SQL, so `sample_filter.q`, which is evaluated in Python, must be None.
    """
    assert sample_filter.q is None
    force_index_scans(connection)
    staged_positions = batches.get_staged_positions(connection, model_id)
    query = (
        select(func.count())
        .select_from(samples)
        .where(
            *_build_filter_conditions(connection, model_id, sample_filter),
            _build_unreplaced_condition(staged_positions),
            _build_range_condition(_get_filter_positions(connection, model_id, sample_filter)),
            ~_build_range_condition(staged_positions),
        )
    )
    return connection.execute(query).scalar_one()


def has_authors(connection: Connection, model_id: int) -> bool:
    """Return whether any of the model's rows has an author."""
    force_index_scans(connection)
    # `+ 0` stops the planner from scanning all of the model's rows by primary key.
    query = select(samples.c.position).where(
        samples.c.author.is_not(None), samples.c.model_id + 0 == model_id
    )
    return connection.scalar(query.limit(1)) is not None


def has_weights(connection: Connection, model_id: int) -> bool:
    """Return whether any of the model's rows has a weight. This may scan all of them."""
    query = select(samples.c.position).where(
        samples.c.model_id == model_id, samples.c.weight.is_not(None)
    )
    return connection.scalar(query.limit(1)) is not None


def list_staged_rows(
    connection: Connection, model_id: int, staged_positions: range, limit: int
) -> list[SampleRow]:
    """Return the first `limit` rows in `staged_positions`."""
    query = (
        select(samples)
        .where(samples.c.model_id == model_id, _build_range_condition(staged_positions))
        .order_by(samples.c.position)
        .limit(limit)
    )
    return list(map(SampleRow._make, fetch_rows(connection, query)))


def list_samples(
    connection: Connection,
    model: Model,
    sample_filter: SampleFilter,
    page_request: PageRequest,
    *,
    newest_first: bool = False,
) -> Page[StoredSample]:
    """Return a page of the visible samples that match `sample_filter`."""
    if page_request.cursor is None:
        positions = _ALL_POSITIONS
    elif newest_first:
        positions = range(page_request.cursor)
    else:
        positions = range(page_request.cursor + 1, _ALL_POSITIONS.stop)
    chunk_size = (
        _SCAN_CHUNK_ROWS if sample_filter.q else min(page_request.limit + 1, _PAGE_CHUNK_ROWS)
    )
    rows = _scan_rows(
        connection,
        model.id,
        select(samples),
        sample_filter,
        positions,
        chunk_size,
        descending=newest_first,
    )
    page_rows: list[SampleRow] = []
    char_count = 0
    next_cursor = None
    for row in map(SampleRow._make, rows):
        if len(page_rows) == page_request.limit or char_count > _MAX_PAGE_CHARS:
            next_cursor = str(page_rows[-1].position)
            break
        page_rows.append(row)
        char_count += sum(len(value) for value in row.content if value)
    return Page(to_stored_samples(connection, model, page_rows), next_cursor)


def search_samples(
    connection: Connection,
    model: Model,
    sample_filter: SampleFilter,
    page_request: PageRequest,
    scan_limit: int,
) -> Page[StoredSample]:
    """Return a page of matches for `sample_filter.q` in the next `scan_limit` rows, newest first.

    If the scan stops at `scan_limit`, the page may be short or empty and still have a cursor.
    """
    positions = _ALL_POSITIONS if page_request.cursor is None else range(page_request.cursor)
    rows = _scan_rows(
        connection,
        model.id,
        select(samples),
        replace(sample_filter, q=None),
        positions,
        min(_SCAN_CHUNK_ROWS, scan_limit),
        descending=True,
    )
    scanned_rows = list(islice(rows, scan_limit))
    matches = _filter_by_substring(scanned_rows, (sample_filter.q or "").casefold())
    matching_rows = list(islice(matches, page_request.limit + 1))
    page_rows = [SampleRow._make(row) for row in matching_rows[: page_request.limit]]
    next_cursor = None
    if len(matching_rows) > page_request.limit:
        next_cursor = str(page_rows[-1].position)
    elif len(scanned_rows) == scan_limit:
        next_cursor = str(scanned_rows[-1].position)
    return Page(to_stored_samples(connection, model, page_rows), next_cursor)


def find_samples_by_ids(
    connection: Connection, model: Model, sample_ids: Collection[str]
) -> list[StoredSample]:
    """Return the visible samples with `sample_ids`, in unspecified order."""
    force_index_scans(connection)
    staged_positions = batches.get_staged_positions(connection, model.id)
    keys = [build_sample_key(model.id, sample_id) for sample_id in sample_ids]
    query = select(samples).where(build_in_condition(connection, samples.c.key, keys))
    rows = map(SampleRow._make, connection.execute(query))
    visible_rows = [row for row in rows if row.is_visible(staged_positions)]
    return to_stored_samples(connection, model, visible_rows)


def to_stored_samples(
    connection: Connection, model: Model, rows: Sequence[SampleRow]
) -> list[StoredSample]:
    """Convert `rows` to samples, resolving their label names, column names and batch origins."""
    label_names = LabelStore(connection, model.id).names
    input_schema = get_input_schema(connection, model)
    column_count = _count_columns(input_schema)
    origins = batches.get_batch_origins(connection, model.id, {row.batch for row in rows})
    return [
        StoredSample(
            id=row.id,
            input=attach_column_names(row.to_input(column_count), input_schema),
            label=label_names[row.label_id],
            labels=split_labels(label_names[row.label_id]) if model.multi_label else None,
            corrected=row.correction is not None,
            actor=row.actor,
            upload=origins[row.batch].upload,
            created_at=origins[row.batch].created_at,
            author=row.author,
            revision=row.revision,
            weight=row.weight or 1.0,
        )
        for row in rows
    ]


def _scan_rows(
    connection: Connection,
    model_id: int,
    query: AnySelect,
    sample_filter: SampleFilter,
    positions: range = _ALL_POSITIONS,
    chunk_size: int = _SCAN_CHUNK_ROWS,
    *,
    descending: bool = False,
    include_replaced: bool = False,
) -> Iterator[Any]:
    """Yield the published rows of `query` in `positions` that match `sample_filter`.

    Rows are read along one index in order of position, `chunk_size` per statement.
    """
    force_index_scans(connection)
    staged_positions = batches.get_staged_positions(connection, model_id)
    query = query.where(*_build_filter_conditions(connection, model_id, sample_filter))
    if not include_replaced:
        query = query.where(_build_unreplaced_condition(staged_positions))
    query = query.order_by(samples.c.position.desc() if descending else samples.c.position)
    filter_positions = _get_filter_positions(connection, model_id, sample_filter)
    positions = _intersect_ranges(positions, filter_positions)
    # Skipping the staged range, instead of filtering its rows, has no per-row cost.
    published_ranges = [
        range(staged_positions.start),
        range(staged_positions.stop, _ALL_POSITIONS.stop),
    ]
    if descending:
        published_ranges.reverse()
    for published_range in published_ranges:
        remaining_positions = _intersect_ranges(positions, published_range)
        while remaining_positions:
            chunk_query = query.where(_build_range_condition(remaining_positions))
            rows = connection.execute(chunk_query.limit(chunk_size)).all()
            if sample_filter.q:
                yield from _filter_by_substring(rows, sample_filter.q.casefold())
            else:
                yield from rows
            if len(rows) < chunk_size:
                break
            last_position = rows[-1].position
            if descending:
                remaining_positions = range(remaining_positions.start, last_position)
            else:
                remaining_positions = range(last_position + 1, remaining_positions.stop)


def _scan_without_batches(
    connection: Connection,
    model_id: int,
    query: AnySelect,
    sample_filter: SampleFilter,
    batch_numbers: Collection[int],
) -> Iterator[Any]:
    """Yield the rows of `query` that would be visible if the batches were undone."""
    excluded_batches = set(batch_numbers)
    staged_positions = batches.get_staged_positions(connection, model_id)
    successor_query = select(samples.c.position, samples.c.replaced_by).where(
        samples.c.model_id + 0 == model_id, samples.c.replaced_by.is_not(None)
    )
    successors: dict[int, int] = dict(connection.execute(successor_query).all())

    def is_visible(position: int) -> bool:
        successor = successors.get(position)
        while successor is not None and get_batch_number(successor) in excluded_batches:
            successor = successors.get(successor)
        is_replaced = successor is not None and successor not in staged_positions
        return not is_replaced and get_batch_number(position) not in excluded_batches

    rows = _scan_rows(connection, model_id, query, sample_filter, include_replaced=True)
    return (row for row in rows if is_visible(row.position))


def _build_filter_conditions(
    connection: Connection, model_id: int, sample_filter: SampleFilter
) -> Iterator[ColumnElement[bool]]:
    """Yield the conditions on model, actor, author and label.

    Only the most selective condition is left indexable, so that the planner chooses its index.
    """
    has_user_condition = sample_filter.actor is not None or sample_filter.author is not None
    if sample_filter.label is None or has_user_condition:  # A label id implies the model.
        yield samples.c.model_id == model_id
    if sample_filter.actor is not None:
        yield samples.c.actor == sample_filter.actor
    if sample_filter.author is not None:
        yield samples.c.author == sample_filter.author
    if sample_filter.label is not None:
        label_column = samples.c.label_id + 0 if has_user_condition else samples.c.label_id
        yield label_column.in_(
            LabelStore(connection, model_id).find_ids_with_label(sample_filter.label) or [0]
        )


def _get_filter_positions(
    connection: Connection, model_id: int, sample_filter: SampleFilter
) -> range:
    """Convert `upload` and `since` to a range of positions, which increase with time."""
    positions = _ALL_POSITIONS
    if sample_filter.upload is not None:
        batch_number = batches.find_upload_batch_number(connection, model_id, sample_filter.upload)
        positions = range(0) if batch_number is None else get_batch_positions(batch_number)
    if sample_filter.since is not None:
        first_batch = batches.find_first_batch_since(connection, model_id, sample_filter.since)
        start = positions.stop if first_batch is None else get_batch_positions(first_batch).start
        positions = range(max(start, positions.start), positions.stop)
    return positions


def _filter_by_substring(rows: Sequence[Any], folded_query: str) -> Iterator[Any]:
    """Yield the `rows` whose case-folded input contains `folded_query`.

    This runs in Python because the databases fold case differently, and SQLite only for ASCII.
    """
    if not rows:
        return
    column_names = rows[0]._fields
    get_content = itemgetter(*map(column_names.index, ("text", "tokens", "features")))
    for row in rows:
        text, tokens, features = get_content(row)
        if tokens or features:
            if has_substring(decode_input(text, tokens, features, 0), folded_query):
                yield row
        elif folded_query in (text or "").casefold():  # Fast path that builds no Input.
            yield row


def _build_unreplaced_condition(staged_positions: range) -> ColumnElement[bool]:
    """Match the rows that are not replaced, or are replaced only by a staged row."""
    replaced_by = samples.c.replaced_by
    is_replacement_staged = replaced_by.between(staged_positions.start, staged_positions.stop - 1)
    return or_(replaced_by.is_(None), is_replacement_staged)


def _build_range_condition(positions: range) -> ColumnElement[bool]:
    return samples.c.position.between(positions.start, positions.stop - 1)


def _intersect_ranges(first: range, second: range) -> range:
    return range(max(first.start, second.start), min(first.stop, second.stop))


def _count_columns(input_schema: InputSchema | None) -> int:
    return len(input_schema.columns) if input_schema else 0
