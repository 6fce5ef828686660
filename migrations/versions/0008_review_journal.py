"""Add the database id, tombstones, and the review queue's revisions, sizes and bulk decisions."""

import secrets

import sqlalchemy as sa
from alembic import op

revision = "0008"
down_revision = "0007"

_ID = sa.BigInteger().with_variant(sa.Integer, "sqlite")

# The columns that store clients' post ids or authors, with their Postgres types.
_IDENTIFIER_COLUMNS = (
    ("samples", "key", 'text COLLATE "C"'),
    ("review_cards", "sample_id", "text"),
    ("review_copies", "id", "text"),
    ("decisions", "id", "text"),
    ("signs", "example", "text"),
)


def upgrade() -> None:
    identity = op.create_table("database_identity", sa.Column("id", sa.Text, nullable=False))
    op.bulk_insert(identity, [{"id": secrets.token_hex(8)}])
    op.add_column("acts", sa.Column("posts", sa.BigInteger))
    op.add_column("review_copies", sa.Column("is_edited", sa.Boolean))
    _extend_review_items()
    _create_tombstones()
    if op.get_bind().dialect.name == "postgresql":
        # ANALYZE copies values into pg_statistic, where they would remain after erasure.
        # Setting a column's type, even to the same one, drops its statistics without a rewrite.
        for table, column, column_type in _IDENTIFIER_COLUMNS:
            op.execute(f"ALTER TABLE {table} ALTER {column} SET STATISTICS 0")
            op.execute(f"ALTER TABLE {table} ALTER {column} TYPE {column_type}")


def _extend_review_items() -> None:
    op.add_column("review_cards", sa.Column("score", sa.Double))
    op.add_column("review_cards", sa.Column("selection_probability", sa.Double))
    op.add_column("review_cards", sa.Column("size", sa.Integer))
    op.add_column("review_cards", sa.Column("bulk_id", sa.Text))
    op.execute("UPDATE review_cards SET size = coalesce(length(CAST(input AS text)), 0)")
    # The share at which an audit was drawn is not stored, so the current one stands for it.
    op.execute(
        "UPDATE review_cards SET selection_probability = CASE WHEN action = 'review' THEN 1"
        " ELSE (SELECT nullif(audit_share, 0) FROM models WHERE models.id = model_id) END"
    )
    op.drop_index("ix_review_cards_model_id_closed_at_position")
    op.create_index(
        "ix_review_cards_model_id_closed_at_position_action_size",
        "review_cards",
        ["model_id", "closed_at", "position", "action", "size"],
    )
    op.drop_index("ix_review_cards_sample_id")
    for column in ("sample_id", "bulk_id"):
        has_value = sa.text(f"{column} IS NOT NULL")
        op.create_index(
            f"ix_review_cards_{column}",
            "review_cards",
            [column],
            sqlite_where=has_value,
            postgresql_where=has_value,
        )


def _create_tombstones() -> None:
    op.create_table(
        "review_tombstones",
        sa.Column("model_id", _ID, nullable=False),
        sa.Column("at", sa.Double, nullable=False),
        sa.Column("cause", sa.Text, nullable=False),
        sa.Column("id_digest", sa.BigInteger),
        sa.Column("author_digest", sa.BigInteger),
        sa.Column("query_digest", sa.BigInteger),
        sa.Column("query_length", sa.Integer),
        sa.Column("since", sa.Double),
        sa.ForeignKeyConstraint(
            ["model_id"], ["models.id"], name="fk_review_tombstones_model_id", ondelete="CASCADE"
        ),
    )
    op.create_index("ix_review_tombstones_model_id_at", "review_tombstones", ["model_id", "at"])
