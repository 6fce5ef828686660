"""Add sample authors, upload metadata, the audit log and stale version marks."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"

Id = sa.BigInteger().with_variant(sa.Integer, "sqlite")


def upgrade() -> None:
    op.add_column("samples", sa.Column("author", sa.Text))
    has_author = sa.text("author IS NOT NULL")
    op.create_index(
        "ix_samples_author_model_id_position",
        "samples",
        ["author", "model_id", "position"],
        sqlite_where=has_author,
        postgresql_where=has_author,
    )
    op.add_column("batches", sa.Column("file_name", sa.Text))
    op.add_column("batches", sa.Column("actor", sa.Text))
    op.add_column("batches", sa.Column("after_version", sa.Integer))
    op.execute(
        "UPDATE batches SET after_version = (SELECT max(number) FROM versions"
        " WHERE versions.model_id = batches.model_id AND versions.created_at < batches.created_at)"
    )
    op.create_table(
        "acts",
        sa.Column("id", Id, nullable=False),
        sa.Column("model_id", Id, nullable=False),
        sa.Column("action", sa.Text, nullable=False),
        sa.Column("actor", sa.Text),
        sa.Column("count", sa.BigInteger, nullable=False),
        sa.Column("file_name", sa.Text),
        sa.Column("filters", sa.JSON, nullable=False),
        sa.Column("at", sa.Double, nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_acts"),
        _build_model_foreign_key("acts"),
    )
    op.create_index("ix_acts_model_id_at", "acts", ["model_id", "at"])
    op.create_table(
        "stale_versions",
        sa.Column("model_id", Id, nullable=False),
        sa.Column("number", sa.Integer, nullable=False),
        sa.Column("job", sa.Text),
        sa.PrimaryKeyConstraint("model_id", "number", name="pk_stale_versions"),
        _build_model_foreign_key("stale_versions"),
    )
    if op.get_bind().dialect.name == "postgresql":
        # ANALYZE copies values into pg_statistic, where they would remain after erasure.
        # Setting a column's type, even to the same one, drops its statistics without a rewrite.
        for column in ("text", "tokens", "features", "author"):
            op.execute(f"ALTER TABLE samples ALTER {column} SET STATISTICS 0")
        for column in ("text", "tokens", "features"):
            op.execute(f"ALTER TABLE samples ALTER {column} TYPE text")


def _build_model_foreign_key(table: str) -> sa.ForeignKeyConstraint:
    return sa.ForeignKeyConstraint(
        ["model_id"], ["models.id"], name=f"fk_{table}_model_id", ondelete="CASCADE"
    )
