"""Compare the time from a training request to a live version with the baselines' fit time."""

from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

from sklearn.feature_extraction.text import CountVectorizer
from sklearn.model_selection import cross_val_predict
from sklearn.naive_bayes import MultinomialNB
from sklearn.svm import LinearSVC

from benchmarks import baselines
from benchmarks.datasets import TextDataset, load_text_splits, write_synthetic_dataset
from benchmarks.processes import measure_seconds
from benchmarks.service import run_service
from benchmarks.speed.context import SpeedContext
from benchmarks.speed.report import Baseline, ResultRow, build_limit_row, build_ratio_row

_FOLD_COUNT = 3


class _TrainingCost(NamedTuple):
    seconds: float
    peak_megabytes: float


def measure_default_training(context: SpeedContext) -> Iterator[ResultRow]:
    for name in ("davidson", "jigsaw_toxic"):
        train = context.ensure_default_model(name).train
        seconds, fasttext_seconds = context.measure_medians(
            partial(measure_seconds, context.service.train_model, name),
            partial(_time_fasttext_training, train),
        )
        baseline = Baseline("fastText", fasttext_seconds)
        yield build_ratio_row(f"Training, {name}", "s", seconds, baseline, max_ratio=0.5)


def measure_multinomial_training(context: SpeedContext) -> Iterator[ResultRow]:
    train = load_text_splits(context.data_directory, "davidson").train
    context.service.upload_and_train(
        "multinomial", train.path, algorithm="multinomial", evaluation={"folds": _FOLD_COUNT}
    )
    seconds, sklearn_seconds = context.measure_medians(
        lambda: measure_seconds(context.service.train_model, "multinomial"),
        lambda: measure_seconds(_cross_validate_and_fit, CountVectorizer(), MultinomialNB(), train),
    )
    workload = f"Training multinomial, {_FOLD_COUNT} folds"
    baseline = Baseline("MultinomialNB", sklearn_seconds)
    yield build_ratio_row(workload, "s", seconds, baseline, max_ratio=1)


def measure_many_label_training(context: SpeedContext) -> Iterator[ResultRow]:
    train = load_text_splits(context.data_directory, "banking77").train
    context.ensure_default_model("davidson")  # Excludes the worker's startup from the timing.
    context.service.upload_file("banking77", train.path)
    seconds = measure_seconds(
        context.service.train_model, "banking77", evaluation={"folds": _FOLD_COUNT}
    )
    vectorizer = baselines.build_tfidf_vectorizer(train)
    sklearn_seconds = measure_seconds(_cross_validate_and_fit, vectorizer, LinearSVC(), train)
    workload = f"Training banking77, {_FOLD_COUNT} folds, one run"
    baseline = Baseline("TF-IDF + linear SVM", sklearn_seconds)
    yield build_ratio_row(workload, "s", seconds, baseline, max_ratio=1)


def measure_large_training(context: SpeedContext) -> Iterator[ResultRow]:
    train = load_text_splits(context.data_directory, "davidson").train
    small = _measure_synthetic_training(context, train, context.large_count // 10)
    large = _measure_synthetic_training(context, train, context.large_count)
    workload = f"Training on {context.large_count:,} posts"
    baseline = Baseline("a tenth of them", small.seconds)
    yield build_ratio_row(f"{workload}, one run", "s", large.seconds, baseline, max_ratio=12)
    yield build_limit_row(
        f"{workload}, peak memory of all processes", "MB", large.peak_megabytes, limit=2000
    )


def _time_fasttext_training(dataset: TextDataset) -> float:
    return baselines.FastTextPredictor(dataset).training_seconds


def _cross_validate_and_fit(vectorizer: Any, estimator: Any, dataset: TextDataset) -> None:
    """Cross-validate, then fit on all rows. Vectorizing only once favors the baseline."""
    matrix = vectorizer.fit_transform(dataset.texts)
    cross_val_predict(estimator, matrix, dataset.labels, cv=_FOLD_COUNT)
    estimator.fit(matrix, dataset.labels)


def _measure_synthetic_training(
    context: SpeedContext, source: TextDataset, row_count: int
) -> _TrainingCost:
    """Train on `row_count` synthetic posts on a new server, so no other model uses memory."""
    with run_service(core=context.core) as service:
        directory = service.temporary_directory
        warmup_path = write_synthetic_dataset(source, 100, directory / "warmup.csv")
        service.upload_and_train("warmup", warmup_path)
        large_path = write_synthetic_dataset(source, row_count, directory / "large.csv")
        service.upload_file("large", large_path)
        with service.server.sample_memory() as megabytes:
            seconds = measure_seconds(service.train_model, "large")
    return _TrainingCost(seconds, max(megabytes))
