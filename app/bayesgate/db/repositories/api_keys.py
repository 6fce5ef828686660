"""API keys. Only the digest of each secret is stored."""

from collections.abc import Mapping
from dataclasses import asdict

from sqlalchemy import Connection, delete, func, insert, select, update

from bayesgate.db.bulk import AnyRow, read_page
from bayesgate.db.repositories import change_counter
from bayesgate.db.tables.registry import api_keys
from bayesgate.domain.pagination import Page, PageRequest
from bayesgate.domain.registry import ApiKey


def add_key(connection: Connection, key: ApiKey, digest: bytes) -> None:
    """Store `key` with the `digest` of its secret."""
    connection.execute(insert(api_keys).values(digest=digest, **asdict(key)))
    change_counter.increment_change_counter(connection)


def delete_key(connection: Connection, key_id: str) -> bool:
    """Delete the key `key_id`; return whether it existed."""
    deleted_count = connection.execute(delete(api_keys).where(api_keys.c.id == key_id)).rowcount
    change_counter.increment_change_counter(connection)
    return bool(deleted_count)


def remove_model_from_keys(connection: Connection, model_name: str) -> None:
    """Remove `model_name` from every key's scope, and delete keys whose scope becomes empty.

    Otherwise those keys could access an unrelated model created later with the same name.
    """
    query = (
        select(api_keys.c.id, api_keys.c.models)
        .where(api_keys.c.models.is_not(None))
        .order_by(api_keys.c.id)
        .with_for_update()
    )
    for key_id, scope in connection.execute(query).all():
        if model_name in scope:
            new_scope = [name for name in scope if name != model_name]
            statement = update(api_keys).values(models=new_scope) if new_scope else delete(api_keys)
            connection.execute(statement.where(api_keys.c.id == key_id))


def update_last_used_times(connection: Connection, times_by_key_id: Mapping[str, float]) -> None:
    """Advance each key's `last_used_at`. Rows are locked in id order, to prevent deadlocks."""
    for key_id, used_at in sorted(times_by_key_id.items()):
        is_later = func.coalesce(api_keys.c.last_used_at, 0) < used_at
        statement = update(api_keys).where(api_keys.c.id == key_id, is_later)
        connection.execute(statement.values(last_used_at=used_at))


def list_keys(connection: Connection, page_request: PageRequest) -> Page[ApiKey]:
    """Return a page of keys, oldest first."""
    return read_page(connection, select(api_keys), api_keys.c.position, page_request, _to_api_key)


def get_keys_by_digest(connection: Connection) -> dict[bytes, ApiKey]:
    """Return all keys, indexed by the digest of their secret."""
    return {row.digest: _to_api_key(row) for row in connection.execute(select(api_keys))}


def _to_api_key(row: AnyRow) -> ApiKey:
    scope = None if row.models is None else tuple(row.models)
    return ApiKey(
        row.id, row.name, row.role, scope, row.created_at, row.expires_at, row.last_used_at
    )
