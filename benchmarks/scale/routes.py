"""Time each API route on one model."""

from collections import defaultdict
from pathlib import Path
from statistics import median
from typing import Any

import httpx2

from benchmarks.service import Service

type Timings = dict[str, float]  # Maps an operation's name to its duration in seconds.

REPEAT_COUNT = 5


class RequestTimer:
    """Sends requests to one model's routes, and records their durations by operation name."""

    def __init__(self, service: Service, model: str) -> None:
        self._service = service
        self._model = model
        self._durations: dict[str, list[float]] = defaultdict(list)

    def time_request(self, operation: str, route: str, **options: Any) -> httpx2.Response:
        """Send `route`, which is "METHOD PATH" with `{model}` standing for the model's path."""
        method, path = route.format(model=f"/models/{self._model}").split()
        response = self._service.send_request(method, path, **options)
        self._durations[operation].append(response.elapsed.total_seconds())
        return response

    def compute_medians(self) -> Timings:
        return {operation: median(seconds) for operation, seconds in self._durations.items()}


def time_routes(service: Service, model: str, evaluation_path: Path) -> Timings:
    """Time every route. "(grows)" marks an operation that is expected to scale with the samples."""
    timer = RequestTimer(service, model)
    service.configure_model(model, auto_train=False)
    timer.time_request("Train (grows)", "POST {model}/train?wait=true")
    for _ in range(REPEAT_COUNT):
        _time_reads(timer)
        _time_sample_writes(timer)
    _time_version_routes(timer, evaluation_path)
    for file_format in ("csv", "jsonl"):
        timer.time_request(
            f"Export samples as {file_format} (grows)",
            f"GET {{model}}/samples?format={file_format}",
        )
    return timer.compute_medians()


def _time_reads(timer: RequestTimer) -> None:
    time_request = timer.time_request
    time_request("List models", "GET /models")
    label_counts = time_request("One model", "GET {model}").json()["labels"]
    page = time_request("Samples, first page", "GET {model}/samples").json()
    time_request("Samples, next page", "GET {model}/samples", params={"cursor": page["next"]})
    time_request("One sample", f"GET {{model}}/samples/{page['items'][0]['id']}")
    label_filter = {"label": min(label_counts, key=label_counts.get)}
    time_request("Samples of the rarest label", "GET {model}/samples", params=label_filter)
    time_request("Samples by an unknown actor", "GET {model}/samples?actor=nobody")
    time_request("Samples since a future date", "GET {model}/samples?since=2100-01-01T00:00:00Z")
    time_request("Search for a common word", "GET {model}/samples?q=the")
    time_request("Search for an absent word (grows)", "GET {model}/samples?q=qqzzqqzz")
    time_request("Review", "GET {model}/review")
    time_request("List versions", "GET {model}/versions")
    time_request("One version", "GET {model}/versions/1")
    time_request("History", "GET {model}/history")


def _time_sample_writes(timer: RequestTimer) -> None:
    time_request = timer.time_request
    stored_sample = time_request("Samples, first page", "GET {model}/samples").json()["items"][0]
    sample = {"text": "a post that is new to this model", "label": stored_sample["label"]}
    correction = time_request("Send a correction", "POST {model}/feedback", json=sample).json()
    time_request("Undo a correction", f"DELETE {{model}}/feedback/{correction['id']}")
    receipt = time_request("Upload one sample", "POST {model}/samples", json=[sample]).json()
    upload_filter = {"upload": receipt["upload"]}
    time_request("Samples of one upload", "GET {model}/samples", params=upload_filter)
    time_request("Undo that upload", "DELETE {model}/samples", params=upload_filter)
    time_request("Replace a sample", f"PUT {{model}}/samples/{stored_sample['id']}", json=sample)
    time_request("Delete a sample", f"DELETE {{model}}/samples/{stored_sample['id']}")


def _time_version_routes(timer: RequestTimer, evaluation_path: Path) -> None:
    time_request = timer.time_request
    samples = evaluation_path.read_bytes()
    time_request("Evaluate on a file", "POST {model}/versions/1/evaluate", content=samples)
    export = time_request("Export a version", "GET {model}/versions/1/export").content
    response = time_request(
        "Import a version", "POST {model}/versions?promote=never", content=export
    )
    time_request("Promote", "PUT {model}/live", json={"version": response.json()["version"]})
    time_request("Roll back", "POST {model}/rollback")
