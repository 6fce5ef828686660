"""Entry point of `python -m benchmarks.sparse DATA`: accuracy, time and memory on sparse counts."""

import json
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import click
import numpy as np
from sklearn.feature_extraction import DictVectorizer
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.naive_bayes import MultinomialNB

from benchmarks.datasets import data_argument, load_text_splits
from benchmarks.markdown import print_table
from benchmarks.processes import measure_seconds
from benchmarks.service import run_service

_COLUMNS_PER_ROW = 10  # The number of columns grows with the number of rows.
_VALUES_PER_ROW = 100
_INFORMATIVE_COLUMN_COUNT = 1000
_INFORMATIVE_VALUES_PER_ROW = 5


@click.command(context_settings={"show_default": True})
@data_argument
@click.option(
    "--rows",
    "row_counts",
    multiple=True,
    default=(10_000, 100_000),
    help="Sizes of the scale runs.",
)
def main(data_directory: Path, row_counts: tuple[int, ...]) -> None:
    """Train on rt_polarity in DATA as word counts, and on synthetic svmlight files."""
    print_table(
        "rt_polarity as word counts",
        ["Algorithm", "Event model", "Accuracy", "Largest difference from MultinomialNB"],
        _compare_on_word_counts(data_directory),
    )
    print_table(
        "Sparse scale",
        ["Rows", "Features", "Upload, s", "Training, s", "µs a value", "Peak RSS, MB", "Accuracy"],
        map(_measure_scale, row_counts),
    )


def _compare_on_word_counts(data_directory: Path) -> Iterator[list[str]]:
    train, test = load_text_splits(data_directory, "rt_polarity")
    tokenize = CountVectorizer().build_analyzer()
    train_counts = [Counter(tokenize(text)) for text in train.texts]
    test_counts = [Counter(tokenize(text)) for text in test.texts]
    vectorizer = DictVectorizer()
    reference = MultinomialNB().fit(vectorizer.fit_transform(train_counts), train.labels)
    expected = reference.predict_proba(vectorizer.transform(test_counts))
    with run_service() as service:
        records = [
            {"features": counts, "label": label}
            for counts, label in zip(train_counts, train.labels, strict=True)
        ]
        service.send_request("POST", "/models/counts/samples", content=json.dumps(records))
        for algorithm in ("auto", "multinomial"):
            version = service.train_model("counts", algorithm=algorithm)
            results = service.classify_items("counts", [{"features": row} for row in test_counts])
            accuracy = np.mean(np.array([result["label"] for result in results]) == test.labels)
            actual = [
                list(map(result["probabilities"].get, reference.classes_)) for result in results
            ]
            difference = np.abs(actual - expected).max()
            event_model = version["features"]["event_model"]
            yield [algorithm, event_model, f"{accuracy:.1%}", f"{difference:.1e}"]


def _measure_scale(row_count: int) -> list[str]:
    """Upload and train on a new server. The memory is the total of all its processes."""
    with run_service() as service:
        path = service.temporary_directory / "sparse.svm"
        _write_svmlight_file(path, row_count)
        with service.server.sample_memory() as megabytes:
            upload_seconds = measure_seconds(service.upload_file, "wide", path)
            training_seconds = measure_seconds(service.train_model, "wide")
            service.classify_items("wide", [{"features": {"0": 1}}])
        version = service.get_json("/models/wide/versions/1")
    microseconds = 1e6 * (upload_seconds + training_seconds) / (row_count * _VALUES_PER_ROW)
    return [
        f"{version['samples']:,}",
        f"{version['features']['count']:,}",
        f"{upload_seconds:.1f}",
        f"{training_seconds:.1f}",
        f"{microseconds:.1f}",
        f"{max(megabytes):,.0f}",
        f"{version['metrics']['accuracy']:.1%}",
    ]


def _write_svmlight_file(path: Path, row_count: int) -> None:
    """Write random counts. A row's first columns are even or odd according to its label."""
    rng = np.random.default_rng(0)
    noise_column_count = row_count * _COLUMNS_PER_ROW - _INFORMATIVE_COLUMN_COUNT
    noise_count = _VALUES_PER_ROW - _INFORMATIVE_VALUES_PER_ROW
    with path.open("w") as file:
        for label in rng.integers(2, size=row_count).tolist():
            informative = rng.choice(
                _INFORMATIVE_COLUMN_COUNT // 2, _INFORMATIVE_VALUES_PER_ROW, replace=False
            )
            noise = rng.choice(noise_column_count, noise_count, replace=False)
            indices = np.concatenate([2 * informative + label, _INFORMATIVE_COLUMN_COUNT + noise])
            counts = rng.integers(1, 4, _VALUES_PER_ROW)
            pairs = zip(sorted(indices.tolist()), counts.tolist(), strict=True)
            print(label, *(f"{index}:{count}" for index, count in pairs), file=file)


if __name__ == "__main__":
    main()
