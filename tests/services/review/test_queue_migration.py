"""Upgrades of a database whose review queue is in use."""

from contextlib import closing

import pytest
from alembic import command

from bayesgate.concurrency import JobNotifier
from bayesgate.db.engine import Database
from bayesgate.db.migrate import migrate_database
from bayesgate.db.repositories import review_queue, statistics
from bayesgate.domain.pagination import PageRequest
from bayesgate.services.context import build_context
from bayesgate.services.monitoring.traffic_profiles import sum_traffic_totals
from bayesgate.services.review import queue
from bayesgate.services.samples.decisions import decide_review_item

INSERT_MODEL = (
    "INSERT INTO models (id, name, created_at, auto_train, review_queue, last_version,"
    " rolled_back, changed) VALUES (1, 'm', 0, false, true, 0, false, 0)"
)


@pytest.fixture
def upgrade_database(settings, monkeypatch):
    """A function that runs SQL at a schema revision, upgrades, and returns a context."""
    upgrade = command.upgrade

    def upgrade_from_revision(revision, statements):
        with monkeypatch.context() as patch:
            patch.setattr(command, "upgrade", lambda config, _head: upgrade(config, revision))
            migrate_database(database)
        with database.begin_write() as connection:
            for statement in (INSERT_MODEL, *statements):
                connection.exec_driver_sql(statement)
        migrate_database(database)
        return build_context(settings, database, job_notifier)

    with closing(Database(settings)) as database, closing(JobNotifier()) as job_notifier:
        yield upgrade_from_revision


def build_item_statements(position, action, input_json):
    return [
        "INSERT INTO review_cards (position, model_id, subject, action, predicted, probability,"
        f" version, created_at, input) VALUES ({position}, 1, {position}, '{action}', 'ok', 0.5,"
        f" 1, 4e9, '{input_json}')",
        f"INSERT INTO review_copies (model_id, card, created_at) VALUES (1, {position}, 4e9)",
    ]


def test_migration_preserves_pending_posts(upgrade_database):
    statements = [
        "INSERT INTO review_posts (model_id, subject, id, predicted, probability,"
        f" version, created_at, input) VALUES (1, {key}, {post_id}, 'ok', 0.5, 1,"
        f""" 4e9, '{{"text": "post {key}"}}')"""
        for key, post_id in enumerate(("'7'", "NULL", "'7'"))
    ]
    context = upgrade_database("0003", statements)
    items = queue.list_review_items(context, "m", PageRequest()).items
    texts_and_ids = [(item.input["text"], item.id) for item in items]
    assert texts_and_ids == [("post 0", None), ("post 1", None), ("post 2", "7")]


@pytest.mark.parametrize("has_schema", [True, False])
def test_pending_named_features_can_be_decided_after_migration(upgrade_database, has_schema):
    statements = build_item_statements(1, "review", '{"features": {"b": 1, "a": 2}}')
    if has_schema:
        schema_json = '{"posts": false, "columns": ["a", "b"]}'
        statements.append(f"INSERT INTO shapes (model_id, shape) VALUES (1, '{schema_json}')")
    context = upgrade_database("0006", statements)
    [item] = queue.list_review_items(context, "m", PageRequest()).items
    decide_review_item(context, "m", item.ref, "ok", actor=None, new_label=True)
    assert queue.list_review_items(context, "m", PageRequest()).items == []


def test_migration_sets_the_selection_probability_of_pending_items(upgrade_database):
    statements = [
        "UPDATE models SET audit_share = 0.25",
        *build_item_statements(1, "review", '{"text": "held"}'),
        *build_item_statements(2, "allow", '{"text": "audited"}'),
    ]
    with upgrade_database("0006", statements).database.begin_read() as connection:
        items = review_queue.select_items(connection, 1, review_queue.IS_PENDING)
    assert [item.selection_probability for item in items] == [1, 0.25]


def test_unaudited_blocks_before_the_migration_do_not_prove_a_threshold(upgrade_database):
    statement = (
        "INSERT INTO counts (model_id, hour, name, value) VALUES"
        " (1, 0, 'allow', 5000), (1, 0, 'block', 50), (1, 24, 'allow', 700)"
    )
    with upgrade_database("0006", [statement]).database.begin_read() as connection:
        counts_by_day = statistics.aggregate_counts_by_day(connection, 1, range(48))
    assert sum_traffic_totals(counts_by_day, has_queue=True).verified_good_count == 700
