from contextlib import closing

from alembic import command

from bayesgate.db.engine import Database
from bayesgate.db.migrate import migrate_database
from bayesgate.db.repositories import models
from bayesgate.services.training import promotion


def test_migration_backfills_baseline_version_and_known_policy_labels(settings, monkeypatch):
    upgrade = command.upgrade
    with closing(Database(settings)) as database:
        with monkeypatch.context() as patch:
            patch.setattr(command, "upgrade", lambda config, _head: upgrade(config, "0003"))
            migrate_database(database)
        with database.begin_write() as connection:
            for model_id, policy in enumerate(("""'{"flag": ["spam"]}'""", "NULL", "'null'"), 1):
                connection.exec_driver_sql(
                    "INSERT INTO models (id, name, created_at, auto_train, review_queue, policy,"
                    " last_version, live_version, rolled_back, changed)"
                    f" VALUES ({model_id}, 'm{model_id}', 0, true, false, {policy}, 3, 3, false, 0)"
                )
                for version_values in ("1, 'manual', 1", "2, 'manual', NULL", "3, 'automatic', 2"):
                    connection.exec_driver_sql(
                        "INSERT INTO versions (model_id, number, origin, stack_position,"
                        " created_at, created_by, options, summary, size_bytes)"
                        f""" VALUES ({model_id}, {version_values}, 5, 'a', '{{}}',"""
                        """ '{"labels": {"ham": 1, "spam": 1}}', 0)"""
                    )
        migrate_database(database)
        with database.begin_read() as connection:
            model_with_policy, *other_models = (
                models.get_model(connection, f"m{model_id}") for model_id in (1, 2, 3)
            )
            assert promotion.find_baseline_version(connection, model_with_policy) == 1
    assert (model_with_policy.policy.flag, model_with_policy.policy.known) == (
        ("spam",),
        ("ham", "spam"),
    )
    assert [model.policy for model in other_models] == [None, None]
