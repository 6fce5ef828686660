"""Load datasets from `KIND/NAME/{train,test}.csv`, where KIND is `text`, `unseen` or `tables`."""

import csv
import random
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import click

type FeatureValue = float | str | None

data_argument = click.argument(
    "data_directory",
    metavar="DATA",
    type=click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path),
)


class TextSample(NamedTuple):
    text: str
    label: str


@dataclass(frozen=True)
class TextDataset:
    path: Path
    texts: list[str]
    labels: list[str]

    def __iter__(self) -> Iterator[TextSample]:
        return map(TextSample, self.texts, self.labels, strict=True)

    def get_shuffled_samples(self, seed: int = 0) -> list[TextSample]:
        return random.Random(seed).sample(list(self), len(self.texts))


@dataclass(frozen=True)
class TabularDataset:
    path: Path
    rows: list[list[FeatureValue]]
    labels: list[str]


class Splits[Dataset](NamedTuple):
    train: Dataset
    test: Dataset


def read_csv_records(path: Path) -> list[dict[str, str]]:
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def read_text_dataset(path: Path) -> TextDataset:
    records = read_csv_records(path)
    texts = [record["text"] for record in records]
    labels = [record["label"] for record in records]
    return TextDataset(path, texts, labels)


def read_tabular_dataset(path: Path) -> TabularDataset:
    records = read_csv_records(path)
    labels = [record.pop("label") for record in records]
    rows = [[_parse_feature_value(cell) for cell in record.values()] for record in records]
    return TabularDataset(path, rows, labels)


def load_text_splits(data_directory: Path, dataset_name: str) -> Splits[TextDataset]:
    directory = data_directory / "unseen" / dataset_name
    if not directory.exists():
        directory = data_directory / "text" / dataset_name
    return Splits(
        train=read_text_dataset(directory / "train.csv"),
        test=read_text_dataset(directory / "test.csv"),
    )


def load_tabular_splits(data_directory: Path, dataset_name: str) -> Splits[TabularDataset]:
    directory = data_directory / "tables" / dataset_name
    return Splits(
        train=read_tabular_dataset(directory / "train.csv"),
        test=read_tabular_dataset(directory / "test.csv"),
    )


def write_synthetic_dataset(source: TextDataset, row_count: int, output_path: Path) -> Path:
    """Write `row_count` posts recombined from `source` as CSV, and return `output_path`.

    Each post joins the halves of two posts with the same label around a word spliced from both.
    The splice keeps adding new words and bigrams, so the vocabulary grows as it does in real data.
    """
    rng = random.Random(row_count)
    word_lists_by_label = defaultdict(list)
    for text, label in source:
        if words := text.split():
            word_lists_by_label[label].append(words)
    with output_path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["text", "label"])
        for label in rng.choices(source.labels, k=row_count):
            first, second = rng.choices(word_lists_by_label[label], k=2)
            spliced_word = rng.choice(first)[:4] + rng.choice(second)[-4:]
            words = [*first[: len(first) // 2], spliced_word, *second[len(second) // 2 :]]
            writer.writerow([" ".join(words), label])
    return output_path


def _parse_feature_value(cell: str) -> FeatureValue:
    if cell in ("", "?", "NA"):
        return None
    try:
        return float(cell)
    except ValueError:
        return cell
