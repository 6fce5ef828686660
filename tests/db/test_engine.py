import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from bayesgate.db.engine import Database
from bayesgate.db.repositories import change_counter, models
from bayesgate.errors import InvalidError, UnavailableError
from bayesgate.settings import Settings


def test_concurrent_read_then_write_transactions_are_serialized(database):
    def create_model(_):
        with database.begin_write() as connection:
            change_counter.get_change_counter(connection)
            model = models.get_or_create_model(connection, "m")
            return model.id, change_counter.increment_change_counter(connection)

    with ThreadPoolExecutor(8) as pool:
        model_ids, change_numbers = zip(*pool.map(create_model, range(40)), strict=True)
    assert (len(set(model_ids)), len(set(change_numbers))) == (1, 40)


def test_read_uses_one_snapshot_and_failed_write_rolls_back(database):
    with database.begin_read() as reader:
        initial_counter = change_counter.get_change_counter(reader)
        with database.begin_write() as writer:
            change_counter.increment_change_counter(writer)
        assert change_counter.get_change_counter(reader) == initial_counter
    with pytest.raises(InvalidError), database.begin_write() as writer:
        change_counter.increment_change_counter(writer)
        models.get_or_create_model(writer, "no spaces")
    with database.begin_read() as reader:
        assert change_counter.get_change_counter(reader) == initial_counter + 1


@pytest.mark.parametrize("overrides", [{"database_wait_seconds": 0.2}])
def test_lock_timeout_raises_unavailable_error(database, settings):
    long_timeout_settings = settings.model_copy(update={"database_wait_seconds": 60})
    with (
        closing(Database(long_timeout_settings)) as other_database,
        other_database.begin_write() as lock_holder,
    ):
        change_counter.increment_change_counter(lock_holder)
        with pytest.raises(UnavailableError), database.begin_write() as blocked_writer:
            change_counter.increment_change_counter(blocked_writer)


@pytest.mark.parametrize("database_url", [None], ids=["sqlite"])
def test_full_disk_raises_unavailable_error(database):
    with pytest.raises(UnavailableError, match="full"), database.begin_write() as connection:
        connection.exec_driver_sql("PRAGMA max_page_count = 1")
        connection.exec_driver_sql("CREATE TABLE big AS SELECT zeroblob(1000000)")


def test_unreachable_postgres_raises_unavailable_error():
    with socket.socket() as bound_socket:
        bound_socket.bind(("127.0.0.1", 0))
        url = f"postgres://u:hunter2@127.0.0.1:{bound_socket.getsockname()[1]}/d"
        with pytest.raises(UnavailableError), Database(Settings(database_url=url)).begin_read():
            pass


@pytest.mark.parametrize("url", ["mysql://u:hunter2@h/d", "hunter2", "sqlite://"])
def test_invalid_url_is_rejected_without_leaking_password(url):
    with pytest.raises(InvalidError, match="BAYESGATE_DATABASE_URL") as error_info:
        Database(Settings(database_url=url))
    assert "hunter2" not in str(error_info.value)
