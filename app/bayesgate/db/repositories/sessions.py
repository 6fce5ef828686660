"""Console sessions, identified by the digest of their token."""

from sqlalchemy import Connection, delete, insert, select

from bayesgate.db.tables.registry import sessions


def add_session(connection: Connection, digest: bytes, expires_at: float) -> None:
    """Store a session that is valid until the timestamp `expires_at`."""
    connection.execute(insert(sessions).values(digest=digest, expires_at=expires_at))


def is_session_active(connection: Connection, digest: bytes, now: float) -> bool:
    """Return whether the session `digest` exists and has not expired at the timestamp `now`."""
    query = select(sessions).where(sessions.c.digest == digest, sessions.c.expires_at > now)
    return connection.execute(query).first() is not None


def delete_session(connection: Connection, digest: bytes) -> None:
    """Delete the session `digest`, if it exists."""
    connection.execute(delete(sessions).where(sessions.c.digest == digest))


def delete_expired_sessions(connection: Connection, now: float) -> None:
    """Delete the sessions that have expired at the timestamp `now`."""
    connection.execute(delete(sessions).where(sessions.c.expires_at <= now))
