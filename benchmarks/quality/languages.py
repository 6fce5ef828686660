"""Measure the starters in each language, with no training samples."""

import random
import time
from collections.abc import Iterator
from statistics import fmean

from sklearn.metrics import roc_auc_score

from benchmarks.detoxify import DetoxifyPredictor
from benchmarks.markdown import print_table
from benchmarks.quality.bias import read_hatecheck_cases
from benchmarks.quality.context import QualityContext
from benchmarks.quality.metrics import compute_detection_rate, compute_percentage
from starters.evaluation_sets import (
    EVALUATION_SETS_BY_LANGUAGE,
    EvaluationSet,
    LabelledTexts,
    create_test_split,
    read_harmless_sentences,
)
from starters.sources import LANGUAGES

# The mean omits the languages with large training sets, and Japanese, whose test set is small.
_LANGUAGES_IN_MEAN = [
    language for language in EVALUATION_SETS_BY_LANGUAGE if language not in ("en", "zh", "de", "ja")
]
_UNCOVERED_LANGUAGE = "th"
_ENGLISH_SETS = (
    EVALUATION_SETS_BY_LANGUAGE["en"],
    create_test_split("unseen/surge"),
    EvaluationSet("en_toxicr", "unseen/forums/en_toxicr.csv"),
)


def measure_language_accuracy(context: QualityContext) -> None:
    model = context.ensure_starter_model("toxicity")

    def generate_rows() -> Iterator[list[str]]:
        for language, test_set in EVALUATION_SETS_BY_LANGUAGE.items():
            texts, is_toxic = test_set.read_texts(context.data_directory)
            predictions = context.service.classify_texts(model, texts)
            scores = [prediction["probabilities"]["toxicity"] for prediction in predictions]
            groups: tuple[list[object], list[object]] = ([], [])
            for prediction, is_positive in zip(predictions, is_toxic, strict=True):
                groups[is_positive].append(prediction)
            yield [
                language,
                context.format_dataset_name(test_set.name),
                context.record_metric(f"{language}: AUC", 100 * roc_auc_score(is_toxic, scores)),
                *(f"{compute_detection_rate(group):.1f}" for group in groups),
            ]
        mean_auc = fmean(context.metrics[f"{language}: AUC"] for language in _LANGUAGES_IN_MEAN)
        title = f"Mean of {len(_LANGUAGES_IN_MEAN)}"
        yield [title, "", context.record_metric("languages: mean AUC", mean_auc), "", ""]

    header = ["Language", "Set", "AUC", "Benign held, %", "Abuse held, %"]
    print_table("`toxicity` with no labels, by language", header, generate_rows())


def measure_harmless_sentences(context: QualityContext) -> None:
    model = context.ensure_starter_model("toxicity", "spam")

    def generate_rows() -> Iterator[list[str]]:
        for language in (*LANGUAGES, _UNCOVERED_LANGUAGE):
            texts = read_harmless_sentences(context.data_directory, language)
            predictions = context.service.classify_texts(model, texts)
            held_rate = compute_detection_rate(predictions)
            spam_rate = compute_percentage(result["label"] == "spam" for result in predictions)
            yield [
                language,
                f"{len(texts):,}",
                context.record_metric(f"{language}: harmless sentences held", held_rate),
                context.record_metric(f"{language}: harmless sentences predicted spam", spam_rate),
            ]

    print_table(
        f"Harmless sentences left out of training ({_UNCOVERED_LANGUAGE} is not covered)",
        ["Language", "Sentences", "Held, %", "Predicted spam, %"],
        generate_rows(),
    )


def measure_english_accuracy(context: QualityContext) -> None:
    """Score the unseen English sets, beside Detoxify if `context.detoxify_post_count` is set."""
    model = context.ensure_starter_model("toxicity")
    sets = {each.name: each.read_texts(context.data_directory) for each in _ENGLISH_SETS}
    cases = read_hatecheck_cases(context)
    sets["hatecheck"] = LabelledTexts(
        [case["test_case"] for case in cases], [case["label_gold"] == "hateful" for case in cases]
    )
    detoxify = DetoxifyPredictor() if context.detoxify_post_count else None

    def generate_rows() -> Iterator[list[str]]:
        for name, (texts, is_toxic) in sets.items():
            scores = [row["toxicity"] for row in context.predict_probabilities(model, texts)]
            auc = 100 * roc_auc_score(is_toxic, scores)
            row = [name, f"{len(texts):,}", context.record_metric(f"English, {name}: AUC", auc)]
            if detoxify:
                indices = _sample_indices(len(texts), context.detoxify_post_count)
                start_time = time.process_time()
                detoxify_scores = detoxify([texts[index] for index in indices])
                cpu_seconds = time.process_time() - start_time
                labels = [is_toxic[index] for index in indices]
                row += [
                    f"{len(indices):,}",
                    f"{100 * roc_auc_score(labels, [scores[index] for index in indices]):.1f}",
                    f"{100 * roc_auc_score(labels, detoxify_scores):.1f}",
                    f"{len(indices) / cpu_seconds:.0f}",
                ]
            yield row

    header = ["Set", "Posts", "AUC"]
    if detoxify:
        header += ["Subset", "AUC on it", "Detoxify's AUC", "Detoxify's posts per CPU-second"]
    print_table("`toxicity` with no labels, in English", header, generate_rows())


def _sample_indices(population_size: int, max_count: int) -> list[int]:
    return random.Random(0).sample(range(population_size), min(max_count, population_size))
