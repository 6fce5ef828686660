"""Simulate Postgres outages without affecting other users of the test database."""

import os
import shutil
import socket
import subprocess
import tempfile
import threading
from contextlib import contextmanager, suppress
from pathlib import Path

from sqlalchemy import make_url


def _find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


class TcpProxy:
    """A loopback TCP proxy in front of Postgres."""

    def __init__(self, database_url):
        url = make_url(database_url)
        self._target = url.host, url.port or 5432
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._sockets = set()
        self._is_accepting = True
        self._forwarding_enabled = threading.Event()
        self._forwarding_enabled.set()
        proxy_url = url.set(host="127.0.0.1", port=self._listener.getsockname()[1])
        self.url = proxy_url.render_as_string(hide_password=False)
        threading.Thread(target=self._accept_connections, daemon=True).start()

    @contextmanager
    def simulate_crash(self):
        """Close every connection, and drop new ones."""
        self._is_accepting = False
        _shut_down_sockets(*self._sockets)
        try:
            yield
        finally:
            self._is_accepting = True

    @contextmanager
    def simulate_hang(self):
        """Keep connections open, but forward no data."""
        self._forwarding_enabled.clear()
        try:
            yield
        finally:
            self._forwarding_enabled.set()

    def close(self):
        _shut_down_sockets(self._listener, *self._sockets)
        self._listener.close()

    def _accept_connections(self):
        with suppress(OSError):
            while True:
                client_socket, _ = self._listener.accept()
                threading.Thread(
                    target=self._serve_connection, args=(client_socket,), daemon=True
                ).start()

    def _serve_connection(self, client_socket):
        with (
            client_socket,
            suppress(ConnectionError),
            socket.create_connection(self._target) as server_socket,
        ):
            self._sockets.add(client_socket)
            if self._is_accepting:
                response_thread = threading.Thread(
                    target=self._forward_bytes, args=(server_socket, client_socket), daemon=True
                )
                response_thread.start()
                self._forward_bytes(client_socket, server_socket)
                response_thread.join()
            self._sockets.remove(client_socket)

    def _forward_bytes(self, source, sink):
        with suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := source.recv(65536):
                self._forwarding_enabled.wait()
                sink.sendall(data)
        _shut_down_sockets(source, sink)


def _shut_down_sockets(*sockets):
    for open_socket in sockets:
        with suppress(OSError):
            open_socket.shutdown(socket.SHUT_RDWR)


def find_postgres_program(name):
    """Return the path of a Postgres executable; Debian does not put them on PATH."""
    return shutil.which(name) or max(Path("/usr/lib/postgresql").glob(f"*/bin/{name}"))


class TemporaryPostgres:
    """A new Postgres server in a temporary directory."""

    def __init__(self):
        self._user = "postgres" if os.geteuid() == 0 else None  # Postgres cannot run as root.
        self._directory = tempfile.mkdtemp()
        if self._user:
            shutil.chown(self._directory, self._user)
        self._port = _find_free_port()
        self.url = f"postgresql://postgres@127.0.0.1:{self._port}/postgres"
        self._run_program(
            "initdb", "--username=postgres", "--auth=trust", "--encoding=UTF8", "--no-sync"
        )
        self._start()

    @contextmanager
    def simulate_crash(self):
        """Stop without a checkpoint, so that the next start replays the WAL."""
        self._stop()
        try:
            yield
        finally:
            self._start()

    def close(self):
        self._stop()
        shutil.rmtree(self._directory)

    def _start(self):
        options = f"-h 127.0.0.1 -p {self._port} -c unix_socket_directories="
        self._run_program("pg_ctl", "start", "--log", "log", "--options", options)

    def _stop(self):
        self._run_program("pg_ctl", "stop", "--mode", "immediate")

    def _run_program(self, name, *arguments):
        command = [find_postgres_program(name), "--pgdata", "data", *arguments]
        subprocess.run(
            command, check=True, stdout=subprocess.DEVNULL, cwd=self._directory, user=self._user
        )
