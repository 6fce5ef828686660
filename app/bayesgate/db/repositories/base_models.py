"""Base model files, stored once per digest and retained while any version references them."""

from collections.abc import Callable, Sequence

from sqlalchemy import Connection, delete, exists, insert, select

from bayesgate.db.bulk import build_upsert
from bayesgate.db.engine import read_blob
from bayesgate.db.tables.registry import base_models, version_base_models


def link_base_models(
    connection: Connection,
    model_id: int,
    version_number: int,
    digests: Sequence[str],
    load_file: Callable[[str], bytes],
) -> None:
    """Link a version to the base models `digests`, calling `load_file` for any not yet stored."""
    for digest in digests:
        query = select(base_models.c.digest).where(base_models.c.digest == digest)
        if not connection.scalar(query.with_for_update(read=True, key_share=True)):
            statement = build_upsert(connection, base_models).on_conflict_do_nothing()
            # Passed as parameters, or SQLAlchemy's statement cache would retain the file.
            connection.execute(statement, {"digest": digest, "data": load_file(digest)})
        connection.execute(
            insert(version_base_models).values(
                model_id=model_id, number=version_number, digest=digest
            )
        )


def read_base_model_file(connection: Connection, digest: str) -> bytes | None:
    """Return the file with `digest`, or None if it is not stored."""
    return read_blob(connection, select(base_models.c.data).where(base_models.c.digest == digest))


def read_base_model_files(
    connection: Connection, model_id: int, version_number: int
) -> dict[str, bytes]:
    """Return the files of a version's base models, keyed by digest."""
    query = select(version_base_models.c.digest).where(
        version_base_models.c.model_id == model_id, version_base_models.c.number == version_number
    )
    digests = sorted(connection.scalars(query))
    return {
        digest: data for digest in digests if (data := read_base_model_file(connection, digest))
    }


def delete_unused_base_models(connection: Connection) -> None:
    """Delete unreferenced files, except those locked by a concurrent `link_base_models`."""
    is_referenced = exists().where(version_base_models.c.digest == base_models.c.digest)
    unused_digests = (
        select(base_models.c.digest).where(~is_referenced).with_for_update(skip_locked=True)
    )
    connection.execute(delete(base_models).where(base_models.c.digest.in_(unused_digests)))
