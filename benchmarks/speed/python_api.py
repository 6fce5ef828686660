"""Compare `load_model` with a scikit-learn pipeline, and `Client` with the route that it calls."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import cycle, islice

from sklearn.feature_extraction.text import CountVectorizer
from sklearn.naive_bayes import MultinomialNB
from sklearn.pipeline import make_pipeline

from bayesgate import Client, load_model
from benchmarks.load import build_json_target
from benchmarks.processes import measure_seconds
from benchmarks.speed.context import SpeedContext
from benchmarks.speed.report import Baseline, ResultRow, build_ratio_row

_POST_COUNTS = (5_000, 50_000)
_BATCH_SIZE = 1000


def measure_python_api(context: SpeedContext) -> Iterator[ResultRow]:
    service = context.service
    train, test = context.ensure_default_model("davidson")
    pipeline = make_pipeline(CountVectorizer(), MultinomialNB()).fit(train.texts, train.labels)
    export_path = service.temporary_directory / "davidson.bayesgate"
    body = {"model": "davidson", "items": [{"text": text} for text in test.texts[:_BATCH_SIZE]]}
    target = replace(build_json_target(service, "/classify/batch", [body]), connection_count=1)
    route = Baseline("the route", context.measure_load(target).requests_per_second * _BATCH_SIZE)
    with Client(service.server.url, service.admin_key, trust_env=False) as client:
        client.export_version("davidson", export_path)
        model = load_model(export_path)
        model.predict(test.texts[:1])  # Loads the kernels.
        for post_count in _POST_COUNTS:
            texts = list(islice(cycle(test.texts), post_count))
            local_rate, sklearn_rate, client_rate = context.measure_medians(
                partial(_measure_rate, model.predict, texts),
                partial(_measure_rate, pipeline.predict, texts),
                partial(_measure_rate, partial(client.classify_batch, "davidson"), texts),
            )
            sklearn = Baseline("CountVectorizer and MultinomialNB", sklearn_rate)
            workload = f"`load_model(...).predict`, {post_count:,} posts"
            yield build_ratio_row(workload, "posts/s", local_rate, sklearn, min_ratio=3)
            workload = f"`Client.classify_batch`, {post_count:,} posts"
            yield build_ratio_row(workload, "posts/s", client_rate, route)


def _measure_rate(predict: Callable[[list[str]], object], texts: list[str]) -> float:
    return len(texts) / measure_seconds(predict, texts)
