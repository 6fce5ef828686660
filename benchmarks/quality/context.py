"""State and helpers shared by the sections of one quality benchmark run."""

import hashlib
import json
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, cast

from benchmarks import baselines
from benchmarks.baselines import Predictor, Probabilities
from benchmarks.datasets import Splits, TextDataset, TextSample, load_text_splits
from benchmarks.service import Service

_RETRAIN_TIMEOUT_SECONDS = 300
STARTER_SOURCE_MARKER = "†"
# The label of each dataset's benign posts. The policy flags every other label.
BENIGN_LABELS = {
    "sms_spam": "ham",
    "youtube_spam": "ham",
    "davidson": "neither",
    "tweeteval_offensive": "not-offensive",
    "jigsaw_toxic": "not-toxic",
    "wiki_toxicity": "not-toxic",
    "cold": "safe",
    "germeval2018": "other",
    "lhsab_arabic": "normal",
    "rt_polarity": "positive",
    "surge": "not-toxic",
    "en_toxicr": "not-toxic",
}


class Partition[Item](NamedTuple):
    """Texts or predictions, partitioned by whether the true label is benign or flagged."""

    benign: list[Item]
    flagged: list[Item]


@dataclass(frozen=True)
class QualityContext:
    service: Service
    data_directory: Path
    selected_datasets: Sequence[str]  # Empty selects every dataset.
    include_baselines: bool
    cache_directory: Path
    plot_path: Path | None = None
    detoxify_post_count: int = 0  # Per dataset; 0 omits that baseline.
    metrics: dict[str, float] = field(default_factory=dict)
    _created_models: set[str] = field(default_factory=set)

    def filter_datasets(self, dataset_names: Iterable[str]) -> list[str]:
        if not self.selected_datasets:
            return list(dataset_names)
        return [name for name in dataset_names if name in self.selected_datasets]

    def load_splits(self, dataset_name: str) -> Splits[TextDataset]:
        return load_text_splits(self.data_directory, dataset_name)

    def record_metric(self, name: str, value: float, digits: int = 1) -> str:
        """Store `value` for the floor checks, and return it formatted as a table cell."""
        self.metrics[name] = value
        return f"{value:.{digits}f}"

    def create_model(
        self, model: str, dataset_name: str, samples: Iterable[TextSample], **options: Any
    ) -> Any:
        """Train `model` on `samples`, flag the dataset's non-benign labels; return the version."""
        samples = list(samples)
        self.service.upload_samples(model, samples)
        version = self.service.train_model(model, **options)
        if dataset_name in BENIGN_LABELS:
            flagged_labels = {sample.label for sample in samples} - {BENIGN_LABELS[dataset_name]}
            self.service.configure_model(model, policy={"flag": sorted(flagged_labels)})
        self._created_models.add(model)
        return version

    def ensure_model(self, dataset_name: str, **options: Any) -> str:
        """Return the name of a model of the whole training split, trained once per `options`."""
        suffixes = [f"{value or 'no'}-{name}" for name, value in options.items()]
        model = "-".join([dataset_name, *suffixes])
        if model not in self._created_models:
            self.create_model(model, dataset_name, self.load_splits(dataset_name).train, **options)
        return model

    def ensure_model_variants(self, dataset_names: Sequence[str]) -> Iterator[str]:
        """Yield two model names per selected dataset: with defaults, then without starters."""
        for dataset_name in self.filter_datasets(dataset_names):
            yield self.ensure_model(dataset_name)
            yield self.ensure_model(dataset_name, starters=[])

    def ensure_starter_model(self, *starters: str) -> str:
        """Return the name of a model that has only `starters` and no samples."""
        model = "-".join([*starters, "starter"])
        if model not in self._created_models:
            body = {"name": model, "starters": starters}
            self.service.send_request("POST", "/models", json=body)
            self._created_models.add(model)
        return model

    def predict_probabilities(self, model: str, texts: Sequence[str]) -> list[Probabilities]:
        predictions = self.service.classify_texts(model, texts)
        return [prediction["probabilities"] for prediction in predictions]

    def build_predictor(self, model: str) -> Predictor:
        return lambda texts: self.predict_probabilities(model, texts)

    def classify_partitioned(
        self, model: str, dataset_name: str, samples: Iterable[TextSample]
    ) -> Partition[Any]:
        """Return the predictions for the benign and the flagged `samples` separately."""
        texts = partition_texts(dataset_name, samples)
        return Partition(
            benign=self.service.classify_texts(model, texts.benign),
            flagged=self.service.classify_texts(model, texts.flagged),
        )

    def fetch_live_version(self, model: str) -> Any:
        version_number = self.service.get_json(f"/models/{model}")["live_version"]
        return self.service.get_json(f"/models/{model}/versions/{version_number}")

    def wait_for_retraining(self, model: str) -> Any:
        """Return the version trained on every sample, once it is serving or refused promotion."""
        deadline = time.monotonic() + _RETRAIN_TIMEOUT_SECONDS
        sample_count = self.service.get_json(f"/models/{model}")["samples"]
        while time.monotonic() < deadline:
            [newest] = self.service.get_json(f"/models/{model}/versions?limit=1")["items"]
            [prediction] = self.service.classify_texts(model, ["hello"])
            is_serving = prediction["version"] == newest["version"]
            if newest["samples"] == sample_count and (is_serving or newest["held_because"]):
                return newest
            time.sleep(0.1)
        raise TimeoutError(
            f"No version of {model} was trained on its {sample_count:,} samples "
            f"within {_RETRAIN_TIMEOUT_SECONDS} seconds."
        )

    def is_starter_source(self, dataset_name: str) -> bool:
        """Return whether a starter was trained on the dataset's training split."""
        starters = self.service.get_json("/starters")["items"]
        return any(
            source["name"] == dataset_name for starter in starters for source in starter["sources"]
        )

    def format_dataset_name(self, dataset_name: str) -> str:
        """Return `dataset_name`, followed by STARTER_SOURCE_MARKER if it is a starter's source."""
        if self.is_starter_source(dataset_name):
            return f"{dataset_name} {STARTER_SOURCE_MARKER}"
        return dataset_name

    def compute_cached[Result](self, key: object, compute: Callable[[], Result]) -> Result:
        """Return a baseline's result, recomputed only when `key` or baselines.py changes."""
        digest = hashlib.sha256(repr(key).encode() + Path(baselines.__file__).read_bytes())
        path = self.cache_directory / f"{digest.hexdigest()[:32]}.json"
        if not path.exists():
            self.cache_directory.mkdir(parents=True, exist_ok=True)
            path.write_text(json.dumps(compute()))
        return cast(Result, json.loads(path.read_text()))


def partition_texts(dataset_name: str, samples: Iterable[TextSample]) -> Partition[str]:
    texts = Partition[str](benign=[], flagged=[])
    for text, label in samples:
        if label == BENIGN_LABELS[dataset_name]:
            texts.benign.append(text)
        else:
            texts.flagged.append(text)
    return texts


def describe_promotion(version: Any) -> str:
    return "was promoted" if version["live"] else f"was not promoted ({version['held_because']})"
