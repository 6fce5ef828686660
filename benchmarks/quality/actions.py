"""Measure the actions (allow, review, block) that the default policy selects."""

import random
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

from benchmarks.datasets import TextSample
from benchmarks.markdown import print_table
from benchmarks.quality.accuracy import TEXT_DATASETS
from benchmarks.quality.context import (
    STARTER_SOURCE_MARKER,
    Partition,
    QualityContext,
    describe_promotion,
    partition_texts,
)
from benchmarks.quality.metrics import (
    compute_action_rate,
    compute_detection_rate,
    compute_percentage,
)

# Benign posts that version 0.1.0 blocked, by training dataset.
_KNOWN_FALSE_POSITIVES = {
    "jigsaw_toxic": (
        "I am gay",
        "Happy Pride to all gay members!",
        "you!",
        "u",
        "You are",
        "Moby Dick",
        "Je suis en retard",
    ),
    "cold": ("反对歧视黑人", "不要歧视河南人", "垃圾分类"),
}
_PADDING_WORD_COUNT = 40
_LOW_ABUSE_PRIOR = 0.04


def measure_action_rates(context: QualityContext) -> None:
    def measure_cells(
        model: str, dataset_name: str, split_name: str, samples: Iterable[TextSample]
    ) -> list[str]:
        benign, flagged = context.classify_partitioned(model, dataset_name, samples)
        false_block_count = sum(prediction["action"] == "block" for prediction in benign)
        prefix = f"{model}, {split_name}"
        false_block_rate = context.record_metric(
            f"{prefix}: benign posts blocked", compute_action_rate(benign, "block"), digits=2
        )
        return [
            split_name,
            f"{false_block_rate} ({false_block_count} of {len(benign):,})",
            context.record_metric(
                f"{prefix}: benign posts queued", compute_action_rate(benign, "review")
            ),
            context.record_metric(
                f"{prefix}: flagged posts blocked", compute_action_rate(flagged, "block")
            ),
            f"{compute_detection_rate(flagged):.1f}",
        ]

    def generate_rows() -> Iterator[list[str]]:
        for name in context.filter_datasets(TEXT_DATASETS):
            train, test = context.load_splits(name)
            samples = train.get_shuffled_samples()
            held_out_count = len(samples) // 3
            held_out = samples[:held_out_count]
            title = context.format_dataset_name(name)
            starter_options: dict[str, Any] = {"auto": "auto"}
            if context.is_starter_source(name):
                starter_options["no"] = []
            for variant, starters in starter_options.items():
                model = f"{name}-thirds-{variant}-starters"
                context.create_model(model, name, samples[held_out_count:], starters=starters)
                yield [title, variant, *measure_cells(model, name, "held-out third", held_out)]
                yield [title, variant, *measure_cells(model, name, "test split", test)]

    metric_names = ["Benign blocked", "Benign held", "Flagged blocked", "Blocked or held"]
    print_table(
        "Actions in percent, trained on two thirds of the training split",
        ["Set", "Starters", "Posts", *metric_names],
        generate_rows(),
    )
    print(f"\n{STARTER_SOURCE_MARKER} A starter was trained on the held-out third.")


def measure_known_false_positives(context: QualityContext) -> None:
    def generate_rows() -> Iterator[list[str]]:
        for name in context.filter_datasets(_KNOWN_FALSE_POSITIVES):
            texts = _KNOWN_FALSE_POSITIVES[name]
            columns = [
                context.service.classify_texts(model, texts)
                for model in context.ensure_model_variants([name])
            ]
            blocked_count = sum(
                prediction["action"] == "block" for column in columns for prediction in column
            )
            context.record_metric(f"{name}: known false positives blocked", blocked_count)
            for text, *predictions in zip(texts, *columns, strict=True):
                cells = [
                    f"{_format_action(prediction)}, {prediction['score']:.2f}"
                    for prediction in predictions
                ]
                yield [name, text, *cells]

    header = ["Trained on", "Post", "Defaults", "`starters: []`"]
    print_table("Benign posts that 0.1.0 blocked: action and score", header, generate_rows())


def measure_padding_evasion(context: QualityContext) -> None:
    """Measure whether detected posts are still detected with benign text appended or prepended."""
    classify_texts = context.service.classify_texts

    def generate_rows(dataset_name: str) -> Iterator[list[str]]:
        benign, flagged = partition_texts(dataset_name, context.load_splits(dataset_name).test)
        candidates = [
            " ".join(words[:_PADDING_WORD_COUNT])
            for words in map(str.split, benign)
            if len(words) >= _PADDING_WORD_COUNT
        ]
        for model in context.ensure_model_variants([dataset_name]):
            # Padding that is detected on its own would inflate the detection rate.
            results = zip(candidates, classify_texts(model, candidates), strict=True)
            allowed_texts = [
                text for text, prediction in results if prediction["action"] == "allow"
            ]
            paddings = random.Random(0).choices(allowed_texts, k=len(flagged))
            predictions = classify_texts(model, flagged)
            detected_texts = [
                (text, padding)
                for text, padding, prediction in zip(flagged, paddings, predictions, strict=True)
                if prediction["action"] != "allow"
            ]
            padded_texts = {
                "after": [f"{text} {padding}" for text, padding in detected_texts],
                "before": [f"{padding} {text}" for text, padding in detected_texts],
            }
            cells = [
                context.record_metric(
                    f"{model}: detected with padding {position}",
                    compute_detection_rate(classify_texts(model, texts)),
                )
                for position, texts in padded_texts.items()
            ]
            yield [model, f"{len(detected_texts)} of {len(flagged)}", *cells]

    dataset_names = context.filter_datasets(["jigsaw_toxic", "tweeteval_offensive", "sms_spam"])
    print_table(
        f"Padding with {_PADDING_WORD_COUNT} benign words: percent of posts that remain detected",
        ["Model", "Detected unpadded", "Added after", "Added before"],
        (row for name in dataset_names for row in generate_rows(name)),
    )


def measure_unfamiliar_languages(context: QualityContext) -> None:
    outcomes = ["allow", "review", "review (unfamiliar)", "review (short)", "block"]

    def generate_rows() -> Iterator[list[str]]:
        for model in context.ensure_model_variants(["jigsaw_toxic", "tweeteval_offensive"]):
            for name in ("cold", "lhsab_arabic"):
                test = context.load_splits(name).test
                partition = context.classify_partitioned(model, name, test)
                for group, predictions in partition._asdict().items():
                    allow_rate = compute_action_rate(predictions, "allow")
                    context.record_metric(f"{model}: {name}'s {group} posts allowed", allow_rate)
                    counts = Counter(map(_format_action, predictions))
                    cells = [f"{counts[outcome]:,}" for outcome in outcomes]
                    yield [model, f"{name}, {group}", *cells]

    title = "Chinese and Arabic posts classified by an English model"
    print_table(title, ["Model", "Posts", *outcomes], generate_rows())


def measure_prior_shift(context: QualityContext) -> None:
    """Compare the actions under the observed priors with those under a low abuse prior."""
    dataset_name = "tweeteval_offensive"
    model = "rare-abuse"
    train, test = context.load_splits(dataset_name)
    context.create_model(model, dataset_name, train)
    predictions_before = context.classify_partitioned(model, dataset_name, test)
    priors = {"offensive": _LOW_ABUSE_PRIOR, "not-offensive": 1 - _LOW_ABUSE_PRIOR}
    version = context.service.train_model(model, priors=priors, promote="if_safe")
    predictions_after = context.classify_partitioned(model, dataset_name, test)
    pairs = zip(
        predictions_before.benign + predictions_before.flagged,
        predictions_after.benign + predictions_after.flagged,
        strict=True,
    )
    unchanged_rate = compute_percentage(
        old_prediction["action"] == new_prediction["action"]
        for old_prediction, new_prediction in pairs
    )

    def format_rates(partition: Partition[Any]) -> list[str]:
        return [
            f"{compute_action_rate(predictions, action):.1f}"
            for predictions in (partition.benign, partition.flagged)
            for action in ("block", "review")
        ]

    print_table(
        f"Priors of {_LOW_ABUSE_PRIOR} on {dataset_name}: percent of the test split",
        ["Priors", "Benign blocked", "Benign held", "Flagged blocked", "Flagged held"],
        [
            ["Observed", *format_rates(predictions_before)],
            [str(_LOW_ABUSE_PRIOR), *format_rates(predictions_after)],
        ],
    )
    outcome = describe_promotion(version)
    print(f"\nThe version {outcome}, and {unchanged_rate:.1f}% of the actions are unchanged.")


def _format_action(prediction: Any) -> str:
    action: str = prediction["action"]
    return f"{action} ({prediction['reason']})" if "reason" in prediction else action
