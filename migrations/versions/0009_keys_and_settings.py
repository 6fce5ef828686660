"""Add the expiry and last use of API keys, and the history of rule and policy changes."""

import sqlalchemy as sa
from alembic import op

revision = "0009"
down_revision = "0008"

_ID = sa.BigInteger().with_variant(sa.Integer, "sqlite")


def upgrade() -> None:
    op.add_column("keys", sa.Column("expires_at", sa.Double))
    op.add_column("keys", sa.Column("last_used_at", sa.Double))
    op.create_table(
        "setting_changes",
        sa.Column("id", _ID, nullable=False),
        sa.Column("model_id", _ID, nullable=False),
        sa.Column("setting", sa.Text, nullable=False),
        sa.Column("actor", sa.Text),
        sa.Column("at", sa.Double, nullable=False),
        sa.Column("old_value", sa.JSON),
        sa.Column("new_value", sa.JSON),
        sa.PrimaryKeyConstraint("id", name="pk_setting_changes"),
        sa.ForeignKeyConstraint(
            ["model_id"], ["models.id"], name="fk_setting_changes_model_id", ondelete="CASCADE"
        ),
        sqlite_autoincrement=True,
    )
    op.create_index("ix_setting_changes_model_id_id", "setting_changes", ["model_id", "id"])
