"""The metadata, column types and foreign key column shared by all tables."""

from typing import Any

from sqlalchemy import JSON, BigInteger, Column, ForeignKey, Index, Integer, MetaData, text

metadata = MetaData(
    naming_convention={
        "pk": "pk_%(table_name)s",
        "fk": "fk_%(table_name)s_%(column_0_N_name)s",
        "uq": "uq_%(table_name)s_%(column_0_N_name)s",
        "ix": "ix_%(table_name)s_%(column_0_N_name)s",
    }
)

ID_TYPE = BigInteger().with_variant(Integer, "sqlite")  # SQLite auto-increments only INTEGER.
JSON_TYPE = JSON(none_as_null=True)


def build_model_id_column(**options: Any) -> Column[int]:
    """Return a `model_id` foreign key column, so that deleting a model deletes the row."""
    foreign_key = ForeignKey("models.id", ondelete="CASCADE")
    return Column("model_id", ID_TYPE, foreign_key, nullable=False, **options)


def build_partial_index(*columns: str) -> Index:
    """Return an index on `columns` that excludes the rows whose first column is NULL."""
    predicate: Any = text(f"{columns[0]} IS NOT NULL")
    return Index(None, *columns, sqlite_where=predicate, postgresql_where=predicate)
