"""The audit log of uploads, undone uploads, bulk deletions and purges."""

from dataclasses import asdict

from sqlalchemy import Connection, insert, select

from bayesgate.db.tables.samples import audit_log
from bayesgate.domain.history import AuditLogEntry


def add_entry(connection: Connection, model_id: int, entry: AuditLogEntry) -> None:
    """Append `entry` to the model's audit log."""
    connection.execute(insert(audit_log).values(model_id=model_id, **asdict(entry)))


def list_entries_before(
    connection: Connection, model_id: int, timestamp: float, limit: int
) -> list[AuditLogEntry]:
    """Return up to `limit` entries before `timestamp`, newest first."""
    query = (
        select(audit_log)
        .where(audit_log.c.model_id == model_id, audit_log.c.at < timestamp)
        .order_by(audit_log.c.at.desc())
        .limit(limit)
    )
    return [
        AuditLogEntry(
            action=row["action"],
            actor=row["actor"],
            count=row["count"],
            file_name=row["file_name"],
            filters=tuple(row["filters"]),
            posts=row["posts"] or 0,
            at=row["at"],
        )
        for row in connection.execute(query).mappings()
    ]
