"""Measure how corrections generalize to similar posts, their latency and their side effects."""

import random
import time
from collections.abc import Sequence

from benchmarks.datasets import TextSample
from benchmarks.markdown import print_table
from benchmarks.quality.context import QualityContext, describe_promotion
from benchmarks.quality.metrics import compute_accuracy

_MODEL = "corrected"
_CORRECTION_COUNT = 40


def measure_corrections(context: QualityContext) -> None:
    train, test = context.load_splits("germeval2018")
    context.service.upload_and_train(_MODEL, train.path)
    rng = random.Random(0)

    def measure_accuracy(samples: Sequence[TextSample]) -> float:
        probabilities = context.predict_probabilities(_MODEL, [sample.text for sample in samples])
        return compute_accuracy(probabilities, [sample.label for sample in samples])

    predictions = context.service.classify_texts(_MODEL, test.texts)
    misclassified = [
        sample
        for sample, prediction in zip(test, predictions, strict=True)
        if prediction["label"] != sample.label and len(sample.text.split()) > 1
    ]
    corrections = rng.sample(misclassified, _CORRECTION_COUNT)
    training_words = " ".join(train.texts).split()
    sample_groups = {
        "Corrected posts": corrections,
        "With a word dropped": [
            TextSample(_drop_random_word(text, rng), label) for text, label in corrections
        ],
        "With a word added": [
            TextSample(f"{text} {rng.choice(training_words)}", label) for text, label in corrections
        ],
        "All other test posts": [sample for sample in test if sample not in corrections],
    }
    initial_accuracy = {name: measure_accuracy(samples) for name, samples in sample_groups.items()}

    context.service.submit_corrections(_MODEL, corrections)
    start_time = time.perf_counter()
    version = context.wait_for_retraining(_MODEL)
    elapsed_seconds = time.perf_counter() - start_time

    rows = (
        [
            name,
            f"{initial_accuracy[name]:.1f}",
            context.record_metric(f"corrections, {name.lower()}", measure_accuracy(samples)),
        ]
        for name, samples in sample_groups.items()
    )
    title = f"{_CORRECTION_COUNT} corrections on germeval2018: accuracy"
    print_table(title, ["Posts", "Before", "After"], rows)
    outcome = describe_promotion(version)
    print(f"\nThe new version {outcome} {elapsed_seconds:.1f} s after the last correction.")


def _drop_random_word(text: str, rng: random.Random) -> str:
    words = text.split()
    del words[rng.randrange(len(words))]
    return " ".join(words)
