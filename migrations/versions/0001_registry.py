"""Create the tables of models, versions, promotion history, jobs and API keys."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

Id = sa.BigInteger().with_variant(sa.Integer, "sqlite")


def upgrade() -> None:
    _create_changes()
    _create_models()
    _create_versions()
    _create_history()
    _create_jobs()
    _create_keys()


def _build_model_id_column(table: str) -> sa.Column[int]:
    foreign_key = sa.ForeignKey("models.id", ondelete="CASCADE", name=f"fk_{table}_model_id")
    return sa.Column("model_id", Id, foreign_key, nullable=False)


def _create_changes() -> None:
    changes = op.create_table(
        "changes",
        sa.Column("id", sa.Integer, autoincrement=False),
        sa.Column("counter", sa.BigInteger, nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_changes"),
    )
    op.bulk_insert(changes, [{"id": 1, "counter": 0}])


def _create_models() -> None:
    op.create_table(
        "models",
        sa.Column("id", Id, primary_key=True),
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("created_at", sa.Double, nullable=False),
        sa.Column("policy", sa.JSON),
        sa.Column("auto_train", sa.Boolean, nullable=False),
        sa.Column("review_queue", sa.Boolean, nullable=False),
        sa.Column("live_version", sa.Integer),
        sa.Column("last_version", sa.Integer, nullable=False),
        sa.Column("rolled_back", sa.Boolean, nullable=False),
        sa.Column("changed", sa.BigInteger, nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_models"),
        sa.UniqueConstraint("name", name="uq_models_name"),
        sqlite_autoincrement=True,
    )


def _create_versions() -> None:
    op.create_table(
        "versions",
        _build_model_id_column("versions"),
        sa.Column("number", sa.Integer),
        sa.Column("origin", sa.Text, nullable=False),
        sa.Column("created_at", sa.Double, nullable=False),
        sa.Column("created_by", sa.Text, nullable=False),
        sa.Column("held_because", sa.Text),
        sa.Column("size_bytes", sa.BigInteger, nullable=False),
        sa.Column("stack_position", sa.BigInteger),
        sa.Column("options", sa.JSON, nullable=False),
        sa.Column("summary", sa.JSON, nullable=False),
        sa.PrimaryKeyConstraint("model_id", "number", name="pk_versions"),
    )
    op.create_table(
        "version_files",
        sa.Column("model_id", Id),
        sa.Column("number", sa.Integer),
        sa.Column("data", sa.LargeBinary, nullable=False),
        sa.PrimaryKeyConstraint("model_id", "number", name="pk_version_files"),
        sa.ForeignKeyConstraint(
            ["model_id", "number"],
            ["versions.model_id", "versions.number"],
            ondelete="CASCADE",
            name="fk_version_files_model_id_number",
        ),
    )
    if op.get_bind().dialect.name == "postgresql":
        # Weights barely compress, and compression takes longer than the write itself.
        op.execute("ALTER TABLE version_files ALTER COLUMN data SET STORAGE EXTERNAL")


def _create_history() -> None:
    op.create_table(
        "history",
        sa.Column("id", Id),
        _build_model_id_column("history"),
        sa.Column("action", sa.Text, nullable=False),
        sa.Column("version", sa.Integer, nullable=False),
        sa.Column("previous", sa.Integer),
        sa.Column("actor", sa.Text, nullable=False),
        sa.Column("reason", sa.Text, nullable=False),
        sa.Column("at", sa.Double, nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_history"),
    )
    op.create_index("ix_history_model_id_id", "history", ["model_id", "id"])


def _create_jobs() -> None:
    op.create_table(
        "jobs",
        sa.Column("position", Id),
        sa.Column("id", sa.Text, nullable=False),
        _build_model_id_column("jobs"),
        sa.Column("automatic", sa.Boolean, nullable=False),
        sa.Column("promote", sa.Text, nullable=False),
        sa.Column("created_by", sa.Text, nullable=False),
        sa.Column("state", sa.Text, nullable=False),
        sa.Column("due_at", sa.Double, nullable=False),
        sa.Column("worker", sa.Text),
        sa.Column("attempt", sa.Integer, nullable=False),
        sa.Column("crashes", sa.Integer, nullable=False),
        sa.Column("progress", sa.Double, nullable=False),
        sa.Column("version", sa.Integer),
        sa.Column("error", sa.JSON),
        sa.Column("created_at", sa.Double, nullable=False),
        sa.Column("started_at", sa.Double),
        sa.Column("finished_at", sa.Double),
        sa.Column("options", sa.JSON, nullable=False),
        sa.PrimaryKeyConstraint("position", name="pk_jobs"),
        sa.UniqueConstraint("id", name="uq_jobs_id"),
    )
    op.create_index("ix_jobs_state", "jobs", ["state"])
    op.create_index("ix_jobs_model_id_state", "jobs", ["model_id", "state"])


def _create_keys() -> None:
    op.create_table(
        "keys",
        sa.Column("position", Id),
        sa.Column("id", sa.Text, nullable=False),
        sa.Column("digest", sa.LargeBinary, nullable=False),
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("role", sa.Text, nullable=False),
        sa.Column("models", sa.JSON),
        sa.Column("created_at", sa.Double, nullable=False),
        sa.PrimaryKeyConstraint("position", name="pk_keys"),
        sa.UniqueConstraint("id", name="uq_keys_id"),
        sa.UniqueConstraint("digest", name="uq_keys_digest"),
    )
