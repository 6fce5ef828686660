"""Time moderation, starters and file formats through the API, the CLI and the console."""

import gzip
import json
import time
from collections.abc import Iterator
from pathlib import Path

lazy from pyarrow import csv as arrow_csv
lazy from pyarrow import parquet as arrow_parquet

from benchmarks.datasets import TextDataset, read_text_dataset
from benchmarks.processes import measure_seconds
from benchmarks.scale.console import time_console_pages
from benchmarks.scale.routes import REPEAT_COUNT, RequestTimer, Timings
from benchmarks.service import Service


def time_moderation(service: Service, model: str, samples_path: Path) -> Timings:
    """Time moderation with one rule, one queued post and one feed entry per sample."""
    dataset = read_text_dataset(samples_path)
    timer = RequestTimer(service, model)
    time_request = timer.time_request
    model_body = {"name": model, "starters": ["toxicity"]}
    time_request("Create from a starter", "POST /models", json=model_body)
    review_all_policy = {"flag": ["toxicity"], "review_at": 0, "block_at": "never"}
    service.configure_model(model, policy=review_all_policy, review_queue=True, auto_train=False)
    rules = [
        {"word": f"rule{index} {index:x}", "action": "review"}
        for index in range(len(dataset.texts))
    ]
    time_request("Replace the rules", "PUT {model}/rules", json={"rules": rules})
    time_request("List the rules", "GET {model}/rules")
    classify_body = {"model": model, "text": "hello"}
    time_request("The first post after new rules", "POST /classify", json=classify_body)
    export = time_request("Export with settings", "GET {model}/versions/1/export?settings=true")
    time_request(
        "Import with settings", "POST {model}/versions?promote=never", content=export.content
    )
    time_request("Start a shadow trial", "PATCH {model}", json={"shadow_version": 2})

    timings = {"Queue the posts": measure_seconds(_enqueue_posts, service, model, dataset, "old")}
    time_request("Disable the queue", "PATCH {model}", json={"review_queue": False})
    service.configure_model(model, review_queue=True)
    _enqueue_posts(service, model, dataset, "new")
    for _ in range(REPEAT_COUNT):
        first, second, *_ = time_request("List the queue", "GET {model}/review").json()["items"]
        decision = {"id": first["ref"], "label": "ok"}
        time_request("Decide a post", "POST {model}/feedback", json=decision)
        time_request("Dismiss a post", f"DELETE {{model}}/review/{second['ref']}")
        for resource in ("decisions", "stats", "shadow"):
            time_request(f"Read {resource}", f"GET {{model}}/{resource}")
    for command in ("review", "decisions", "stats", "shadow", "rules"):
        timings[f"bayesgate {command}"] = measure_seconds(service.run_command, command, model)
    timings["bayesgate rules --remove"] = measure_seconds(
        service.run_command, "rules", model, "--remove", "rule0 0"
    )
    return timer.compute_medians() | timings | time_console_pages(service, model)


def time_file_formats(service: Service, model_prefix: str, csv_path: Path) -> Timings:
    timings: Timings = {}
    for index, path in enumerate([csv_path, *_convert_csv(csv_path)]):
        model = f"{model_prefix}-{index}"
        _, _, extension = path.name.partition(".")
        seconds = measure_seconds(service.run_command, "upload", model, str(path))
        timings[f"bayesgate upload, {extension}"] = seconds
        service.send_request("DELETE", f"/models/{model}")
    return timings


def _enqueue_posts(service: Service, model: str, dataset: TextDataset, id_prefix: str) -> None:
    """Classify every text, and wait until 99% of them are stored in the review queue."""
    items = [
        {"text": f"{text} {index}", "id": f"{id_prefix}{index}"}
        for index, text in enumerate(dataset.texts)
    ]
    service.classify_items(model, items)
    while service.get_json(f"/models/{model}/review?limit=1")["waiting"] < 0.99 * len(items):
        time.sleep(0.01)


def _convert_csv(csv_path: Path) -> Iterator[Path]:
    """Write `csv_path` as gzip, Parquet and a Label Studio export, and yield each path."""
    gzip_path = csv_path.with_suffix(".csv.gz")
    gzip_path.write_bytes(gzip.compress(csv_path.read_bytes(), 1))
    yield gzip_path

    parquet_path = csv_path.with_suffix(".parquet")
    arrow_parquet.write_table(arrow_csv.read_csv(csv_path), parquet_path)
    yield parquet_path

    tasks = [
        {"id": index, "data": {"text": text}, "annotations": [{"result": [_build_choice(label)]}]}
        for index, (text, label) in enumerate(read_text_dataset(csv_path))
    ]
    label_studio_path = csv_path.with_suffix(".label-studio.json")
    label_studio_path.write_text(json.dumps(tasks))
    yield label_studio_path


def _build_choice(label: str) -> dict[str, object]:
    value = {"choices": [label]}
    return {"value": value, "from_name": "verdict", "to_name": "text", "type": "choices"}
