"""Add each model's traffic profile, and record whether a user has set its audit share."""

import sqlalchemy as sa
from alembic import op

revision = "0010"
down_revision = "0009"

_ID = sa.BigInteger().with_variant(sa.Integer, "sqlite")


def upgrade() -> None:
    op.create_table(
        "traffic_profiles",
        sa.Column("model_id", _ID, nullable=False),
        sa.Column("revision", sa.Text, nullable=False),
        sa.Column("version", sa.Integer, nullable=False),
        sa.Column("good_count", sa.BigInteger, nullable=False),
        sa.Column("data", sa.LargeBinary, nullable=False),
        sa.PrimaryKeyConstraint("model_id", name="pk_traffic_profiles"),
        sa.ForeignKeyConstraint(
            ["model_id"], ["models.id"], name="fk_traffic_profiles_model_id", ondelete="CASCADE"
        ),
    )
    op.add_column("models", sa.Column("traffic_revision", sa.Text))
    op.add_column("models", sa.Column("has_audit_share", sa.Boolean))
    # An existing queue keeps its share, since 0 may be a decision to store no allowed post.
    op.execute("UPDATE models SET has_audit_share = (audit_share > 0 OR review_queue)")
    # Blocking may have been on in any earlier hour, so its traffic counts only if it was audited.
    op.execute(
        "INSERT INTO counts (model_id, hour, name, value)"
        " SELECT model_id, hour, 'allow_while_blocking', value FROM counts WHERE name = 'allow'"
    )
