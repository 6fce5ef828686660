"""Two HTTP workers on SQLite, or two replicas and two job workers on Postgres."""

import re
from contextlib import closing, contextmanager

import httpx2
import psutil
import pytest

from bayesgate.db.engine import Database
from bayesgate.settings import Settings
from tests.faults.helpers import build_request_head, open_socket, read_response
from tests.support.api import assert_success
from tests.support.processes import build_auth_header

FAST_SETTINGS = {
    "auto_train_delay_seconds": 0.05,
    "job_lease_seconds": 2,
    "keep_alive_seconds": 3600,
}

# For tests whose result does not depend on the database.
on_sqlite = pytest.mark.parametrize("running_cluster", ["sqlite"], indirect=True)


class Cluster:
    """`first_client` and `second_client` reach different processes. Neither is thread-safe."""

    def __init__(self, launcher, database_url):
        self.database_url = database_url
        self.launcher = launcher
        self._clients = []
        self._start_processes()

    def restart(self):
        """Send SIGKILL to every process, and start new ones."""
        self.close()
        self._start_processes()

    def close(self):
        for process in self.processes:
            process.kill()
        while self._clients:
            self._clients.pop().close()

    def create_client(self, index=0):
        """Return a new client for any process of the server at `index`."""
        client = create_client(self.servers[index % len(self.servers)])
        self._clients.append(client)
        return client

    def open_socket(self, index=0):
        """Return a socket to the process of `first_client` (index 0) or `second_client` (1)."""
        server = self.servers[index % len(self.servers)]
        with self._suspend_other_worker(index):
            client_socket = open_socket(server)
            client_socket.sendall(build_request_head(server, "GET /healthz"))
            assert_success(read_response(client_socket))
        return client_socket

    def list_http_workers(self):
        return [
            child
            for server in self.servers
            for child in list_child_processes(server, "HTTP worker")
        ]

    def list_job_workers(self):
        return [
            child
            for process in self.processes
            for child in list_child_processes(process, "Job worker")
        ]

    @contextmanager
    def begin_write(self, timeout_seconds=30):
        """Open a write transaction that bypasses the service."""
        settings = Settings(
            data_dir=self.processes[0].env["BAYESGATE_DATA_DIR"],
            database_url=self.database_url,
            database_wait_seconds=timeout_seconds,
        )
        with closing(Database(settings)) as database, database.begin_write() as connection:
            yield connection

    def _start_processes(self):
        def start_process(*arguments):
            return self.launcher.start(*arguments, **FAST_SETTINGS)

        if self.database_url:
            self.servers = [start_process("serve", "--port", 0, "--no-worker") for _ in range(2)]
            self.processes = [*self.servers, start_process("worker"), start_process("worker")]
        else:
            self.servers = self.processes = [start_process("serve", "--port", 0, "--workers", 2)]
        for server in self.servers:
            server.wait_until_ready()
        for worker in self.processes[len(self.servers) :]:
            worker.wait_for_output("waiting for training jobs")
        self.first_client, self.second_client = (
            self._create_pinned_client(0),
            self._create_pinned_client(1),
        )

    def _create_pinned_client(self, index):
        client = self.create_client(index)
        with self._suspend_other_worker(index):
            assert_success(client.get("/healthz"))
        return client

    def _suspend_other_worker(self, index):
        """Workers share a port, so suspend one while the other accepts a connection."""
        return suspend_processes([] if self.database_url else [self.list_http_workers()[1 - index]])


@contextmanager
def suspend_processes(processes):
    for process in processes:
        process.suspend()
    try:
        yield
    finally:
        for process in processes:
            process.resume()


def create_client(server):
    return httpx2.Client(
        base_url=server.url,
        headers=build_auth_header(server.key),
        timeout=120,
        limits=httpx2.Limits(keepalive_expiry=None),
        verify=False,  # The server has no TLS, and loading certificates is slow.
    )


def list_child_processes(process, title):
    """Return the running child processes named `title`, oldest first."""
    started_pids = re.findall(rf'"{title} started".*"child":(\d+)', process.output)
    children_by_pid = {child.pid: child for child in psutil.Process(process.popen.pid).children()}
    return [children_by_pid[pid] for pid in map(int, started_pids) if pid in children_by_pid]
