"""Score the test splits of ten text datasets, one 77-label dataset and seven tabular datasets."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from statistics import fmean
from typing import Any

import numpy as np
from sklearn.metrics import accuracy_score
from sklearn.naive_bayes import CategoricalNB, GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC

from benchmarks import baselines
from benchmarks.datasets import FeatureValue, TabularDataset, TextDataset, load_tabular_splits
from benchmarks.markdown import print_table
from benchmarks.quality.context import STARTER_SOURCE_MARKER, QualityContext
from benchmarks.quality.metrics import Metrics, compute_accuracy, compute_metrics

_FIRST_RELEASE_AUC = {
    "sms_spam": 99.9,
    "youtube_spam": 99.2,
    "davidson": 93.6,
    "tweeteval_offensive": 83.9,
    "jigsaw_toxic": 97.3,
    "wiki_toxicity": 76.3,
    "cold": 88.3,
    "germeval2018": 80.9,
    "lhsab_arabic": 88.9,
    "rt_polarity": 87.8,
}
TEXT_DATASETS = tuple(_FIRST_RELEASE_AUC)
_NUMERIC_DATASETS = ("iris", "wine", "breast_cancer")
TABULAR_DATASETS = (*_NUMERIC_DATASETS, "penguins", "mushroom", "adult", "titanic")

_BASELINE_VARIANTS: dict[str, list[Callable[[TextDataset], baselines.Predictor]]] = {
    "MultinomialNB": [baselines.fit_multinomial_nb],
    "fastText": [
        baselines.FastTextPredictor,
        partial(baselines.FastTextPredictor, use_subwords=False),
    ],
    "TF-IDF + LR": [
        baselines.fit_tfidf_logistic_regression,
        partial(baselines.fit_tfidf_logistic_regression, balanced=True),
    ],
}


def measure_text_datasets(context: QualityContext) -> None:
    baseline_names = list(_BASELINE_VARIANTS) if context.include_baselines else []

    def generate_rows() -> Iterator[list[str]]:
        metric_rows = []
        for name in context.filter_datasets(TEXT_DATASETS):
            train, test = context.load_splits(name)
            default = _evaluate_service(context, name, test)
            tuned_metrics = _evaluate_service(context, name, test, priors="tuned")
            row = [default, tuned_metrics]
            row += [
                _evaluate_baseline(context, baseline, train, test) for baseline in baseline_names
            ]
            metric_rows.append(row)
            context.record_metric(f"{name}: AUC", default["auc"])
            context.record_metric(f"{name}: macro-F1", default["macro_f1"])
            cells = [_format_mean_metrics([metrics]) for metrics in row]
            yield [context.format_dataset_name(name), *cells]
        columns = list(zip(*metric_rows, strict=True))
        defaults, tuned_results, *_ = columns
        context.record_metric("mean AUC", fmean(metrics["auc"] for metrics in defaults))
        context.record_metric(
            "mean tuned macro-F1", fmean(metrics["macro_f1"] for metrics in tuned_results)
        )
        context.record_metric(
            "mean calibration error", fmean(metrics["calibration_error"] for metrics in defaults)
        )
        yield ["**Mean**", *map(_format_mean_metrics, columns)]

    print_table(
        "Posts: macro-F1 / AUC / calibration error (each baseline metric is its best variant's)",
        ["Set", "bayesgate", "with tuned priors", *baseline_names],
        generate_rows(),
    )
    print(f"\n{STARTER_SOURCE_MARKER} A starter was trained on the training split.")


def measure_starter_gain(context: QualityContext) -> None:
    def generate_rows() -> Iterator[list[str]]:
        for name in context.filter_datasets(TEXT_DATASETS):
            test = context.load_splits(name).test
            without_starters = _evaluate_service(context, name, test, starters=[])
            default = _evaluate_service(context, name, test)
            used_starters = context.fetch_live_version(context.ensure_model(name))["starters"]
            prefix = f"{name} without starters"
            context.record_metric(f"{prefix}: macro-F1", without_starters["macro_f1"])
            yield [
                context.format_dataset_name(name),
                f"{_FIRST_RELEASE_AUC[name]:.1f}",
                context.record_metric(f"{prefix}: AUC", without_starters["auc"]),
                f"{default['auc']:.1f}",
                f"{default['auc'] - _FIRST_RELEASE_AUC[name]:+.1f}",
                ", ".join(used_starters["names"]) if used_starters else "none",
            ]

    header = ["Set", "0.1.0", "`starters: []`", "Defaults", "Since 0.1.0", "Starters used"]
    print_table("AUC with and without starters", header, generate_rows())


def measure_many_labels(context: QualityContext) -> None:
    train, test = context.load_splits("banking77")

    def evaluate_linear_svm() -> float:
        pipeline = make_pipeline(baselines.build_tfidf_vectorizer(train), LinearSVC())
        pipeline.fit(train.texts, train.labels)
        return 100 * float(pipeline.score(test.texts, test.labels))

    probabilities = context.predict_probabilities(context.ensure_model("banking77"), test.texts)
    accuracies = {"bayesgate": compute_accuracy(probabilities, test.labels)}
    if context.include_baselines:
        predictor = baselines.fit_multinomial_nb(train)
        accuracies["MultinomialNB"] = compute_accuracy(predictor(test.texts), test.labels)
        accuracies["TF-IDF + linear SVM"] = context.compute_cached(
            ("svm", train, test), evaluate_linear_svm
        )
    cells = [f"{accuracy:.1f}" for accuracy in accuracies.values()]
    print_table("77 labels: accuracy", ["Set", *accuracies], [["banking77", *cells]])


def measure_tabular_datasets(context: QualityContext) -> None:
    def generate_rows() -> Iterator[list[str]]:
        accuracy_rows = []
        for name in context.filter_datasets(TABULAR_DATASETS):
            train, test = load_tabular_splits(context.data_directory, name)
            context.service.upload_and_train(name, train.path)
            items = [{"features": row} for row in test.rows]
            predictions = context.service.classify_items(name, items)
            probabilities = [prediction["probabilities"] for prediction in predictions]
            service_accuracy = compute_accuracy(probabilities, test.labels)
            context.record_metric(f"{name}: accuracy", service_accuracy)
            accuracies = [service_accuracy]
            if context.include_baselines:
                is_numeric = name in _NUMERIC_DATASETS
                evaluate = _evaluate_gaussian_nb if is_numeric else _evaluate_categorical_nb
                accuracies.append(evaluate(train, test))
            accuracy_rows.append(accuracies)
            yield [name, str(len(test.rows)), *(f"{accuracy:.1f}" for accuracy in accuracies)]
        columns = zip(*accuracy_rows, strict=True)
        yield ["**Mean**", "", *(f"{fmean(column):.1f}" for column in columns)]

    baseline_names = ["GaussianNB or CategoricalNB"] if context.include_baselines else []
    header = ["Set", "Test rows", "bayesgate", *baseline_names]
    print_table("Tables: accuracy", header, generate_rows())


def _evaluate_service(
    context: QualityContext, dataset_name: str, test: TextDataset, **options: Any
) -> Metrics:
    model = context.ensure_model(dataset_name, **options)
    return compute_metrics(context.predict_probabilities(model, test.texts), test.labels)


def _evaluate_baseline(
    context: QualityContext, baseline_name: str, train: TextDataset, test: TextDataset
) -> Metrics:
    """Return the best value of each metric over the baseline's variants."""

    def evaluate_variants() -> list[Metrics]:
        predictors = (fit_variant(train) for fit_variant in _BASELINE_VARIANTS[baseline_name])
        return [compute_metrics(predictor(test.texts), test.labels) for predictor in predictors]

    variants = context.compute_cached((baseline_name, train, test), evaluate_variants)
    return Metrics(
        macro_f1=max(metrics["macro_f1"] for metrics in variants),
        auc=max(metrics["auc"] for metrics in variants),
        calibration_error=min(metrics["calibration_error"] for metrics in variants),
    )


def _format_mean_metrics(results: Sequence[Metrics]) -> str:
    rows = [[result["macro_f1"], result["auc"], result["calibration_error"]] for result in results]
    return " / ".join(f"{mean:.1f}" for mean in np.mean(rows, axis=0))


def _evaluate_gaussian_nb(train: TabularDataset, test: TabularDataset) -> float:
    predictor = baselines.fit_estimator(GaussianNB(), train.rows, train.labels)
    return compute_accuracy(predictor(test.rows), test.labels)


def _evaluate_categorical_nb(train: TabularDataset, test: TabularDataset) -> float:
    """Return the accuracy of CategoricalNB on the columns encoded by `_encode_column`."""
    train_count = len(train.rows)
    columns = zip(*train.rows, *test.rows, strict=True)
    codes = np.array([_encode_column(column, train_count) for column in columns]).T
    estimator = CategoricalNB(min_categories=codes.max(axis=0) + 1)
    estimator.fit(codes[:train_count], train.labels)
    return 100 * float(accuracy_score(test.labels, estimator.predict(codes[train_count:])))


def _encode_column(column: Sequence[FeatureValue], train_count: int) -> list[int]:
    """Return a category index per value. A missing value is a category of its own.

    Numbers are binned by the deciles of the first `train_count` values.
    """
    numbers = [value for value in column[:train_count] if isinstance(value, float)]
    deciles = np.unique(np.quantile(numbers or [0], np.arange(1, 10) / 10))
    categories = [
        np.digitize(value, deciles) if isinstance(value, float) else value for value in column
    ]
    indices = {category: index for index, category in enumerate(dict.fromkeys(categories))}
    return [indices[category] for category in categories]
