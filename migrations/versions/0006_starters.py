"""Add base model files, manual promotion times, and each policy's known labels."""

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"

_ID = sa.BigInteger().with_variant(sa.Integer, "sqlite")


def upgrade() -> None:
    op.create_table(
        "bases",
        sa.Column("digest", sa.Text, nullable=False),
        sa.Column("data", sa.LargeBinary, nullable=False),
        sa.PrimaryKeyConstraint("digest", name="pk_bases"),
    )
    op.create_table(
        "version_bases",
        sa.Column("model_id", _ID, nullable=False),
        sa.Column("number", sa.Integer, nullable=False),
        sa.Column("digest", sa.Text, nullable=False),
        sa.PrimaryKeyConstraint("model_id", "number", "digest", name="pk_version_bases"),
        sa.ForeignKeyConstraint(
            ["model_id", "number"],
            ["versions.model_id", "versions.number"],
            name="fk_version_bases_model_id_number",
            ondelete="CASCADE",
        ),
        sa.ForeignKeyConstraint(["digest"], ["bases.digest"], name="fk_version_bases_digest"),
    )
    op.create_index("ix_version_bases_digest", "version_bases", ["digest"])
    op.add_column("versions", sa.Column("chosen_at", sa.Double))
    op.add_column("versions", sa.Column("forced", sa.Boolean))
    op.execute(
        "UPDATE versions SET chosen_at = created_at"
        " WHERE stack_position IS NOT NULL AND origin <> 'automatic'"
    )
    _record_known_labels()


def _record_known_labels() -> None:
    models = sa.table(
        "models", sa.column("id"), sa.column("live_version"), sa.column("policy", sa.JSON)
    )
    versions = sa.table(
        "versions", sa.column("model_id"), sa.column("number"), sa.column("summary", sa.JSON)
    )
    is_live = (versions.c.model_id == models.c.id) & (versions.c.number == models.c.live_version)
    query = sa.select(models.c.id, models.c.policy, versions.c.summary).where(is_live)
    for model_id, policy, summary in op.get_bind().execute(query).all():
        if policy:
            known = policy | {"known": list(summary["labels"])}
            op.execute(models.update().where(models.c.id == model_id).values(policy=known))
