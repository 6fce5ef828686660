"""Measure the starters with no training samples, and with few."""

import csv
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from sklearn.metrics import roc_auc_score

from benchmarks import baselines
from benchmarks.markdown import print_table
from benchmarks.quality.context import BENIGN_LABELS, QualityContext, partition_texts
from benchmarks.quality.metrics import (
    compute_accuracy,
    compute_auc,
    compute_detection_rate,
    compute_percentage,
)
from benchmarks.quality.plot import Curve, render_learning_curves

UNSEEN_DATASETS = ("tweeteval_offensive", "surge")
_ABUSE_DATASETS = (
    *UNSEEN_DATASETS,
    "jigsaw_toxic",
    "wiki_toxicity",
    "davidson",
    "cold",
    "germeval2018",
)
_OUT_OF_DOMAIN_DATASETS = ("lhsab_arabic", "rt_polarity", "banking77")  # No starter covers these.
_SAMPLE_COUNTS = (50, 200, 1000)
_SEED_COUNT = 5
# Written and labelled by a language model. The spam is in categories absent from the starter's
# training posts, and the benign posts share its topics. Tuning on this file would invalidate it.
_FORUM_POSTS_PATH = Path(__file__).with_name("forum_posts.tsv")


class _LearningCurves(NamedTuple):
    with_starters: Curve
    without_starters: Curve


def measure_toxicity_starter(context: QualityContext) -> None:
    def generate_rows() -> Iterator[list[str]]:
        for name in context.filter_datasets(_ABUSE_DATASETS):
            model = context.ensure_starter_model("toxicity")
            test = context.load_splits(name).test
            benign, flagged = context.classify_partitioned(model, name, test)
            starter_auc, *baseline_aucs = _measure_pretrained_aucs(context, name).values()
            yield [
                context.format_dataset_name(name),
                context.record_metric(f"{name} with no labels: AUC", starter_auc),
                *(f"{auc:.1f}" for auc in baseline_aucs),
                f"{compute_detection_rate(benign):.1f}",
                f"{compute_detection_rate(flagged):.1f}",
            ]

    baseline_names = ["alt-profanity-check"] if context.include_baselines else []
    header = ["Set", "`toxicity`", *baseline_names, "Benign held, %", "Abuse held, %"]
    print_table("No labels: AUC on the test split", header, generate_rows())


def measure_spam_starter(context: QualityContext) -> None:
    text_groups = defaultdict(list)
    with _FORUM_POSTS_PATH.open(encoding="utf-8", newline="") as file:
        for row in csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE):
            text_groups[f"forum, {row['language']}, {row['label']}"].append(row["text"])
    youtube_texts = partition_texts("youtube_spam", context.load_splits("youtube_spam").test)
    text_groups["youtube_spam, spam"] = youtube_texts.flagged
    for name in (*UNSEEN_DATASETS, "cold"):
        text_groups[name] = context.load_splits(name).test.texts

    def generate_rows() -> Iterator[list[str]]:
        model = context.ensure_starter_model("spam")
        for title, texts in text_groups.items():
            predictions = context.service.classify_texts(model, texts)
            spam_rate = compute_percentage(result["label"] == "spam" for result in predictions)
            yield [
                title,
                f"{len(texts):,}",
                context.record_metric(f"{title}: predicted spam", spam_rate),
                f"{compute_detection_rate(predictions):.1f}",
            ]

    print_table(
        "`spam` with no labels, in percent (the forum posts are model-labelled)",
        ["Posts", "Count", "Predicted spam", "Held"],
        generate_rows(),
    )


def measure_learning_curves(context: QualityContext) -> None:
    panels = {}

    def generate_rows() -> Iterator[list[str]]:
        for name in context.filter_datasets([*UNSEEN_DATASETS, *_OUT_OF_DOMAIN_DATASETS]):
            sample_counts = _SAMPLE_COUNTS if name in UNSEEN_DATASETS else _SAMPLE_COUNTS[:1]
            curves = _measure_curves(context, name, sample_counts)
            for count, with_starters in curves.with_starters.items():
                without_starters = curves.without_starters[count]
                yield [
                    name,
                    f"{count:,}",
                    f"{with_starters:.1f}",
                    f"{without_starters:.1f}",
                    f"{with_starters - without_starters:+.2f}",
                ]
            if name in UNSEEN_DATASETS:
                panels[name] = _build_panel(curves, _measure_pretrained_aucs(context, name))

    print_table(
        f"Uploaded samples: AUC (accuracy for banking77), mean of {_SEED_COUNT} random subsets",
        ["Set", "Samples", "Defaults", "`starters: []`", "Gain"],
        generate_rows(),
    )
    if context.plot_path and panels:
        context.plot_path.write_text(render_learning_curves(panels), encoding="utf-8")


def _build_panel(curves: _LearningCurves, pretrained_aucs: dict[str, float]) -> dict[str, Curve]:
    """Return the curves by legend label. A pretrained baseline is a constant curve."""
    with_starters = {0: pretrained_aucs["bayesgate"], **curves.with_starters}
    panel = {"with starters": with_starters, "without": curves.without_starters}
    for name, auc in pretrained_aucs.items():
        if name != "bayesgate":
            panel[name] = dict.fromkeys(with_starters, auc)
    return panel


def _measure_curves(
    context: QualityContext, dataset_name: str, sample_counts: tuple[int, ...]
) -> _LearningCurves:
    """Evaluate models trained on each of `sample_counts`, and on the whole training split."""
    train, test = context.load_splits(dataset_name)
    train_count = len(train.texts)
    compute_metric = compute_auc if dataset_name in BENIGN_LABELS else compute_accuracy

    def evaluate_model(model: str) -> float:
        return compute_metric(context.predict_probabilities(model, test.texts), test.labels)

    curves = _LearningCurves(with_starters={}, without_starters={})
    for count in sample_counts:
        if count >= train_count:
            continue
        scores_with_starters = []
        scores_without_starters = []
        for seed in range(_SEED_COUNT):
            model = f"{dataset_name}-{count}-{seed}"
            context.create_model(model, dataset_name, train.get_shuffled_samples(seed)[:count])
            scores_with_starters.append(evaluate_model(model))
            context.service.train_model(model, starters=[])
            scores_without_starters.append(evaluate_model(model))
        curves.with_starters[count] = fmean(scores_with_starters)
        curves.without_starters[count] = fmean(scores_without_starters)
    default_model = context.ensure_model(dataset_name)
    curves.with_starters[train_count] = evaluate_model(default_model)
    standalone_model = context.ensure_model(dataset_name, starters=[])
    curves.without_starters[train_count] = evaluate_model(standalone_model)
    return curves


def _measure_pretrained_aucs(context: QualityContext, dataset_name: str) -> dict[str, float]:
    """Return the test AUC of the `toxicity` starter, followed by each pretrained baseline's."""
    test = context.load_splits(dataset_name).test
    model = context.ensure_starter_model("toxicity")
    probabilities = context.predict_probabilities(model, test.texts)
    scores_by_classifier = {"bayesgate": [row["toxicity"] for row in probabilities]}
    if context.include_baselines:
        scores_by_classifier["alt-profanity-check"] = baselines.predict_profanity(test.texts)
    is_flagged = [label != BENIGN_LABELS[dataset_name] for label in test.labels]
    return {
        name: 100 * roc_auc_score(is_flagged, scores)
        for name, scores in scores_by_classifier.items()
    }
