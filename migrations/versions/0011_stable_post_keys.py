"""Recompute the stored keys of corrections and pending posts with the rules of Unicode 17.

Earlier releases used the interpreter's Unicode version, in which some characters fold differently.
"""

import sqlalchemy as sa
from alembic import op

from bayesgate.db.sample_rows import decode_input
from bayesgate.domain.fingerprints import compute_deduplication_key, order_features
from bayesgate.domain.inputs import to_match_key

revision = "0011"
down_revision = "0010"

_SAMPLES = sa.table(
    "samples",
    sa.column("correction", sa.BigInteger),
    *map(sa.column, ("model_id", "text", "tokens", "features")),
)
_SCHEMAS = sa.table("shapes", sa.column("model_id"), sa.column("shape", sa.JSON))
_OVERRIDES = sa.table("pins", sa.column("model_id"), sa.column("post", sa.BigInteger))
_ITEMS = sa.table(
    "review_cards",
    sa.column("model_id"),
    sa.column("subject", sa.BigInteger),
    sa.column("input", sa.JSON),
)


def upgrade() -> None:
    connection = op.get_bind()
    new_keys = {}  # By (model id, stored key).
    query = sa.select(_SAMPLES).where(_SAMPLES.c.correction.is_not(None))
    for row in connection.execute(query):
        item = decode_input(row.text, row.tokens, row.features, 0)
        new_keys[row.model_id, row.correction ^ row.model_id] = compute_deduplication_key(item)
    columns_by_model = {
        row.model_id: row.shape["columns"] for row in connection.execute(sa.select(_SCHEMAS))
    }
    for row in connection.execute(sa.select(_ITEMS).where(_ITEMS.c.input.is_not(None))):
        # No model has sparse features yet, so named features are keyed in column order.
        columns = columns_by_model.get(row.model_id) or row.input.get("features", ())
        item = order_features(row.input, [to_match_key(name or "") for name in columns])
        new_keys.setdefault((row.model_id, row.subject), compute_deduplication_key(item))
    for (model_id, old_key), new_key in new_keys.items():
        if new_key != old_key:
            _replace_key(connection, model_id, old_key, new_key)


def _replace_key(connection: sa.Connection, model_id: int, old_key: int, new_key: int) -> None:
    """Replace `old_key` in all tables. If `new_key` already has a label override, keep that one."""
    connection.execute(
        sa.update(_SAMPLES)
        .where(_SAMPLES.c.model_id == model_id, _SAMPLES.c.correction == old_key ^ model_id)
        .values(correction=new_key ^ model_id)
    )
    connection.execute(
        sa.update(_ITEMS)
        .where(_ITEMS.c.model_id == model_id, _ITEMS.c.subject == old_key)
        .values(subject=new_key)
    )
    has_model = _OVERRIDES.c.model_id == model_id
    is_old = has_model & (_OVERRIDES.c.post == old_key)
    if connection.scalar(sa.select(sa.exists().where(has_model, _OVERRIDES.c.post == new_key))):
        connection.execute(sa.delete(_OVERRIDES).where(is_old))
    else:
        connection.execute(sa.update(_OVERRIDES).where(is_old).values(post=new_key))
