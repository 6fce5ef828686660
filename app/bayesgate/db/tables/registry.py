"""The tables of models, versions, jobs, API keys and console sessions."""

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Double,
    ForeignKey,
    ForeignKeyConstraint,
    Index,
    Integer,
    LargeBinary,
    Table,
    Text,
)

from bayesgate.db.tables.common import ID_TYPE, JSON_TYPE, build_model_id_column, metadata

changes = Table(
    "changes",
    metadata,
    Column("id", Integer, primary_key=True, autoincrement=False),
    Column("counter", BigInteger, nullable=False),
)

models = Table(
    "models",
    metadata,
    Column("id", ID_TYPE, primary_key=True),
    Column("name", Text, nullable=False, unique=True),
    Column("created_at", Double, nullable=False),
    Column("policy", JSON_TYPE),
    Column("auto_train", Boolean, nullable=False, default=True),
    Column("review_queue", Boolean, nullable=False, default=False),
    Column("live_version", Integer),
    Column("last_version", Integer, nullable=False, default=0),
    Column("rolled_back", Boolean, nullable=False, default=False),
    Column("changed", BigInteger, nullable=False, default=0),
    Column("audit_share", Double, nullable=False, server_default="0"),
    Column("shadow_version", Integer),
    Column("rules_revision", Text),
    Column("has_audit_share", Boolean),  # Whether a user set `audit_share`; else it is the default.
    Column("traffic_revision", Text),
    Column("multi_label", Boolean),  # Null is false.
    sqlite_autoincrement=True,
)

traffic_profiles = Table(
    "traffic_profiles",
    metadata,
    build_model_id_column(primary_key=True),
    Column("revision", Text, nullable=False),
    Column("version", Integer, nullable=False),
    Column("good_count", BigInteger, nullable=False),
    Column("data", LargeBinary, nullable=False),
)

versions = Table(
    "versions",
    metadata,
    build_model_id_column(primary_key=True),
    Column("number", Integer, primary_key=True),
    Column("origin", Text, nullable=False),
    Column("created_at", Double, nullable=False),
    Column("created_by", Text, nullable=False),
    Column("held_because", Text),
    Column("size_bytes", BigInteger, nullable=False),
    # The position in the promotion stack, which promotion pushes to and rollback pops from.
    Column("stack_position", BigInteger),
    Column("options", JSON_TYPE, nullable=False),
    Column("summary", JSON_TYPE, nullable=False),
    Column("chosen_at", Double),  # The time of a manual promotion.
    Column("forced", Boolean),  # Whether that promotion skipped the promotion checks.
)

# Separate from `versions`, because SQLite rewrites the whole row to update one column.
version_files = Table(
    "version_files",
    metadata,
    Column("model_id", ID_TYPE, primary_key=True),
    Column("number", Integer, primary_key=True),
    Column("data", LargeBinary, nullable=False),
    ForeignKeyConstraint(
        ["model_id", "number"], ["versions.model_id", "versions.number"], ondelete="CASCADE"
    ),
)

base_models = Table(
    "bases",
    metadata,
    Column("digest", Text, primary_key=True),
    Column("data", LargeBinary, nullable=False),
)

version_base_models = Table(
    "version_bases",
    metadata,
    Column("model_id", ID_TYPE, primary_key=True),
    Column("number", Integer, primary_key=True),
    Column("digest", Text, ForeignKey("bases.digest"), primary_key=True, index=True),
    ForeignKeyConstraint(
        ["model_id", "number"], ["versions.model_id", "versions.number"], ondelete="CASCADE"
    ),
)

promotion_events = Table(
    "history",
    metadata,
    Column("id", ID_TYPE, primary_key=True),
    build_model_id_column(),
    Column("action", Text, nullable=False),
    Column("version", Integer, nullable=False),
    Column("previous", Integer),
    Column("actor", Text, nullable=False),
    Column("reason", Text, nullable=False),
    Column("at", Double, nullable=False),
    Index(None, "model_id", "id"),
)

setting_changes = Table(
    "setting_changes",
    metadata,
    Column("id", ID_TYPE, primary_key=True),
    build_model_id_column(),
    Column("setting", Text, nullable=False),
    Column("actor", Text),
    Column("at", Double, nullable=False),
    Column("old_value", JSON_TYPE),
    Column("new_value", JSON_TYPE),
    Index(None, "model_id", "id"),
    sqlite_autoincrement=True,
)

jobs = Table(
    "jobs",
    metadata,
    Column("position", ID_TYPE, primary_key=True),
    Column("id", Text, nullable=False, unique=True),
    build_model_id_column(),
    Column("automatic", Boolean, nullable=False),
    Column("promote", Text, nullable=False),
    Column("created_by", Text, nullable=False),
    Column("state", Text, nullable=False, default="queued", index=True),
    # When the job becomes claimable: the end of its delay if queued, or of its lease if running.
    Column("due_at", Double, nullable=False),
    Column("worker", Text),
    Column("attempt", Integer, nullable=False, default=0),
    Column("crashes", Integer, nullable=False, default=0),
    Column("progress", Double, nullable=False, default=0),
    Column("version", Integer),
    Column("error", JSON_TYPE),
    Column("created_at", Double, nullable=False),
    Column("started_at", Double),
    Column("finished_at", Double),
    Column("options", JSON_TYPE, nullable=False),
    Index(None, "model_id", "state"),
)

api_keys = Table(
    "keys",
    metadata,
    Column("position", ID_TYPE, primary_key=True),
    Column("id", Text, nullable=False, unique=True),
    Column("digest", LargeBinary, nullable=False, unique=True),
    Column("name", Text, nullable=False),
    Column("role", Text, nullable=False),
    Column("models", JSON_TYPE),
    Column("created_at", Double, nullable=False),
    Column("expires_at", Double),
    Column("last_used_at", Double),
)

sessions = Table(
    "sessions",
    metadata,
    Column("digest", LargeBinary, primary_key=True),
    Column("expires_at", Double, nullable=False, index=True),
)
