"""The tables of the review queue, decision feed, rules and statistics.

A writer of a model's rows in these tables must hold the model's lock.
"""

from sqlalchemy import BigInteger, Boolean, Column, Double, ForeignKey, Index, Integer, Table, Text

from bayesgate.db.tables.common import (
    ID_TYPE,
    JSON_TYPE,
    build_model_id_column,
    build_partial_index,
    metadata,
)

# One row per distinct text to review. Closing an item clears its `input`; the row is retained
# temporarily so that the decision can be reversed or undone.
review_items = Table(
    "review_cards",
    metadata,
    Column("position", ID_TYPE, primary_key=True),
    build_model_id_column(),
    Column("subject", BigInteger, nullable=False),  # The deduplication key.
    Column("action", Text, nullable=False),  # The model's action. Any but `review` is an audit.
    Column("reason", Text),
    Column("predicted", Text, nullable=False),
    Column("probability", Double, nullable=False),
    Column("version", Integer, nullable=False),
    Column("created_at", Double, nullable=False),
    Column("holder", Text),  # The session that has claimed the item.
    Column("claimed_by", Text),
    Column("claimed_until", Double),
    Column("closed_at", Double),
    Column("label", Text),  # NULL if the item is pending or was dismissed.
    Column("actor", Text),
    Column("sample_id", Text),
    Column("counted", JSON_TYPE),  # The increments that the decision made to `hourly_counts`.
    Column("input", JSON_TYPE),
    Column("score", Double),  # The served score. NULL without a policy.
    Column("selection_probability", Double),  # The probability of an audit, or 1 if held.
    Column("size", Integer),  # The length of `input` in bytes.
    Column("bulk_id", Text),  # The bulk decision that closed the item. It retains `input` for undo.
    Index(None, "model_id", "closed_at", "position", "action", "size"),
    Index(None, "closed_at", "created_at"),
    Index(None, "subject"),
    build_partial_index("sample_id"),
    build_partial_index("bulk_id"),
    sqlite_autoincrement=True,
)

# The posts of each review item. A post id belongs to one item only, the one with its latest text.
review_posts = Table(
    "review_copies",
    metadata,
    Column("position", ID_TYPE, primary_key=True),
    build_model_id_column(),
    Column(
        "card", ID_TYPE, ForeignKey(review_items.c.position, ondelete="CASCADE"), nullable=False
    ),
    Column("id", Text),
    Column("author", Text),
    Column("created_at", Double, nullable=False),
    # NULL if the id has had one text. Otherwise, whether the text changed while it was pending.
    Column("is_edited", Boolean),
    Index(None, "card", "position"),
    Index(None, "model_id", "id", unique=True),
    sqlite_autoincrement=True,
)

# Blocks and erasures, which also apply to earlier posts that are still in a replica's journal.
tombstones = Table(
    "review_tombstones",
    metadata,
    build_model_id_column(),
    Column("at", Double, nullable=False),
    Column("cause", Text, nullable=False),
    Column("id_digest", BigInteger),
    Column("author_digest", BigInteger),
    Column("query_digest", BigInteger),
    Column("query_length", Integer),
    Column("since", Double),
    Index(None, "model_id", "at"),
)

decisions = Table(
    "decisions",
    metadata,
    Column("position", ID_TYPE, primary_key=True),
    build_model_id_column(),
    Column("id", Text, nullable=False),
    Column("label", Text),
    Column("action", Text),
    Column("actor", Text),
    Column("cause", Text, nullable=False),
    Column("at", Double, nullable=False),
    Index(None, "model_id", "position"),
    sqlite_autoincrement=True,
)

webhooks = Table(
    "webhooks",
    metadata,
    build_model_id_column(primary_key=True),
    Column("url", Text, nullable=False),
    Column("secret", Text, nullable=False),
    Column("delivered", BigInteger, nullable=False),  # The last delivered feed position.
    Column("sender", Text),
    Column("due_at", Double, nullable=False),  # The end of the sender's lease or retry backoff.
    Column("failures", Integer, nullable=False),
    Column("error", Text),
)

rules = Table(
    "rules",
    metadata,
    build_model_id_column(primary_key=True),
    Column("rules", JSON_TYPE, nullable=False),
)

hourly_counts = Table(
    "counts",
    metadata,
    build_model_id_column(primary_key=True),
    Column("hour", Integer, primary_key=True),
    Column("name", Text, primary_key=True),
    Column("value", BigInteger, nullable=False),
)

campaign_signatures = Table(
    "signs",
    metadata,
    build_model_id_column(primary_key=True),
    Column("hour", Integer, primary_key=True),
    Column("digest", BigInteger, primary_key=True),
    Column("kind", Text, nullable=False),
    Column("posts", BigInteger, nullable=False),
    Column("allowed", BigInteger, nullable=False),
    Column("example", Text),
)

# The id of the last traffic batch that each process wrote for a model, for idempotent retries.
# A journal segment's load offset is stored in the same way.
flushes = Table(
    "flushes",
    metadata,
    build_model_id_column(primary_key=True),
    Column("process", Text, primary_key=True),
    Column("batch", Text, nullable=False),
    Column("at", Double, nullable=False),
)

# One row with a random id. It names the journal directory, so that no other database loads it.
database_identity = Table("database_identity", metadata, Column("id", Text, nullable=False))
