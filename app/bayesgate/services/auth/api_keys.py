"""Creating, authenticating and revoking API keys."""

import asyncio
import secrets
import time
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime

from bayesgate.db.repositories import api_keys, models
from bayesgate.domain.credentials import (
    generate_secret,
    generate_short_secret,
    hash_secret,
    is_short_secret,
)
from bayesgate.domain.pagination import Page, PageRequest
from bayesgate.domain.registry import ApiKey, Role
from bayesgate.domain.text import clean_text
from bayesgate.errors import InvalidError, NotFoundError, UnauthenticatedError, UnavailableError
from bayesgate.services.context import Context
from bayesgate.services.transactions import begin_write
from bayesgate.serving.snapshot import ADMIN_KEY


async def authenticate_key(context: Context, secret: bytes, role: Role = "classify") -> ApiKey:
    """Return the key for `secret`. Raise UnauthenticatedError, or ForbiddenError without `role`.

    A failure is throttled if `secret` has the short format, which could be brute-forced.
    """
    digest = hash_secret(secret)
    key = context.snapshot.keys.get(digest)
    if key is None:
        await asyncio.to_thread(context.snapshot.try_refresh)
        key = context.snapshot.keys.get(digest)
    if key is None:
        if is_short_secret(secret):
            await asyncio.sleep(context.auth_throttle.reserve_delay(time.monotonic()))
        raise UnauthenticatedError(
            "invalid_key", "The API key is not known to this server, or was revoked."
        )
    record_key_use(context, key)
    key.require_access(role)
    return key


def record_key_use(context: Context, key: ApiKey) -> None:
    """Buffer the current time as the key's last use. Raise UnauthenticatedError if it expired."""
    now = time.time()
    if key.expires_at is not None and key.expires_at <= now:
        expiry = datetime.fromtimestamp(key.expires_at, UTC)
        raise UnauthenticatedError(
            "key_expired", f"The API key expired at {expiry:%Y-%m-%d %H:%M} UTC. Create a new key."
        )
    context.key_use_times[key.id] = now


def flush_key_use_times(context: Context) -> None:
    """Store the buffered times of last use. They stay buffered if the database is unavailable."""
    context.key_use_times.pop(ADMIN_KEY.id, None)  # The admin key has no database row.
    times_by_key_id = context.key_use_times.copy()
    if not times_by_key_id:
        return
    with suppress(UnavailableError):
        with context.database.begin_write() as connection:
            api_keys.update_last_used_times(connection, times_by_key_id)
        for key_id, used_at in times_by_key_id.items():
            if context.key_use_times.get(key_id) == used_at:
                context.key_use_times.pop(key_id, None)


def create_key(
    context: Context,
    *,
    name: str,
    role: Role,
    scope: Sequence[str] | None,
    short: bool = False,
    expires_at: float | None = None,
) -> tuple[ApiKey, str]:
    """Return a new key and its secret. Only the digest of the secret is stored."""
    for model_name in scope or ():
        models.validate_model_name(model_name)
    model_names = None if scope is None else tuple(dict.fromkeys(scope))
    key = ApiKey(secrets.token_hex(8), name, role, model_names, time.time(), expires_at)
    if expires_at is not None and expires_at <= key.created_at:
        raise InvalidError("invalid_request", "expires_at must be in the future.")
    if role == "metrics" and model_names:
        raise InvalidError(
            "invalid_request", "Metrics span all models, so a metrics key cannot have `models`."
        )
    if short and role not in ("classify", "feedback"):
        raise InvalidError(
            "role_too_large",
            "A short key is sent in host names and URL paths, so its role must be classify or "
            f"feedback, not {role}.",
        )
    secret = generate_short_secret() if short else generate_secret()
    with begin_write(context) as transaction:
        api_keys.add_key(transaction.connection, key, hash_secret(secret.encode()))
    return key, secret


def list_keys(context: Context, page_request: PageRequest) -> Page[ApiKey]:
    flush_key_use_times(context)
    with context.database.begin_read() as connection:
        return api_keys.list_keys(connection, page_request)


def revoke_key(context: Context, key_id: str) -> None:
    with begin_write(context) as transaction:
        if not api_keys.delete_key(transaction.connection, clean_text(key_id)):
            raise NotFoundError("key_not_found", "No key has this id. It may be revoked already.")
