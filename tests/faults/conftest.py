"""Each fault test has a short form, and a long form that `--full` selects."""

import re
import secrets
from contextlib import closing, nullcontext
from urllib.parse import quote

import pytest

from tests.conftest import POSTGRES_URL, create_postgres_database
from tests.faults.cluster import Cluster
from tests.faults.helpers import list_all_items
from tests.support.api import assert_success
from tests.support.processes import Launcher

# A failure to write the request log is expected on a full disk.
EXCEPTION_LOG_PATTERN = re.compile('"event":"(?!Writing the request log).*"stack":.*')


def pytest_ignore_collect(collection_path, config):
    """Skip the test that mounts a file system, which needs root, unless `--full` is given."""
    return (collection_path.name == "test_small_disk.py" and not config.getoption("full")) or None


@pytest.fixture(scope="session")
def is_full_run(request):
    return request.config.getoption("full")


@pytest.fixture(scope="session", params=["sqlite", "postgres"])
def running_cluster(request, tmp_path_factory):
    if request.param == "postgres" and not POSTGRES_URL:
        pytest.skip("set BAYESGATE_TEST_POSTGRES_URL to test on Postgres")
    with (
        create_postgres_database() if request.param == "postgres" else nullcontext() as url,
        closing(Launcher(tmp_path_factory.mktemp("cluster"), url)) as launcher,
        closing(Cluster(launcher, url)) as cluster,
    ):
        yield cluster


@pytest.fixture
def cluster(running_cluster):
    """Yield the shared processes, and delete every model after the test."""
    log_offsets = {process: len(process.output) for process in running_cluster.processes}
    yield running_cluster
    client = running_cluster.create_client()
    for model in list_all_items(client, "/models"):
        assert_success(client.delete(f"/models/{quote(model['name'])}"))
    for process in running_cluster.processes:
        assert not EXCEPTION_LOG_PATTERN.findall(process.output[log_offsets.get(process, 0) :])


@pytest.fixture
def model_name():
    return f"m{secrets.token_hex(4)}"


@pytest.fixture
def report_measurements(request, capsys, is_full_run):
    """Return a function that prints measurements in a full run."""

    def print_measurements(**measurements):
        if is_full_run:
            with capsys.disabled():
                print(f"\n{request.node.name}: {measurements}", flush=True)

    return print_measurements
