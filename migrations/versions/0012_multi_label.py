"""Record whether a model's samples have any number of labels."""

import sqlalchemy as sa
from alembic import op

revision = "0012"
down_revision = "0011"


def upgrade() -> None:
    op.add_column("models", sa.Column("multi_label", sa.Boolean))
