from contextlib import closing

import httpx2
import pytest
from starlette.testclient import TestClient

from bayesgate.api.application import create_app
from bayesgate.integrations import ADAPTER_ROUTES
from tests.support.api import upload_and_train, upload_samples
from tests.support.integrations import create_moderated_model, create_short_key
from tests.support.processes import ADMIN_KEY, Launcher, build_auth_header


@pytest.fixture
def idle_client(context):
    """Override the shared fixture to add the adapters, which ignore its Authorization header."""
    app = create_app(context, adapters=ADAPTER_ROUTES)
    with TestClient(app, headers=build_auth_header(ADMIN_KEY)) as client:
        yield client


@pytest.fixture(scope="session")
def shared_server(tmp_path_factory):
    """Start one server process for all tests that do not need a separate database."""
    with closing(Launcher(tmp_path_factory.mktemp("site"), None)) as launcher:
        server = launcher.serve(perspective_models="severe_toxicity=toxicity, PRAISE = 好评")
        create_moderated_model(server.client, "toxicity")
        create_moderated_model(server.client, "spam")
        create_moderated_model(server.client, "好评", flag=["ham"])
        upload_and_train(server.client, "unflagged")
        upload_samples(server.client, "untrained")
        yield server


@pytest.fixture
def anonymous_client(shared_server):
    """Yield a client of the shared server that sends no Authorization header."""
    with httpx2.Client(base_url=shared_server.url, trust_env=False, timeout=60) as client:
        yield client


@pytest.fixture(scope="session")
def key(shared_server):
    return create_short_key(shared_server.client)
