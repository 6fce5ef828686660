"""Run bayesgate through its public interfaces: the installed command and the HTTP API."""

import os
import secrets
import subprocess
import sysconfig
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import batched
from pathlib import Path
from typing import Any

import httpx2

from benchmarks.datasets import TextSample
from benchmarks.processes import ServerProcess, run_server

_BATCH_SIZE = 1000
_EXECUTABLE = str(Path(sysconfig.get_path("scripts"), "bayesgate"))


@dataclass(frozen=True)
class Service:
    server: ServerProcess
    http_client: httpx2.Client
    admin_key: str
    temporary_directory: Path

    def send_request(self, method: str, path: str, **options: Any) -> httpx2.Response:
        """Return the response, or raise RuntimeError if its status is 400 or above."""
        response = self.http_client.request(method, path, **options)
        if response.is_error:
            raise RuntimeError(f"{method} {path} returned {response.status_code}: {response.text}")
        return response

    def get_json(self, path: str) -> Any:
        return self.send_request("GET", path).json()

    def run_command(self, *arguments: str) -> None:
        """Run `bayesgate ARGUMENTS` against this server, discarding standard output."""
        credentials = {"BAYESGATE_URL": self.server.url, "BAYESGATE_KEY": self.admin_key}
        subprocess.run(
            [_EXECUTABLE, *arguments],
            env=os.environ | credentials,
            stdout=subprocess.DEVNULL,
            check=True,
        )

    def upload_file(self, model: str, path: Path) -> Any:
        with path.open("rb") as file:
            return self.send_request("POST", f"/models/{model}/samples", content=file).json()

    def upload_samples(self, model: str, samples: Iterable[TextSample]) -> None:
        body = [sample._asdict() for sample in samples]
        self.send_request("POST", f"/models/{model}/samples", json=body)

    def submit_corrections(self, model: str, samples: Iterable[TextSample]) -> None:
        for sample in samples:
            self.send_request("POST", f"/models/{model}/feedback", json=sample._asdict())

    def train_model(self, model: str, **options: Any) -> Any:
        """Train and return a version, which is promoted unless `options` sets `promote`."""
        body = {"promote": "always", **options}
        return self.send_request("POST", f"/models/{model}/train?wait=true", json=body).json()

    def upload_and_train(self, model: str, path: Path, **options: Any) -> Any:
        self.upload_file(model, path)
        return self.train_model(model, **options)

    def configure_model(self, model: str, **settings: Any) -> None:
        self.send_request("PATCH", f"/models/{model}", json=settings)

    def classify_items(self, model: str, items: Sequence[Any], **options: Any) -> list[Any]:
        predictions = []
        for batch in batched(items, _BATCH_SIZE, strict=False):
            body = {"model": model, "items": batch, **options}
            predictions += self.send_request("POST", "/classify/batch", json=body).json()["results"]
        return predictions

    def classify_texts(self, model: str, texts: Sequence[str]) -> list[Any]:
        return self.classify_items(model, [{"text": text} for text in texts])


@contextmanager
def run_service(*options: str, core: int | None = None, **settings: str) -> Iterator[Service]:
    """Run `bayesgate serve OPTIONS` with an empty data directory and defaults, plus `settings`."""
    admin_key = secrets.token_hex(16)
    command = [_EXECUTABLE, "serve", *options]
    with tempfile.TemporaryDirectory() as directory:
        settings = {"data_dir": f"{directory}/data", "admin_key": admin_key, **settings}
        # Inherited BAYESGATE_ variables could make a benchmark write to a real database.
        environment = {
            name: value for name, value in os.environ.items() if not name.startswith("BAYESGATE_")
        }
        environment |= {f"BAYESGATE_{name.upper()}": value for name, value in settings.items()}
        headers = {"Authorization": f"Bearer {admin_key}"}
        with (
            run_server(command, core=core, environment=environment) as server,
            httpx2.Client(
                base_url=server.url, headers=headers, timeout=1800, trust_env=False
            ) as http_client,
        ):
            yield Service(server, http_client, admin_key, Path(directory))
