import pytest
from alembic.autogenerate import compare_metadata
from alembic.runtime.migration import MigrationContext

from bayesgate.db.migrate import migrate_database
from bayesgate.db.tables.common import metadata
from bayesgate.errors import ConflictError


def test_migrated_schema_matches_table_definitions(database):
    with database.begin_read() as connection:
        context = MigrationContext.configure(connection)
        assert compare_metadata(context, metadata) == []


def test_newer_schema_is_rejected_and_not_modified(database):
    with database.begin_write() as connection:
        connection.exec_driver_sql("UPDATE alembic_version SET version_num = '9999'")
    with pytest.raises(ConflictError, match="newer release"):
        migrate_database(database)
    with database.begin_read() as connection:
        assert MigrationContext.configure(connection).get_current_revision() == "9999"
