from contextlib import closing

import pytest

from bayesgate.db.engine import Database
from bayesgate.services.context import build_context
from tests.support.review import create_review_model
from tests.support.webhook_receiver import run_webhook_receiver


@pytest.fixture
def review_client(client):
    """An API client, with a trained model `m` whose review queue is enabled."""
    create_review_model(client)
    return client


@pytest.fixture
def replica(context):
    """The context of a second process on the same database. It runs no background tasks."""
    with closing(Database(context.settings)) as database:
        yield build_context(context.settings, database, context.job_notifier)


@pytest.fixture
def remote_replica(context, tmp_path):
    """The context of a process on another host: no other process loads its journal."""
    settings = context.settings.model_copy(update={"data_dir": tmp_path / "remote"})
    return build_context(settings, context.database, context.job_notifier)


@pytest.fixture
def receiver():
    with run_webhook_receiver() as receiver:
        yield receiver
