"""The database's side of the write-ahead journal: its identity, and how much has been loaded."""

from sqlalchemy import Connection, select

from bayesgate.db.repositories import models, statistics
from bayesgate.db.tables import registry
from bayesgate.db.tables.review import database_identity
from bayesgate.domain.registry import Model


def get_database_id(connection: Connection) -> str:
    """Return the random id that the database received when it was created."""
    database_id: str = connection.execute(select(database_identity.c.id)).scalar_one()
    return database_id


def lock_model(connection: Connection, model_id: int) -> Model | None:
    """Lock and return the model `model_id`, or return None if it was deleted."""
    name = connection.scalar(select(registry.models.c.name).where(registry.models.c.id == model_id))
    model = models.find_model(connection, name, lock=True) if name else None
    return model if model and model.id == model_id else None


def get_offset(connection: Connection, model_id: int, sealer_token: str, segment_token: str) -> int:
    """Return the number of bytes of a segment that have been loaded."""
    last_batch_id = statistics.find_last_batch_id(connection, model_id, sealer_token) or ""
    last_segment_token, _, offset = last_batch_id.partition(":")
    return int(offset) if last_segment_token == segment_token else 0


def save_offset(
    connection: Connection, model_id: int, sealer_token: str, segment_token: str, offset: int
) -> None:
    """Store `offset` in the transaction that loads the bytes before it, so they load only once."""
    statistics.register_batch(connection, model_id, sealer_token, f"{segment_token}:{offset}")
