"""The global change counter, which each process polls to detect that its snapshot is stale.

Its row stays locked until the commit, so values become visible in order, unlike serial ids.
"""

from sqlalchemy import Connection, select, update

from bayesgate.db.tables.registry import changes, models

_SELECT_COUNTER = select(changes.c.counter)
_INCREMENT_COUNTER = (
    update(changes).values(counter=changes.c.counter + 1).returning(changes.c.counter)
)


def get_change_counter(connection: Connection) -> int:
    """Return the number of the latest change."""
    change_number: int = connection.execute(_SELECT_COUNTER).scalar_one()
    return change_number


def increment_change_counter(connection: Connection, model_id: int | None = None) -> int:
    """Increment the counter and return its value, which is also stored on the model `model_id`.

    Call it late in the transaction: its row lock blocks other writers until the commit.
    """
    change_number: int = connection.execute(_INCREMENT_COUNTER).scalar_one()
    if model_id is not None:
        connection.execute(
            update(models).where(models.c.id == model_id).values(changed=change_number)
        )
    return change_number
