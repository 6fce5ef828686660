"""Model versions, their files and the promotion stack. Writers must hold the model's lock."""

import time
from collections.abc import Collection
from dataclasses import fields
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, Table, delete, insert, select, tuple_, update

from bayesgate.db.bulk import AnyRow, read_page
from bayesgate.db.engine import read_blob
from bayesgate.db.repositories import base_models
from bayesgate.db.tables.registry import models, version_files, versions
from bayesgate.domain.pagination import Page, PageRequest
from bayesgate.domain.registry import Model, PromotionMethod, Version, VersionOrigin
from bayesgate.domain.text import quote_value
from bayesgate.errors import NotFoundError, RunStepRemedy

_SELECT_VERSIONS = select(*(versions.c[field.name] for field in fields(Version)))


class PromotionStackEntry(NamedTuple):
    """A version that is live, or was live and can be restored by a rollback."""

    number: int
    created_at: float
    manually_promoted_at: float | None
    forced: bool | None  # Whether its promotion skipped the promotion checks.


def add_version(
    connection: Connection,
    model_id: int,
    data: bytes,
    *,
    origin: VersionOrigin,
    created_by: str,
    held_because: str | None,
    options: dict[str, Any],
    summary: dict[str, Any],
) -> int:
    """Store the model file `data` as the next version, and return its number.

    Version numbers are never reused, even after a deletion.
    """
    number: int = connection.execute(
        update(models)
        .where(models.c.id == model_id)
        .values(last_version=models.c.last_version + 1)
        .returning(models.c.last_version)
    ).scalar_one()
    connection.execute(
        insert(versions).values(
            model_id=model_id,
            number=number,
            origin=origin,
            created_at=time.time(),
            created_by=created_by,
            held_because=held_because,
            options=options,
            summary=summary,
            size_bytes=len(data),
        )
    )
    # Passed as parameters, or SQLAlchemy's statement cache would retain the file.
    connection.execute(
        insert(version_files), {"model_id": model_id, "number": number, "data": data}
    )
    return number


def get_version(connection: Connection, model: Model, number: int) -> Version:
    """Return version `number` of `model`, or raise NotFoundError."""
    query = _SELECT_VERSIONS.where(_build_version_condition(versions, model.id, number))
    row = connection.execute(query).first()
    if row is None:
        raise _build_version_not_found_error(model, number)
    return _to_version(row)


def find_live_version(connection: Connection, model: Model) -> Version | None:
    """Return the live version of `model`, or None if it has none."""
    if model.live_version is None:
        return None
    return get_version(connection, model, model.live_version)


def list_versions(
    connection: Connection, model_id: int, page_request: PageRequest
) -> Page[Version]:
    """Return a page of the model's versions, newest first."""
    query = _SELECT_VERSIONS.where(versions.c.model_id == model_id)
    return read_page(
        connection, query, versions.c.number, page_request, _to_version, newest_first=True
    )


def filter_existing_versions(
    connection: Connection, version_keys: list[tuple[int, int]]
) -> set[tuple[int, int]]:
    """Return the (model id, version number) pairs in `version_keys` that are still stored."""
    key_columns = versions.c["model_id", "number"]
    rows = connection.execute(select(*key_columns).where(tuple_(*key_columns).in_(version_keys)))
    return {(model_id, number) for model_id, number in rows}


def read_version_file(connection: Connection, model: Model, number: int) -> bytes:
    """Return the model file of version `number`, or raise NotFoundError."""
    condition = _build_version_condition(version_files, model.id, number)
    data = read_blob(connection, select(version_files.c.data).where(condition))
    if data is None:
        raise _build_version_not_found_error(model, number)
    return data


def delete_version(connection: Connection, model_id: int, number: int) -> None:
    """Delete a version, its file, and the base models that are no longer referenced."""
    connection.execute(delete(versions).where(_build_version_condition(versions, model_id, number)))
    base_models.delete_unused_base_models(connection)


def get_promotion_stack(connection: Connection, model_id: int) -> list[PromotionStackEntry]:
    """Return the live version, then the earlier live versions not rolled back, newest first."""
    query = (
        select(*versions.c["number", "created_at", "chosen_at", "forced"])
        .where(versions.c.model_id == model_id, versions.c.stack_position.is_not(None))
        .order_by(versions.c.stack_position.desc())
    )
    return [PromotionStackEntry(*row) for row in connection.execute(query)]


def push_to_promotion_stack(
    connection: Connection, model_id: int, number: int, stack_position: int, method: PromotionMethod
) -> None:
    """Put version `number` at `stack_position`, and record its promotion `method`."""
    manually_promoted_at = None if method == "automatic" else time.time()
    connection.execute(
        update(versions)
        .where(_build_version_condition(versions, model_id, number))
        .values(
            stack_position=stack_position, chosen_at=manually_promoted_at, forced=method == "forced"
        )
    )


def remove_from_promotion_stack(
    connection: Connection, model_id: int, numbers: Collection[int]
) -> None:
    """Remove the versions `numbers` from the promotion stack. They remain stored."""
    connection.execute(
        update(versions)
        .where(versions.c.model_id == model_id, versions.c.number.in_(numbers))
        .values(stack_position=None)
    )


def list_old_automatic_versions(
    connection: Connection, model_id: int, retained_count: int
) -> list[int]:
    """Return the numbers of all automatic versions except the newest `retained_count`."""
    query = (
        select(versions.c.number)
        .where(versions.c.model_id == model_id, versions.c.origin == "automatic")
        .order_by(versions.c.number.desc())
        .offset(retained_count)
    )
    return list(connection.scalars(query))


def _build_version_condition(table: Table, model_id: int, number: int) -> ColumnElement[bool]:
    return (table.c.model_id == model_id) & (table.c.number == number)


def _to_version(row: AnyRow) -> Version:
    return Version(*row)


def _build_version_not_found_error(model: Model, number: int) -> NotFoundError:
    return NotFoundError(
        "version_not_found",
        f"The model {quote_value(model.name)} has no version {number}.",
        RunStepRemedy("list_versions", model.name),
    )
