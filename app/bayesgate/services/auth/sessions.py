"""Console sessions: random tokens that authenticate as an API key on every replica.

The database stores a digest of the token and the key's digest together. A database dump therefore
contains no usable session, a token reveals nothing about the key's secret, and a session ends when
its key is revoked, rotated or expired.
"""

import secrets
import time
from typing import NamedTuple

from bayesgate.db.repositories import sessions
from bayesgate.domain.credentials import hash_secret
from bayesgate.domain.registry import ApiKey
from bayesgate.errors import UnauthenticatedError
from bayesgate.services.auth.api_keys import record_key_use
from bayesgate.services.context import Context

SESSION_LIFETIME_SECONDS = 7 * 24 * 3600


class _Session(NamedTuple):
    key: ApiKey
    digest: bytes


def create_session(context: Context, key: ApiKey) -> str:
    """Store a new session for `key`, and return its token."""
    token = f"{key.id}.{secrets.token_urlsafe(32)}"
    now = time.time()
    session = _resolve_token(context, token)
    with context.database.begin_write() as connection:
        sessions.delete_expired_sessions(connection, now)
        sessions.add_session(connection, session.digest, now + SESSION_LIFETIME_SECONDS)
    return token


def authenticate_session(context: Context, token: str) -> ApiKey:
    """Return the key of an active session, or raise UnauthenticatedError."""
    session = _resolve_token(context, token)
    with context.database.begin_read() as connection:
        if not sessions.is_session_active(connection, session.digest, time.time()):
            raise _build_signed_out_error()
    record_key_use(context, session.key)
    return session.key


def delete_session(context: Context, token: str) -> None:
    session = _resolve_token(context, token)
    with context.database.begin_write() as connection:
        sessions.delete_session(connection, session.digest)


def _resolve_token(context: Context, token: str) -> _Session:
    """Return the key whose id prefixes `token`, with the digest that identifies the session."""
    key_id, _, _ = token.partition(".")
    if key_id:
        context.snapshot.try_refresh()  # Another replica may just have created or revoked the key.
        for key_digest, key in context.snapshot.keys.items():
            if key.id == key_id:
                return _Session(key, hash_secret(key_digest + token.encode()))
    raise _build_signed_out_error()


def _build_signed_out_error() -> UnauthenticatedError:
    return UnauthenticatedError("signed_out", "You are signed out. Reload the page to sign in.")
