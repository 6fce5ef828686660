"""The tables of samples, uploads and label overrides. docs/samples.md explains the design."""

from sqlalchemy import BigInteger, Boolean, Column, Double, Index, Integer, Table, Text

from bayesgate.db.tables.common import (
    ID_TYPE,
    JSON_TYPE,
    build_model_id_column,
    build_partial_index,
    metadata,
)

input_schemas = Table(
    "shapes",
    metadata,
    build_model_id_column(primary_key=True),
    Column("shape", JSON_TYPE, nullable=False),
)

# Deleted models whose samples have not all been purged yet.
deleted_models = Table(
    "deleted_models", metadata, Column("model_id", ID_TYPE, primary_key=True, autoincrement=False)
)

labels = Table(
    "labels",
    metadata,
    Column("id", ID_TYPE, primary_key=True),
    build_model_id_column(index=True),
    Column("name", Text, nullable=False),
    Column("current", BigInteger, nullable=False),
    Column("upcoming", BigInteger, nullable=False),  # The count including the staged upload.
    sqlite_autoincrement=True,  # Unpurged samples still reference a deleted model's label ids.
)

# A batch is a group of samples written together: an upload, or one correction or edit.
batches = Table(
    "batches",
    metadata,
    build_model_id_column(primary_key=True),
    Column("number", BigInteger, primary_key=True),
    Column("created_at", Double, nullable=False),
    Column("upload", Text),
    Column("idempotency_key", Text),
    Column("fingerprint", Text),
    Column("receipt", JSON_TYPE),  # NULL until the upload is published.
    Column("file_name", Text),
    Column("actor", Text),
    Column("after_version", Integer),  # The newest version that predates the batch.
    Index(None, "model_id", "created_at"),
    build_partial_index("upload"),
    build_partial_index("idempotency_key", "model_id"),
)

# The upload in progress, at most one per model. Its rows are invisible until it is published.
staged_uploads = Table(
    "stagings",
    metadata,
    build_model_id_column(primary_key=True),
    Column("batch", BigInteger, nullable=False),
    Column("upload", Text, nullable=False),
    Column("made_model", Boolean, nullable=False),
    Column("active_at", Double),  # The last heartbeat; NULL if the upload was abandoned.
)

# No foreign keys: Postgres checks them row by row, which would halve the speed of an upload.
# `key`, `digest` and `correction` encode the model id, so a lookup by one of them needs no
# `model_id` condition and can use only that column's index, even with stale planner statistics.
samples = Table(
    "samples",
    metadata,
    Column("model_id", ID_TYPE, primary_key=True),
    Column("position", BigInteger, primary_key=True),  # (batch number << 32) + row index.
    Column(
        "key", Text().with_variant(Text(collation="C"), "postgresql"), nullable=False, index=True
    ),
    Column("label_id", ID_TYPE, nullable=False),
    Column("digest", BigInteger),
    Column("text", Text),
    Column("tokens", Text),
    Column("features", Text),
    Column("author", Text),
    Column("weight", Double),  # NULL means 1.
    Column("selection_probability", Double),  # NULL unless the sample is an audited post.
    Column("replaced_by", BigInteger),  # The replacing row's position. Retained for undo.
    Column("correction", BigInteger),  # A correction's deduplication key; otherwise NULL.
    Column("pinned", Boolean),
    Column("actor", Text),
    Index(None, "label_id", "position"),
    build_partial_index("digest"),
    build_partial_index("replaced_by"),
    build_partial_index("correction"),
    build_partial_index("actor", "model_id", "position"),
    build_partial_index("author", "model_id", "position"),
)

audit_log = Table(
    "acts",
    metadata,
    Column("id", ID_TYPE, primary_key=True),
    build_model_id_column(),
    Column("action", Text, nullable=False),
    Column("actor", Text),
    Column("count", BigInteger, nullable=False),
    Column("posts", BigInteger),
    Column("file_name", Text),
    Column("filters", JSON_TYPE, nullable=False),
    Column("at", Double, nullable=False),
    Index(None, "model_id", "at"),
)

stale_versions = Table(
    "stale_versions",
    metadata,
    build_model_id_column(primary_key=True),
    Column("number", Integer, primary_key=True),
    Column("job", Text),  # Set if the job was still running, in which case `number` is provisional.
)

label_overrides = Table(
    "pins",
    metadata,
    build_model_id_column(primary_key=True),
    Column("post", BigInteger, primary_key=True),  # The deduplication key.
    Column("label", Text),  # NULL is a tombstone, which tells other processes to drop the override.
    Column("change", BigInteger, nullable=False, index=True),
)
