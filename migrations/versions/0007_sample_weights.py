"""Add each sample's weight, and the probability with which it was selected for review."""

import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = "0006"


def upgrade() -> None:
    op.add_column("samples", sa.Column("weight", sa.Double))
    op.add_column("samples", sa.Column("selection_probability", sa.Double))
