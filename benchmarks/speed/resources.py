"""Measure latency under contention, startup time and memory use."""

import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from itertools import cycle, islice
from statistics import median

from benchmarks.datasets import load_text_splits
from benchmarks.load import build_classify_target, encode_json_bodies
from benchmarks.processes import run_periodically
from benchmarks.service import run_service
from benchmarks.speed.context import FLAGGED_LABELS, SpeedContext
from benchmarks.speed.report import Baseline, ResultRow, build_limit_row, build_ratio_row

_MAX_BATCH_SIZE = 10_000
_MAX_POST_CHARS = 200_000
_MODEL_COUNT = 200
_CACHE_MEGABYTES = 256
_MAX_PROCESS_MEGABYTES = 330


def measure_latency_under_contention(context: SpeedContext) -> Iterator[ResultRow]:
    texts = context.ensure_default_model("davidson").test.texts
    service = context.service
    target = build_classify_target(service, "davidson", texts)
    items = [{"text": text} for text in islice(cycle(texts), _MAX_BATCH_SIZE)]
    batch_body, long_post_body = encode_json_bodies(
        [
            {"model": "davidson", "items": items},
            {"model": "davidson", "text": " ".join(texts)[:_MAX_POST_CHARS]},
        ]
    )

    def measure_p99(background_task: Callable[[], object]) -> float:
        with run_periodically(background_task, interval_seconds=0.1):
            return context.measure_load(target).p99_ms

    background_tasks: dict[str, Callable[[], object]] = {
        "training": partial(service.train_model, "davidson"),
        f"batches of {_MAX_BATCH_SIZE:,}": partial(
            service.send_request, "POST", "/classify/batch", content=batch_body
        ),
        f"posts of {_MAX_POST_CHARS:,} characters": partial(
            service.send_request, "POST", "/classify", content=long_post_body
        ),
    }
    measurements = [partial(measure_p99, task) for task in background_tasks.values()]
    latencies = context.measure_medians(*measurements)
    for name, p99_ms in zip(background_tasks, latencies, strict=True):
        yield build_limit_row(f"One post during {name}, p99", "ms", p99_ms, limit=50)


def measure_startup(context: SpeedContext) -> Iterator[ResultRow]:
    train, test = load_text_splits(context.data_directory, "davidson")
    startup_seconds = []
    megabytes = []
    with tempfile.TemporaryDirectory() as directory:
        with run_service(core=context.core, data_dir=directory) as service:
            service.upload_and_train("davidson", train.path)
        for _ in range(context.round_count):
            with run_service(core=context.core, data_dir=directory) as service:
                startup_seconds.append(service.server.startup_seconds)
                service.classify_texts("davidson", test.texts)
                megabytes.append(max(service.server.measure_rss_megabytes()))
    yield build_limit_row("Start to ready", "s", median(startup_seconds), limit=3)
    yield build_limit_row(
        "Largest process, one model", "MB", median(megabytes), limit=_MAX_PROCESS_MEGABYTES
    )


def measure_many_models(context: SpeedContext) -> Iterator[ResultRow]:
    texts = context.ensure_default_model("davidson").test.texts
    export = context.service.send_request("GET", "/models/davidson/versions/1/export").content
    cache_bytes = str(_CACHE_MEGABYTES * 10**6)
    with run_service("--no-worker", core=context.core, model_cache_bytes=cache_bytes) as service:
        for index in range(_MODEL_COUNT):
            model = f"copy-{index}"
            service.send_request("POST", f"/models/{model}/versions", content=export)
            service.configure_model(model, policy={"flag": FLAGGED_LABELS["davidson"]})
            service.classify_texts(model, texts[:10])
        many_models, few_models = context.measure_median_loads(
            build_classify_target(service, "copy-0", texts),
            build_classify_target(context.service, "davidson", texts),
        )
        megabytes = max(service.server.measure_rss_megabytes())
    yield build_ratio_row(
        f"One post, {_MODEL_COUNT} models",
        "requests/s",
        many_models.requests_per_second,
        Baseline("a few models", few_models.requests_per_second),
        min_ratio=0.9,
    )
    yield build_limit_row(
        f"Largest process, {_MODEL_COUNT} models, cache of {_CACHE_MEGABYTES} MB",
        "MB",
        megabytes,
        limit=_MAX_PROCESS_MEGABYTES + _CACHE_MEGABYTES,
    )
