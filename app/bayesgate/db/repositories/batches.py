"""Sample batches, upload receipts, and each model's staged (in-progress) upload."""

import time
from collections.abc import Collection
from dataclasses import asdict
from typing import NamedTuple

from sqlalchemy import ColumnElement, Connection, delete, func, insert, or_, select, update

from bayesgate.db.bulk import AnyRow, read_page
from bayesgate.db.sample_rows import get_batch_positions
from bayesgate.db.tables.registry import models
from bayesgate.db.tables.samples import batches, staged_uploads
from bayesgate.domain.pagination import Page, PageRequest
from bayesgate.domain.registry import UploadRange
from bayesgate.domain.samples import Upload, UploadReceipt


class BatchOrigin(NamedTuple):
    """A batch's upload id, which is None for a correction or an edit, and its creation time."""

    upload: str | None
    created_at: float


class StagedUpload(NamedTuple):
    """A row of `staged_uploads`, with fields in column order."""

    model_id: int
    batch: int
    upload: str
    is_new_model: bool  # Whether this upload created the model.
    active_at: float | None  # The last heartbeat, or None if the upload was abandoned.


def add_batch(connection: Connection, model_id: int, upload_id: str | None = None) -> int:
    """Insert the model's next batch and return its number. The model must be locked."""
    number = get_last_batch_number(connection, model_id) + 1
    # Rounded to the API's precision, so that a returned time matches exactly when sent as `since`.
    created_at = round(time.time(), 6)
    values = {"model_id": model_id, "number": number, "upload": upload_id, "created_at": created_at}
    last_version = select(models.c.last_version).where(models.c.id == model_id).scalar_subquery()
    connection.execute(insert(batches).values(after_version=last_version), values)
    return number


def get_last_batch_number(connection: Connection, model_id: int) -> int:
    """Return the number of the model's newest batch, or 0 if it has none."""
    query = select(func.max(batches.c.number)).where(batches.c.model_id == model_id)
    return connection.scalar(query) or 0


def has_published_batch(connection: Connection, model_id: int, staged_batch_number: int) -> bool:
    """Return whether the model has a batch other than `staged_batch_number`."""
    query = select(batches.c.number).where(
        batches.c.model_id == model_id, batches.c.number != staged_batch_number
    )
    return connection.execute(query.limit(1)).first() is not None


def delete_batch(connection: Connection, model_id: int, number: int) -> None:
    """Delete the row of the batch `number`. Its samples are not deleted."""
    connection.execute(delete(batches).where(_build_batch_condition(model_id, number)))


def delete_upload(connection: Connection, model_id: int, upload_id: str) -> None:
    """Delete the batch row and receipt of a published upload. Its samples are not deleted."""
    connection.execute(
        delete(batches).where(_build_published_condition(model_id), batches.c.upload == upload_id)
    )


def get_batch_origins(
    connection: Connection, model_id: int, numbers: Collection[int]
) -> dict[int, BatchOrigin]:
    """Return the origin of each batch in `numbers`, keyed by batch number."""
    query = select(batches.c.number, batches.c.upload, batches.c.created_at).where(
        batches.c.model_id == model_id, batches.c.number.in_(numbers)
    )
    rows = connection.execute(query)
    return {row.number: BatchOrigin(row.upload, row.created_at) for row in rows}


def find_first_batch_since(connection: Connection, model_id: int, timestamp: float) -> int | None:
    """Return the number of the first batch created at or after `timestamp`, or None."""
    query = select(batches.c.number).where(
        batches.c.model_id == model_id, batches.c.created_at >= timestamp
    )
    return connection.scalars(query.order_by(batches.c.created_at).limit(1)).first()


def find_upload(connection: Connection, model_id: int, upload_id: str) -> Upload | None:
    """Return the published upload `upload_id`, or None."""
    return _select_upload(connection, model_id, batches.c.upload == upload_id)


def find_upload_by_idempotency_key(
    connection: Connection, model_id: int, idempotency_key: str
) -> Upload | None:
    """Return the published upload that was sent with `idempotency_key`, or None."""
    return _select_upload(connection, model_id, batches.c.idempotency_key == idempotency_key)


def find_upload_batch_number(connection: Connection, model_id: int, upload_id: str) -> int | None:
    """Return the batch number of the published upload `upload_id`, or None."""
    query = select(batches.c.number).where(
        _build_published_condition(model_id), batches.c.upload == upload_id
    )
    return connection.scalars(query).first()


def get_upload_range(
    connection: Connection, model_id: int, latest_at: float | None = None
) -> UploadRange:
    """Return the range of the published uploads, limited to those created up to `latest_at`."""
    query = select(func.coalesce(func.max(batches.c.created_at), 0), func.count()).where(
        _build_published_condition(model_id)
    )
    if latest_at is not None:
        query = query.where(batches.c.created_at <= latest_at)
    return UploadRange(*connection.execute(query).one())


def list_upload_batches_after(connection: Connection, model_id: int, timestamp: float) -> list[int]:
    """Return the batch numbers of the published uploads created after `timestamp`."""
    query = select(batches.c.number).where(
        _build_published_condition(model_id), batches.c.created_at > timestamp
    )
    return list(connection.scalars(query))


def list_uploads(connection: Connection, model_id: int, page_request: PageRequest) -> Page[Upload]:
    """Return a page of the model's published uploads, newest first."""
    query = select(batches).where(_build_published_condition(model_id))
    return read_page(
        connection, query, batches.c.number, page_request, _to_upload, newest_first=True
    )


def save_receipt(
    connection: Connection,
    model_id: int,
    receipt: UploadReceipt,
    *,
    idempotency_key: str | None,
    fingerprint: str | None,
    file_name: str | None,
    actor: str | None,
) -> None:
    """Store `receipt` and the request's metadata on the batch of `receipt.upload`."""
    connection.execute(
        update(batches)
        .where(batches.c.model_id == model_id, batches.c.upload == receipt.upload)
        .values(
            receipt=asdict(receipt),
            idempotency_key=idempotency_key,
            fingerprint=fingerprint,
            file_name=file_name,
            actor=actor,
        )
    )


def delete_matching_problems(connection: Connection, model_id: int, folded_query: str) -> None:
    """Remove from all receipts the problems whose case-folded detail contains `folded_query`."""
    query = select(batches.c.number, batches.c.receipt).where(_build_published_condition(model_id))
    for number, receipt in connection.execute(query).all():
        remaining_problems = [
            problem
            for problem in receipt["problems"]
            if folded_query not in problem["detail"].casefold()
        ]
        if remaining_problems != receipt["problems"]:
            connection.execute(
                update(batches)
                .where(_build_batch_condition(model_id, number))
                .values(receipt=receipt | {"problems": remaining_problems})
            )


def find_staged_upload(connection: Connection, model_id: int) -> StagedUpload | None:
    """Return the model's staged upload, or None."""
    query = select(staged_uploads).where(staged_uploads.c.model_id == model_id)
    row = connection.execute(query).first()
    return StagedUpload(*row) if row else None


def get_staged_positions(connection: Connection, model_id: int) -> range:
    """Return the sample positions of the staged upload, or an empty range if there is none."""
    staged_upload = find_staged_upload(connection, model_id)
    return get_batch_positions(staged_upload.batch) if staged_upload else range(0)


def begin_staging(
    connection: Connection, model_id: int, upload_id: str, *, is_new_model: bool
) -> None:
    """Add a batch for `upload_id`, whose samples are invisible until `end_staging` is called."""
    batch_number = add_batch(connection, model_id, upload_id)
    connection.execute(
        insert(staged_uploads).values(
            model_id=model_id,
            batch=batch_number,
            upload=upload_id,
            made_model=is_new_model,
            active_at=time.time(),
        )
    )


def set_staging_heartbeat(connection: Connection, model_id: int, timestamp: float | None) -> None:
    """Set the staged upload's heartbeat to `timestamp`. None marks the upload as abandoned."""
    connection.execute(
        update(staged_uploads)
        .where(staged_uploads.c.model_id == model_id)
        .values(active_at=timestamp)
    )


def end_staging(connection: Connection, model_id: int) -> None:
    """Delete the model's `staged_uploads` row, which makes the batch's samples visible."""
    connection.execute(delete(staged_uploads).where(staged_uploads.c.model_id == model_id))


def find_idle_staged_uploads(connection: Connection, cutoff: float) -> dict[str, str]:
    """Map model name to upload id, for staged uploads abandoned or idle since `cutoff`."""
    is_idle = or_(staged_uploads.c.active_at.is_(None), staged_uploads.c.active_at < cutoff)
    query = select(models.c.name, staged_uploads.c.upload).join_from(staged_uploads, models)
    return {row.name: row.upload for row in connection.execute(query.where(is_idle))}


def _build_batch_condition(model_id: int, number: int) -> ColumnElement[bool]:
    return (batches.c.model_id == model_id) & (batches.c.number == number)


def _build_published_condition(model_id: int) -> ColumnElement[bool]:
    """Match the model's published uploads, which are the batches with a receipt."""
    return (batches.c.model_id == model_id) & batches.c.receipt.is_not(None)


def _select_upload(
    connection: Connection, model_id: int, condition: ColumnElement[bool]
) -> Upload | None:
    query = select(batches).where(_build_published_condition(model_id), condition)
    row = connection.execute(query).first()
    return _to_upload(row) if row else None


def _to_upload(row: AnyRow) -> Upload:
    receipt = UploadReceipt(**row.receipt)
    return Upload(row.created_at, row.fingerprint, receipt, row.file_name, row.actor)
