"""Generate HTTP load with wrk."""

import json
import random
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from benchmarks.service import Service

# Each request replaces it with a new number of the same length, so Content-Length stays valid.
SERIAL_PLACEHOLDER = "SERIALNO"
_MAX_DURATION = "30m"
_WRK_SCRIPT = Path(__file__).with_suffix(".lua")


@dataclass(frozen=True)
class LoadTarget:
    """Request bodies to POST to one URL. A body must not contain a newline."""

    url: str
    bodies: list[str]
    headers: Mapping[str, str] = field(default_factory=dict)
    content_type: str = "application/json"
    connection_count: int = 16

    def replace_server(self, base_url: str) -> LoadTarget:
        """Return a target with the same path and bodies on `base_url`, without the headers."""
        return replace(self, url=base_url + urlsplit(self.url).path, headers={})


@dataclass(frozen=True)
class LoadResult:
    requests_per_second: float
    p99_ms: float


def encode_json_bodies(bodies: Iterable[Any]) -> list[str]:
    return [json.dumps(body, ensure_ascii=False) for body in bodies]


def build_json_target(service: Service, path: str, bodies: Iterable[Any]) -> LoadTarget:
    headers = {"Authorization": f"Bearer {service.admin_key}"}
    return LoadTarget(service.server.url + path, encode_json_bodies(bodies), headers)


def build_new_posts(texts: Iterable[str]) -> list[dict[str, str]]:
    """Return posts whose text and id differ in every request, as a site's do."""
    return [
        {"text": f"{text} {SERIAL_PLACEHOLDER}", "id": f"{SERIAL_PLACEHOLDER}-{index}"}
        for index, text in enumerate(texts)
    ]


def build_classify_target(
    service: Service, model: str, texts: Iterable[str], **fields: Any
) -> LoadTarget:
    bodies = ({"model": model, **post, **fields} for post in build_new_posts(texts))
    return build_json_target(service, "/classify", bodies)


def measure_load_during(target: LoadTarget, operation: Callable[[], object]) -> LoadResult:
    """Send requests to `target` until `operation` returns. Raise if any request fails."""
    headers = {**target.headers, "Content-Type": target.content_type}
    with tempfile.NamedTemporaryFile("w", encoding="utf-8") as bodies_file:
        print(*target.bodies, sep="\n", file=bodies_file, flush=True)
        command = [
            "wrk",
            "--threads=1",
            f"--connections={target.connection_count}",
            "--timeout=20s",
            f"--duration={_MAX_DURATION}",
            f"--script={_WRK_SCRIPT}",
            *(f"--header={name}: {value}" for name, value in headers.items()),
            target.url,
            bodies_file.name,
            SERIAL_PLACEHOLDER,
            str(random.randrange(10_000_000, 90_000_000)),
        ]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as wrk:
            try:
                time.sleep(0.2)  # SIGINT ends wrk without a report until it has read the bodies.
                operation()
            finally:
                wrk.send_signal(signal.SIGINT)
            stdout, _ = wrk.communicate()
    report = json.loads(stdout.splitlines()[-1])
    time.sleep(0.2)  # Requests still in flight would take CPU time from the next server.
    if report["errors"] or not report["requests"]:
        raise RuntimeError(f"Requests to {target.url} failed: {report}")
    return LoadResult(
        requests_per_second=report["requests"] / report["microseconds"] * 1e6,
        p99_ms=report["p99"] / 1000,
    )
