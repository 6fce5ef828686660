"""Create the tables of samples, labels, uploads, label overrides and the review queue."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"

Id = sa.BigInteger().with_variant(sa.Integer, "sqlite")
BinaryCollatedText = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")


def upgrade() -> None:
    _create_shapes()
    _create_deleted_models()
    _create_labels()
    _create_batches()
    _create_stagings()
    _create_samples()
    _create_pins()
    _create_review_posts()


def _build_model_id_column(table: str) -> sa.Column[int]:
    foreign_key = sa.ForeignKey("models.id", ondelete="CASCADE", name=f"fk_{table}_model_id")
    return sa.Column("model_id", Id, foreign_key, nullable=False)


def _create_index(table: str, *columns: str, sparse: bool = False, unique: bool = False) -> None:
    where = sa.text(f"{columns[0]} IS NOT NULL") if sparse else None
    name = f"ix_{table}_{'_'.join(columns)}"
    op.create_index(name, table, columns, unique=unique, sqlite_where=where, postgresql_where=where)


def _create_shapes() -> None:
    op.create_table(
        "shapes",
        _build_model_id_column("shapes"),
        sa.Column("shape", sa.JSON, nullable=False),
        sa.PrimaryKeyConstraint("model_id", name="pk_shapes"),
    )


def _create_deleted_models() -> None:
    op.create_table(
        "deleted_models",
        sa.Column("model_id", Id, autoincrement=False),
        sa.PrimaryKeyConstraint("model_id", name="pk_deleted_models"),
    )


def _create_labels() -> None:
    op.create_table(
        "labels",
        sa.Column("id", Id, primary_key=True),
        _build_model_id_column("labels"),
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("current", sa.BigInteger, nullable=False),
        sa.Column("upcoming", sa.BigInteger, nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_labels"),
        sqlite_autoincrement=True,
    )
    _create_index("labels", "model_id")


def _create_batches() -> None:
    op.create_table(
        "batches",
        _build_model_id_column("batches"),
        sa.Column("number", sa.BigInteger),
        sa.Column("created_at", sa.Double, nullable=False),
        sa.Column("upload", sa.Text),
        sa.Column("idempotency_key", sa.Text),
        sa.Column("fingerprint", sa.Text),
        sa.Column("receipt", sa.JSON),
        sa.PrimaryKeyConstraint("model_id", "number", name="pk_batches"),
    )
    _create_index("batches", "model_id", "created_at")
    _create_index("batches", "upload", sparse=True)
    _create_index("batches", "idempotency_key", "model_id", sparse=True)


def _create_stagings() -> None:
    op.create_table(
        "stagings",
        _build_model_id_column("stagings"),
        sa.Column("batch", sa.BigInteger, nullable=False),
        sa.Column("upload", sa.Text, nullable=False),
        sa.Column("made_model", sa.Boolean, nullable=False),
        sa.Column("active_at", sa.Double),
        sa.PrimaryKeyConstraint("model_id", name="pk_stagings"),
    )


def _create_samples() -> None:
    op.create_table(
        "samples",
        sa.Column("model_id", Id),
        sa.Column("position", sa.BigInteger),
        sa.Column("key", BinaryCollatedText, nullable=False),
        sa.Column("label_id", Id, nullable=False),
        sa.Column("digest", sa.BigInteger),
        sa.Column("text", sa.Text),
        sa.Column("tokens", sa.Text),
        sa.Column("features", sa.Text),
        sa.Column("replaced_by", sa.BigInteger),
        sa.Column("correction", sa.BigInteger),
        sa.Column("pinned", sa.Boolean),
        sa.Column("actor", sa.Text),
        sa.PrimaryKeyConstraint("model_id", "position", name="pk_samples"),
    )
    _create_index("samples", "key")
    _create_index("samples", "label_id", "position")
    _create_index("samples", "digest", sparse=True)
    _create_index("samples", "replaced_by", sparse=True)
    _create_index("samples", "correction", sparse=True)
    _create_index("samples", "actor", "model_id", "position", sparse=True)


def _create_pins() -> None:
    op.create_table(
        "pins",
        _build_model_id_column("pins"),
        sa.Column("post", sa.BigInteger),
        sa.Column("label", sa.Text),
        sa.Column("change", sa.BigInteger, nullable=False),
        sa.PrimaryKeyConstraint("model_id", "post", name="pk_pins"),
    )
    _create_index("pins", "change")


def _create_review_posts() -> None:
    op.create_table(
        "review_posts",
        sa.Column("position", Id, primary_key=True),
        _build_model_id_column("review_posts"),
        sa.Column("subject", sa.BigInteger, nullable=False),
        sa.Column("id", sa.Text),
        sa.Column("predicted", sa.Text, nullable=False),
        sa.Column("probability", sa.Double, nullable=False),
        sa.Column("version", sa.Integer, nullable=False),
        sa.Column("created_at", sa.Double, nullable=False),
        sa.Column("input", sa.JSON, nullable=False),
        sa.PrimaryKeyConstraint("position", name="pk_review_posts"),
        sqlite_autoincrement=True,
    )
    _create_index("review_posts", "created_at")
    _create_index("review_posts", "model_id", "position")
    _create_index("review_posts", "subject", "model_id", unique=True)
    _create_index("review_posts", "id", "model_id", sparse=True)
