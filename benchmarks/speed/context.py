"""State and helpers shared by the sections of one speed benchmark run."""

import random
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from statistics import median
from typing import NamedTuple

from benchmarks.datasets import Splits, TextDataset, load_text_splits
from benchmarks.load import LoadResult, LoadTarget, measure_load_during
from benchmarks.processes import run_server
from benchmarks.service import Service

FLAGGED_LABELS = {
    "davidson": ["hate", "offensive"],
    "jigsaw_toxic": ["toxic"],
    "cold": ["offensive"],
    "germeval2018": ["offense"],
    "lhsab_arabic": ["abusive", "hate"],
}
_CORRECTION_COUNT = 200
_RULE_COUNT = 500
_ABUSE_FRACTION = 0.05


class Deployment(NamedTuple):
    model: str
    training_path: Path
    traffic: list[str]  # Test posts, of which at most _ABUSE_FRACTION are abusive.


@dataclass(frozen=True)
class SpeedContext:
    service: Service
    data_directory: Path
    core: int
    load_seconds: float
    round_count: int
    large_count: int
    _created_models: set[str] = field(default_factory=set)

    def ensure_default_model(self, dataset_name: str) -> Splits[TextDataset]:
        """Create the model `dataset_name` once, with defaults and a policy; return the splits."""
        splits = load_text_splits(self.data_directory, dataset_name)
        if dataset_name not in self._created_models:
            self.service.upload_and_train(dataset_name, splits.train.path)
            policy = {"flag": FLAGGED_LABELS[dataset_name]}
            self.service.configure_model(dataset_name, policy=policy)
            self._created_models.add(dataset_name)
        return splits

    def ensure_deployment(self, dataset_name: str) -> Deployment:
        """Create a model once with a starter, a policy, the queue, corrections and rules."""
        train, test = load_text_splits(self.data_directory, dataset_name)
        model = f"{dataset_name}-deployed"
        flagged_labels = FLAGGED_LABELS[dataset_name]
        if model not in self._created_models:
            self.service.upload_file(model, train.path)
            self.service.train_model(model, starters=["toxicity"])
            policy = {"flag": flagged_labels}
            self.service.configure_model(model, policy=policy, review_queue=True, auto_train=False)
            corrections = random.Random(0).sample(list(train), _CORRECTION_COUNT)
            self.service.submit_corrections(model, corrections)
            self.service.train_model(model)
            self.service.configure_model(model, auto_train=True)
            body = {"rules": _generate_rules(train)}
            self.service.send_request("PUT", f"/models/{model}/rules", json=body)
            self._created_models.add(model)
        benign_texts = [text for text, label in test if label not in flagged_labels]
        abusive_texts = [text for text, label in test if label in flagged_labels]
        abusive_count = round(len(benign_texts) * _ABUSE_FRACTION / (1 - _ABUSE_FRACTION))
        traffic = benign_texts + abusive_texts[:abusive_count]
        random.Random(1).shuffle(traffic)
        return Deployment(model, train.path, traffic)

    @contextmanager
    def run_baseline_server(self, baseline_name: str, training_path: Path) -> Iterator[str]:
        """Serve a baseline on the service's core, and yield its URL."""
        module = "benchmarks.speed.baseline_server"
        command = [sys.executable, "-m", module, baseline_name, str(training_path)]
        with run_server(command, core=self.core) as server:
            yield server.url

    def measure_medians(self, *measurements: Callable[[], float]) -> list[float]:
        return [median(results) for results in self._run_interleaved(*measurements)]

    def measure_load(self, target: LoadTarget) -> LoadResult:
        """Run wrk against `target` once, for `load_seconds`."""
        return measure_load_during(target, lambda: time.sleep(self.load_seconds))

    def measure_median_loads(self, *targets: LoadTarget) -> list[LoadResult]:
        measurements = [partial(self.measure_load, target) for target in targets]
        return [
            LoadResult(
                requests_per_second=median(result.requests_per_second for result in results),
                p99_ms=median(result.p99_ms for result in results),
            )
            for results in self._run_interleaved(*measurements)
        ]

    def _run_interleaved[Result](
        self, *measurements: Callable[[], Result]
    ) -> list[tuple[Result, ...]]:
        """Return `round_count` results per measurement, interleaved to share machine noise."""
        rounds = [[measure() for measure in measurements] for _ in range(self.round_count)]
        return list(zip(*rounds, strict=True))


def _generate_rules(dataset: TextDataset) -> list[dict[str, str]]:
    """Return domain rules, and word and phrase rules from the dataset's rare words.

    The words come from `dataset` so that some rules match.
    """
    word_counts = Counter(
        word for text in dataset.texts for word in text.lower().split() if word.isalpha()
    )
    rare_words = [word for word, count in word_counts.items() if count == 1 and 3 < len(word) < 30]
    rules = []
    for index, word in enumerate(random.Random(0).sample(rare_words, _RULE_COUNT)):
        variants = [
            {"word": word, "action": "block"},
            {"word": f"{word} again", "action": "review"},
            {"word": word, "action": "ignore"},
            {"domain": f"shop{index}.example", "action": "block"},
        ]
        rules.append(variants[index % len(variants)])
    return rules
