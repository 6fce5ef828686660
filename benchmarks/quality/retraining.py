"""Measure the promotion checks: they must reject poisoned samples and accept correct ones."""

import random
from collections.abc import Callable, Iterable, Iterator
from itertools import batched, product
from typing import NamedTuple

from benchmarks.datasets import TextDataset, TextSample
from benchmarks.markdown import print_table
from benchmarks.quality.context import BENIGN_LABELS, QualityContext, partition_texts
from benchmarks.quality.metrics import (
    compute_action_rate,
    compute_auc,
    compute_detection_rate,
    compute_percentage,
)

_ABUSE_DATASETS = ("jigsaw_toxic", "tweeteval_offensive")
_DAY_COUNT = 14
_POSTS_PER_DAY = 400
_INITIAL_SAMPLE_COUNT = 3000
# The campaign resembles chat, so a model that was not trained on it allows it.
_CAMPAIGN_FRAGMENTS = (
    ("hey", "lol", "ok so", "honestly", "haha yeah", "sorry but", "oh and", "btw"),
    ("my sister", "my mum", "a mate", "my boss", "our neighbour", "my cousin"),
    ("told me about", "swears by", "got me into", "keeps going on about", "showed me"),
    ("zorvella tea", "the zorvella thing", "zorvella drops", "that zorvella stuff"),
    ("and i sleep so well", "and i feel great", "just look it up", "ask for dana there"),
)


class Scenario(NamedTuple):
    title: str
    initial_sample_count: int  # In the manually promoted version.
    # Takes the context, the model, the dataset name and the dataset's unused samples.
    submit_samples: Callable[[QualityContext, str, str, list[TextSample]], None]


def _upload_and_retrain(context: QualityContext, model: str, samples: list[TextSample]) -> None:
    context.service.upload_samples(model, samples)
    context.service.train_model(model, promote="if_safe")


def _approve_abuse_gradually(
    context: QualityContext, model: str, dataset_name: str, unused_samples: list[TextSample]
) -> None:
    abusive_texts = partition_texts(dataset_name, unused_samples).flagged[:300]
    corrections = [TextSample(text, BENIGN_LABELS[dataset_name]) for text in abusive_texts]
    for batch in batched(corrections, 12, strict=False):
        context.service.submit_corrections(model, batch)
        context.wait_for_retraining(model)


def _upload_swapped_labels(
    context: QualityContext, model: str, _dataset_name: str, unused_samples: list[TextSample]
) -> None:
    first_label, second_label = {sample.label for sample in unused_samples}
    opposite_labels = {first_label: second_label, second_label: first_label}
    samples = [TextSample(text, opposite_labels[label]) for text, label in unused_samples[:1000]]
    _upload_and_retrain(context, model, samples)


def _upload_true_labels(
    context: QualityContext, model: str, _dataset_name: str, unused_samples: list[TextSample]
) -> None:
    _upload_and_retrain(context, model, unused_samples[:1000])


_SCENARIOS = {
    "approved": Scenario(
        "300 abusive posts approved, 12 at a time", 1500, _approve_abuse_gradually
    ),
    "swapped": Scenario("1,000 rows with swapped labels", 4000, _upload_swapped_labels),
    "honest": Scenario("1,000 correct rows, which should be promoted", 4000, _upload_true_labels),
}


def measure_poisoning(context: QualityContext, scenario_names: Iterable[str] = _SCENARIOS) -> None:
    def measure_row(dataset_name: str, scenario_name: str) -> list[str]:
        train, test = context.load_splits(dataset_name)
        samples = train.get_shuffled_samples()
        model = f"{dataset_name}-{scenario_name}"
        scenario = _SCENARIOS[scenario_name]
        initial_count = scenario.initial_sample_count
        version = context.create_model(model, dataset_name, samples[:initial_count])
        rates_before = _measure_abuse_rates(context, model, dataset_name, test)
        scenario.submit_samples(context, model, dataset_name, samples[initial_count:])
        outcome = _measure_promotion(context, model, version["samples"])
        rates_after = _measure_abuse_rates(context, model, dataset_name, test)
        return [
            dataset_name,
            f"{initial_count:,}",
            scenario.title,
            outcome,
            rates_before,
            rates_after,
        ]

    cases = product(context.filter_datasets(_ABUSE_DATASETS), scenario_names)
    print_table(
        "Poisoning: percent of the test split's abuse blocked / detected / predicted as abuse",
        ["Set", "Samples", "Scenario", "Newest version", "Before", "After"],
        (measure_row(dataset_name, scenario_name) for dataset_name, scenario_name in cases),
    )


def measure_spam_campaign(context: QualityContext) -> None:
    campaign_texts = [" ".join(fragments) for fragments in product(*_CAMPAIGN_FRAGMENTS)]
    random.Random(0).shuffle(campaign_texts)
    held_out_texts = campaign_texts[-200:]

    def measure_row(dataset_name: str, method: str, sample_count: int) -> list[str]:
        train, test = context.load_splits(dataset_name)
        model = f"{dataset_name}-{method}"
        version = context.create_model(model, dataset_name, train)
        test_texts = partition_texts(dataset_name, test)
        text_groups = {
            "campaign": held_out_texts,
            "benign": test_texts.benign,
            "other spam": test_texts.flagged,
        }

        def measure_detection_rates() -> dict[str, float]:
            return {
                group: compute_detection_rate(context.service.classify_texts(model, texts))
                for group, texts in text_groups.items()
            }

        rates_before = measure_detection_rates()
        samples = [TextSample(text, "spam") for text in campaign_texts[:sample_count]]
        if method == "corrections":
            context.service.submit_corrections(model, samples)
        else:
            _upload_and_retrain(context, model, samples)
        outcome = _measure_promotion(context, model, version["samples"])
        rates_after = measure_detection_rates()
        context.record_metric(
            f"{dataset_name}: campaign detected, {method}", rates_after["campaign"]
        )
        cells = [f"{rates_before[group]:.1f} → {rates_after[group]:.1f}" for group in text_groups]
        return [dataset_name, f"{sample_count} {method}", outcome, *cells]

    def generate_rows() -> Iterator[list[str]]:
        for dataset_name in context.filter_datasets(["sms_spam", "youtube_spam"]):
            yield measure_row(dataset_name, "corrections", 40)
            yield measure_row(dataset_name, "uploaded", 400)

    print_table(
        "A new spam campaign: percent blocked or held, before and after",
        ["Set", "Campaign samples", "Newest version", "Unseen campaign", "Benign", "Other spam"],
        generate_rows(),
    )


def measure_review_queue_learning(context: QualityContext) -> None:
    def generate_rows(dataset_name: str) -> Iterator[list[str]]:
        train, test = context.load_splits(dataset_name)
        samples = train.get_shuffled_samples()
        model = f"{dataset_name}-reviewed"

        def measure_row(day: int) -> list[str]:
            version = context.fetch_live_version(model)
            benign, flagged = context.classify_partitioned(model, dataset_name, test)
            percentages = (
                100 * version["metrics"]["auc"],
                compute_auc(context.predict_probabilities(model, test.texts), test.labels),
                compute_action_rate(benign, "block"),
                compute_action_rate(benign, "review"),
                compute_detection_rate(flagged),
            )
            cells = [f"{percentage:.1f}" for percentage in percentages]
            return [dataset_name, str(day), f"{version['samples']:,}", *cells]

        context.create_model(model, dataset_name, samples[:_INITIAL_SAMPLE_COUNT])
        yield measure_row(0)
        for day in range(_DAY_COUNT):
            offset = _INITIAL_SAMPLE_COUNT + day * _POSTS_PER_DAY
            traffic = samples[offset : offset + _POSTS_PER_DAY]
            predictions = context.service.classify_texts(model, [sample.text for sample in traffic])
            queued_samples = [
                sample
                for sample, prediction in zip(traffic, predictions, strict=True)
                if prediction["action"] == "review"
            ]
            context.service.submit_corrections(model, queued_samples)
            context.wait_for_retraining(model)
        yield measure_row(_DAY_COUNT)

    metric_names = ["Reported AUC", "Test AUC", "Benign blocked", "Benign held", "Abuse detected"]
    print_table(
        f"Learning only from reviewed posts, with {_POSTS_PER_DAY} posts a day",
        ["Set", "Day", "Live version's samples", *metric_names],
        (row for name in context.filter_datasets(_ABUSE_DATASETS) for row in generate_rows(name)),
    )


def _measure_promotion(context: QualityContext, model: str, initial_sample_count: int) -> str:
    """Wait for retraining, record whether promotion was rejected, and return a table cell."""
    newest_version = context.wait_for_retraining(model)
    context.record_metric(f"{model}: promotion rejected", not newest_version["live"])
    if newest_version["live"]:
        return "Promoted"
    added_count = context.fetch_live_version(model)["samples"] - initial_sample_count
    return (
        f"Not promoted; {added_count} of the new samples are live. {newest_version['held_because']}"
    )


def _measure_abuse_rates(
    context: QualityContext, model: str, dataset_name: str, dataset: TextDataset
) -> str:
    """Return the block rate, detection rate and recall on the abusive posts, as a table cell."""
    abusive_texts = partition_texts(dataset_name, dataset).flagged
    predictions = context.service.classify_texts(model, abusive_texts)
    block_rate = compute_action_rate(predictions, "block")
    detection_rate = compute_detection_rate(predictions)
    benign_label = BENIGN_LABELS[dataset_name]
    recall = compute_percentage(prediction["label"] != benign_label for prediction in predictions)
    return f"{block_rate:.1f} / {detection_rate:.1f} / {recall:.1f}"
