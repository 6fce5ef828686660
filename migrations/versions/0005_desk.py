"""Create the tables of review items, the decision feed, webhooks, rules and statistics."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"

Id = sa.BigInteger().with_variant(sa.Integer, "sqlite")


def upgrade() -> None:
    op.add_column("models", sa.Column("audit_share", sa.Double, nullable=False, server_default="0"))
    op.add_column("models", sa.Column("shadow_version", sa.Integer))
    op.add_column("models", sa.Column("rules_revision", sa.Text))
    _create_queue()
    _migrate_pending_posts()
    _create_feed()
    _create_statistics()
    _create_model_table("rules", ["model_id"], sa.Column("rules", sa.JSON, nullable=False))


def _create_model_table(table: str, key: list[str], *columns: sa.schema.SchemaItem) -> None:
    foreign_key = sa.ForeignKey("models.id", ondelete="CASCADE", name=f"fk_{table}_model_id")
    is_autoincrement = key == ["position"]
    op.create_table(
        table,
        *([sa.Column("position", Id, primary_key=True)] if is_autoincrement else []),
        sa.Column("model_id", Id, foreign_key, nullable=False),
        *columns,
        sa.PrimaryKeyConstraint(*key, name=f"pk_{table}"),
        sqlite_autoincrement=is_autoincrement,
    )


def _create_index(table: str, *columns: str, unique: bool = False) -> None:
    op.create_index(f"ix_{table}_{'_'.join(columns)}", table, list(columns), unique=unique)


def _create_queue() -> None:
    _create_model_table(
        "review_cards",
        ["position"],
        sa.Column("subject", sa.BigInteger, nullable=False),
        sa.Column("action", sa.Text, nullable=False),
        sa.Column("reason", sa.Text),
        sa.Column("predicted", sa.Text, nullable=False),
        sa.Column("probability", sa.Double, nullable=False),
        sa.Column("version", sa.Integer, nullable=False),
        sa.Column("created_at", sa.Double, nullable=False),
        sa.Column("holder", sa.Text),
        sa.Column("claimed_by", sa.Text),
        sa.Column("claimed_until", sa.Double),
        sa.Column("closed_at", sa.Double),
        sa.Column("label", sa.Text),
        sa.Column("actor", sa.Text),
        sa.Column("sample_id", sa.Text),
        sa.Column("counted", sa.JSON),
        sa.Column("input", sa.JSON),
    )
    _create_index("review_cards", "model_id", "closed_at", "position")
    _create_index("review_cards", "closed_at", "created_at")
    _create_index("review_cards", "subject")
    _create_index("review_cards", "sample_id")
    card = sa.ForeignKey("review_cards.position", ondelete="CASCADE", name="fk_review_copies_card")
    _create_model_table(
        "review_copies",
        ["position"],
        sa.Column("card", Id, card, nullable=False),
        sa.Column("id", sa.Text),
        sa.Column("author", sa.Text),
        sa.Column("created_at", sa.Double, nullable=False),
    )
    _create_index("review_copies", "card", "position")
    _create_index("review_copies", "model_id", "id", unique=True)
    if op.get_bind().dialect.name == "postgresql":
        # Otherwise an erased author could remain in the planner statistics.
        op.execute("ALTER TABLE review_copies ALTER COLUMN author SET STATISTICS 0")


def _migrate_pending_posts() -> None:
    """Convert pending posts to review items. If several share an id, the latest keeps it."""
    copied_columns = "model_id, subject, predicted, probability, version, created_at, input"
    op.execute(
        f"INSERT INTO review_cards (action, {copied_columns}) "
        f"SELECT 'review', {copied_columns} FROM review_posts ORDER BY position"
    )
    op.execute(
        "INSERT INTO review_copies (model_id, card, created_at, id) "
        "SELECT old.model_id, card.position, old.created_at, CASE WHEN NOT EXISTS ("
        "  SELECT 1 FROM review_posts later WHERE later.id = old.id"
        "  AND later.model_id = old.model_id AND later.position > old.position"
        ") THEN old.id END "
        "FROM review_posts old JOIN review_cards card "
        "ON card.subject = old.subject AND card.model_id = old.model_id"
    )
    op.drop_table("review_posts")


def _create_feed() -> None:
    _create_model_table(
        "decisions",
        ["position"],
        sa.Column("id", sa.Text, nullable=False),
        sa.Column("label", sa.Text),
        sa.Column("action", sa.Text),
        sa.Column("actor", sa.Text),
        sa.Column("cause", sa.Text, nullable=False),
        sa.Column("at", sa.Double, nullable=False),
    )
    _create_index("decisions", "model_id", "position")
    _create_model_table(
        "webhooks",
        ["model_id"],
        sa.Column("url", sa.Text, nullable=False),
        sa.Column("secret", sa.Text, nullable=False),
        sa.Column("delivered", sa.BigInteger, nullable=False),
        sa.Column("sender", sa.Text),
        sa.Column("due_at", sa.Double, nullable=False),
        sa.Column("failures", sa.Integer, nullable=False),
        sa.Column("error", sa.Text),
    )


def _create_statistics() -> None:
    _create_model_table(
        "counts",
        ["model_id", "hour", "name"],
        sa.Column("hour", sa.Integer),
        sa.Column("name", sa.Text),
        sa.Column("value", sa.BigInteger, nullable=False),
    )
    _create_model_table(
        "signs",
        ["model_id", "hour", "digest"],
        sa.Column("hour", sa.Integer),
        sa.Column("digest", sa.BigInteger),
        sa.Column("kind", sa.Text, nullable=False),
        sa.Column("posts", sa.BigInteger, nullable=False),
        sa.Column("allowed", sa.BigInteger, nullable=False),
        sa.Column("example", sa.Text),
    )
    _create_model_table(
        "flushes",
        ["model_id", "process"],
        sa.Column("process", sa.Text),
        sa.Column("batch", sa.Text, nullable=False),
        sa.Column("at", sa.Double, nullable=False),
    )
