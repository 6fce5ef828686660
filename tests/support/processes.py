"""Real `bayesgate` processes for tests."""

import os
import re
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import httpx2

ADMIN_KEY = "test-admin-key-0123456789"
COMMAND = str(Path(sys.executable).with_name("bayesgate"))


def wait_until(predicate, timeout_seconds=60):
    """Poll `predicate` and return its first truthy result; fail after `timeout_seconds`."""
    deadline = time.monotonic() + timeout_seconds
    while not (result := predicate()):
        assert time.monotonic() < deadline, f"still not true after {timeout_seconds} s"
        time.sleep(0.02)
    return result


def build_auth_header(key):
    return {"Authorization": f"Bearer {key}"}


class Process:
    """One command in its own process group, with its output redirected to a file."""

    def __init__(self, arguments, env, log_path):
        self.env = env
        self.key = env.get("BAYESGATE_ADMIN_KEY")
        self.url = self.client = None
        self._log_path = log_path
        with log_path.open("wb") as output:
            self.popen = subprocess.Popen(
                [COMMAND, *map(str, arguments)],
                env=env,
                cwd=log_path.parent,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )

    @property
    def output(self):
        return self._log_path.read_text()

    def wait_for_output(self, pattern):
        def search_output():
            has_exited = self.popen.poll() is not None
            match = re.search(pattern, self.output)
            assert match or not has_exited, self.output
            return match

        return wait_until(
            search_output, timeout_seconds=180
        )  # The first start compiles the kernels.

    def wait_until_ready(self):
        self.url = self.wait_for_output(r"ready at (http://\S+)")[1]
        self.client = httpx2.Client(
            base_url=self.url, headers=build_auth_header(self.key), timeout=120
        )
        return self

    def list_child_pids(self):
        """Return the PID of every child process in the log, including those that exited."""
        return [int(pid) for pid in re.findall(r'"child":(\d+)', self.output)]

    def signal_group(self, signal_number):
        with suppress(ProcessLookupError):
            os.killpg(self.popen.pid, signal_number)

    def kill(self):
        """Send SIGKILL to the process group, and wait for the command to exit."""
        if self.client:
            self.client.close()
        self.signal_group(signal.SIGKILL)
        self.popen.wait()


class Launcher:
    """Starts commands on one database. Keyword arguments are settings, such as `poll_seconds`."""

    def __init__(self, directory, database_url):
        self._directory = directory
        self._settings = {
            "data_dir": directory / "data",
            "database_url": database_url or "",
            "admin_key": ADMIN_KEY,
        }
        self._processes = []

    def start(self, *arguments, **settings):
        env = {name: value for name, value in os.environ.items() if "BAYESGATE_" not in name}
        env["TMPDIR"] = str(self._directory)
        for name, value in (self._settings | settings).items():
            env[f"BAYESGATE_{name.upper()}"] = str(value)
        log_path = self._directory / f"process-{len(self._processes)}.log"
        self._processes.append(Process(arguments, env, log_path))
        return self._processes[-1]

    def serve(self, *arguments, **settings):
        return self.start("serve", "--port", "0", *arguments, **settings).wait_until_ready()

    def close(self):
        for process in self._processes:
            process.kill()
