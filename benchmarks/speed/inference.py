"""Compare throughput with the baselines, using a starter, policy, queue, corrections and rules."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import cycle, islice
from typing import Any

from benchmarks.datasets import load_tabular_splits, load_text_splits
from benchmarks.load import LoadTarget, build_classify_target, build_json_target, build_new_posts
from benchmarks.processes import measure_seconds
from benchmarks.speed.context import SpeedContext
from benchmarks.speed.report import Baseline, ResultRow, build_ratio_row

_LARGE_BATCH_SIZE = 1000
_ITEMS_PER_TARGET = 4000
_FILE_LINE_COUNT = 500_000


def measure_single_posts(context: SpeedContext) -> Iterator[ResultRow]:
    model, training_path, traffic = context.ensure_deployment("davidson")
    target = build_classify_target(context.service, model, traffic)
    explain_target = build_classify_target(context.service, model, traffic, explain=True)
    with (
        context.run_baseline_server("fastText", training_path) as fasttext_url,
        context.run_baseline_server("MultinomialNB", training_path) as sklearn_url,
        context.run_baseline_server("no-op", training_path) as noop_url,
    ):
        plain, explained, fasttext, sklearn, noop = context.measure_median_loads(
            target,
            explain_target,
            target.replace_server(fasttext_url),
            target.replace_server(sklearn_url),
            target.replace_server(noop_url),
        )
    for name, load, min_ratio in (
        ("fastText", fasttext, 2.5),
        ("MultinomialNB", sklearn, 10),
        ("a no-op handler", noop, None),
    ):
        baseline = Baseline(name, load.requests_per_second)
        yield build_ratio_row(
            "One post", "requests/s", plain.requests_per_second, baseline, min_ratio=min_ratio
        )
    baseline = Baseline("fastText", fasttext.p99_ms)
    yield build_ratio_row("One post, p99", "ms", plain.p99_ms, baseline, max_ratio=1)
    yield build_ratio_row(
        "One post, explained",
        "requests/s",
        explained.requests_per_second,
        Baseline("plain", plain.requests_per_second),
        min_ratio=1 / 3,
    )


def measure_other_languages(context: SpeedContext) -> Iterator[ResultRow]:
    for dataset_name in ("cold", "germeval2018", "lhsab_arabic"):
        model, training_path, traffic = context.ensure_deployment(dataset_name)
        target = build_classify_target(context.service, model, traffic)
        with context.run_baseline_server("fastText", training_path) as url:
            load, fasttext = context.measure_median_loads(target, target.replace_server(url))
        yield build_ratio_row(
            f"One post, {dataset_name}",
            "requests/s",
            load.requests_per_second,
            Baseline("fastText", fasttext.requests_per_second),
            min_ratio=2.5,
        )


def measure_batches(context: SpeedContext) -> Iterator[ResultRow]:
    for dataset_name, batch_size, min_ratio in (
        ("davidson", _LARGE_BATCH_SIZE, 3),
        ("davidson", 10, 2.5),
        ("jigsaw_toxic", _LARGE_BATCH_SIZE, 3),
        ("cold", _LARGE_BATCH_SIZE, 2),
        ("germeval2018", _LARGE_BATCH_SIZE, 2),
        ("lhsab_arabic", _LARGE_BATCH_SIZE, 2),
    ):
        model, training_path, traffic = context.ensure_deployment(dataset_name)
        target = _build_batch_target(context, model, _build_items(traffic), batch_size)
        with context.run_baseline_server("fastText", training_path) as url:
            load, fasttext = context.measure_median_loads(target, target.replace_server(url))
        yield build_ratio_row(
            f"Batches of {batch_size:,}, {dataset_name}",
            "posts/s",
            load.requests_per_second * batch_size,
            Baseline("fastText", fasttext.requests_per_second * batch_size),
            min_ratio=min_ratio,
        )


def measure_batch_variants(context: SpeedContext) -> Iterator[ResultRow]:
    deployment = context.ensure_deployment("davidson")
    items = _build_items(deployment.traffic)
    train, test = load_text_splits(context.data_directory, "banking77")
    context.service.upload_and_train("banking77", train.path)
    loads = context.measure_median_loads(
        _build_batch_target(context, deployment.model, items),
        _build_batch_target(context, deployment.model, items, explain=True),
        _build_batch_target(context, "banking77", _build_items(test.texts)),
    )
    plain_rate, explain_rate, many_label_rate = (
        load.requests_per_second * _LARGE_BATCH_SIZE for load in loads
    )
    baseline = Baseline("plain", plain_rate)
    yield build_ratio_row("Batches, explained", "posts/s", explain_rate, baseline, min_ratio=0.2)
    baseline = Baseline("3 labels", plain_rate)
    yield build_ratio_row("Batches, 77 labels", "posts/s", many_label_rate, baseline, min_ratio=0.5)


def measure_cli_throughput(context: SpeedContext) -> Iterator[ResultRow]:
    """Compare `bayesgate classify -f` with wrk. Both run on the core that the server does not."""
    model, _, traffic = context.ensure_deployment("davidson")
    lines = [" ".join(text.split()) for text in islice(cycle(traffic), _FILE_LINE_COUNT)]
    path = context.service.temporary_directory / "posts.txt"
    path.write_text("\n".join(lines), "utf-8")
    target = _build_batch_target(context, model, _build_items(traffic))

    def measure_cli_rate() -> float:
        seconds = measure_seconds(context.service.run_command, "classify", model, "-f", str(path))
        return _FILE_LINE_COUNT / seconds

    def measure_route_rate() -> float:
        return context.measure_load(target).requests_per_second * _LARGE_BATCH_SIZE

    cli_rate, route_rate = context.measure_medians(measure_cli_rate, measure_route_rate)
    workload = f"`bayesgate classify -f`, {_FILE_LINE_COUNT:,} lines"
    baseline = Baseline("the batch route", route_rate)
    yield build_ratio_row(workload, "posts/s", cli_rate, baseline, min_ratio=0.6)


def measure_feature_vectors(context: SpeedContext) -> Iterator[ResultRow]:
    train, test = load_tabular_splits(context.data_directory, "wine")
    context.service.upload_and_train("wine", train.path)
    items = [{"features": row} for row in test.rows]
    bodies = [{"model": "wine", **item} for item in items]
    single_target = build_json_target(context.service, "/classify", bodies)
    batch_target = _build_batch_target(context, "wine", items)
    with context.run_baseline_server("GaussianNB", train.path) as url:
        load, sklearn = context.measure_median_loads(
            single_target, single_target.replace_server(url)
        )
        yield build_ratio_row(
            "One vector, wine",
            "requests/s",
            load.requests_per_second,
            Baseline("GaussianNB", sklearn.requests_per_second),
            min_ratio=5,
        )
        load, sklearn = context.measure_median_loads(batch_target, batch_target.replace_server(url))
        yield build_ratio_row(
            f"Batches of {_LARGE_BATCH_SIZE:,}, wine",
            "rows/s",
            load.requests_per_second * _LARGE_BATCH_SIZE,
            Baseline("GaussianNB", sklearn.requests_per_second * _LARGE_BATCH_SIZE),
            min_ratio=2,
        )


def _build_items(texts: Sequence[str]) -> list[dict[str, str]]:
    """Repeat `texts` before numbering them, so that the ids within a batch are distinct."""
    return build_new_posts(islice(cycle(texts), _ITEMS_PER_TARGET))


def _build_batch_target(
    context: SpeedContext,
    model: str,
    items: Sequence[Any],
    batch_size: int = _LARGE_BATCH_SIZE,
    **fields: Any,
) -> LoadTarget:
    """Return a target for /classify/batch whose bodies cycle through `items`.

    Large batches use one connection, which saturates a core. With more connections, the requests
    still in flight when wrk stops would not be counted.
    """
    item_cycle = cycle(items)
    bodies = [
        {"model": model, "items": list(islice(item_cycle, batch_size)), **fields}
        for _ in range(_ITEMS_PER_TARGET // batch_size)
    ]
    target = build_json_target(context.service, "/classify/batch", bodies)
    return replace(target, connection_count=1) if batch_size == _LARGE_BATCH_SIZE else target
