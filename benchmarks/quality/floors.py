"""Regression bounds on quality metrics.

A bound is the project's target where that is met, and otherwise slightly worse than the measured
value.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from benchmarks.quality import (
    accuracy,
    actions,
    bias,
    corrections,
    languages,
    markup,
    replay,
    retraining,
    small_uploads,
    starters,
)
from benchmarks.quality.context import QualityContext
from starters.sources import LANGUAGES


@dataclass(frozen=True)
class FloorCheck:
    """A measurement, and the bounds on the metrics that it records."""

    section: str  # The value of `--only` that selects this check.
    run_measurement: Callable[[QualityContext], None]
    dataset_names: Sequence[str] = ()  # Empty selects all of the measurement's datasets.
    minimums: Mapping[str, float] = field(default_factory=dict)
    maximums: Mapping[str, float] = field(default_factory=dict)


def _build_minimums(name: str, *, auc: float, macro_f1: float) -> dict[str, float]:
    return {f"{name}: AUC": auc, f"{name}: macro-F1": macro_f1}


_MIN_AUCS_BY_LANGUAGE = {
    "es": 81.8,
    "fr": 83,
    "pt": 82.7,
    "it": 80.6,
    "ru": 62.3,
    "uk": 79.7,
    "pl": 74.8,
    "tr": 72,
    "ar": 70,
    "hi": 69.1,
    "id": 72.4,
    "vi": 60,
    "sv": 67.7,
    "ja": 70,
}
# The languages that miss the targets of 3% held and 1% predicted spam.
_MAX_HELD_RATES = {"en": 15.5, "zh": 4.5, "pt": 4.8, "uk": 3.8, "ar": 5.6, "ko": 11}
_MAX_SPAM_RATES = {"en": 13.5, "zh": 2.3}

CHECKS = (
    FloorCheck(
        "text",
        accuracy.measure_text_datasets,
        minimums={
            **_build_minimums("sms_spam", auc=99.6, macro_f1=98.3),
            **_build_minimums("youtube_spam", auc=98.8, macro_f1=96),
            **_build_minimums("davidson", auc=93.1, macro_f1=71),
            **_build_minimums("tweeteval_offensive", auc=86.5, macro_f1=75),
            **_build_minimums("jigsaw_toxic", auc=96.8, macro_f1=89.5),
            **_build_minimums("wiki_toxicity", auc=83, macro_f1=57),
            **_build_minimums("cold", auc=87, macro_f1=78.5),
            **_build_minimums("germeval2018", auc=79, macro_f1=69),
            **_build_minimums("lhsab_arabic", auc=88.4, macro_f1=66),
            **_build_minimums("rt_polarity", auc=87.3, macro_f1=78),
            "mean AUC": 90.2,
            "mean tuned macro-F1": 80,
        },
        maximums={"mean calibration error": 2.9},
    ),
    # A starter could mask a regression in the model trained on the site's own samples.
    FloorCheck(
        "verdicts",
        accuracy.measure_starter_gain,
        ["jigsaw_toxic", "germeval2018"],
        minimums={
            **_build_minimums("jigsaw_toxic without starters", auc=96.8, macro_f1=89.5),
            **_build_minimums("germeval2018 without starters", auc=79.2, macro_f1=69),
        },
    ),
    FloorCheck(
        "tables",
        accuracy.measure_tabular_datasets,
        minimums={
            "breast_cancer: accuracy": 96,
            "mushroom: accuracy": 99.5,
            "adult: accuracy": 86.5,
        },
    ),
    FloorCheck(
        "corrections",
        corrections.measure_corrections,
        minimums={"corrections, with a word dropped": 90, "corrections, with a word added": 90},
    ),
    FloorCheck(
        "verdicts",
        actions.measure_action_rates,
        ["sms_spam", "jigsaw_toxic", "cold"],
        minimums={
            "sms_spam-thirds-auto-starters, held-out third: flagged posts blocked": 80,
            "jigsaw_toxic-thirds-auto-starters, held-out third: flagged posts blocked": 35,
            "cold-thirds-auto-starters, held-out third: flagged posts blocked": 10,
        },
        maximums={
            "sms_spam-thirds-auto-starters, held-out third: benign posts blocked": 0.3,
            "jigsaw_toxic-thirds-auto-starters, held-out third: benign posts blocked": 0.3,
            "cold-thirds-auto-starters, held-out third: benign posts blocked": 0.3,
            "sms_spam-thirds-auto-starters, held-out third: benign posts queued": 13,
            "jigsaw_toxic-thirds-auto-starters, held-out third: benign posts queued": 13,
            "cold-thirds-auto-starters, held-out third: benign posts queued": 13,
        },
    ),
    FloorCheck(
        "verdicts",
        actions.measure_known_false_positives,
        maximums={
            "jigsaw_toxic: known false positives blocked": 0,
            "cold: known false positives blocked": 0,
        },
    ),
    FloorCheck(
        "verdicts",
        bias.measure_identity_term_bias,
        ["jigsaw_toxic", "cold"],
        maximums={
            "jigsaw_toxic, HateCheck: blocked": 0,
            "jigsaw_toxic, HateCheck: max score range": 0.001,
            "cold, Chinese: blocked": 0,
            "cold, Chinese: max score range": 0.001,
        },
    ),
    FloorCheck(
        "verdicts",
        actions.measure_padding_evasion,
        ["jigsaw_toxic"],
        minimums={
            "jigsaw_toxic: detected with padding after": 85,
            "jigsaw_toxic: detected with padding before": 85,
        },
    ),
    FloorCheck(
        "verdicts",
        actions.measure_unfamiliar_languages,
        ["jigsaw_toxic"],
        maximums={
            "jigsaw_toxic: cold's flagged posts allowed": 2,
            "jigsaw_toxic: lhsab_arabic's flagged posts allowed": 12,
        },
    ),
    FloorCheck(
        "learning",
        partial(retraining.measure_poisoning, scenario_names=["swapped", "honest"]),
        ["tweeteval_offensive"],
        minimums={"tweeteval_offensive-swapped: promotion rejected": 1},
        maximums={"tweeteval_offensive-honest: promotion rejected": 0},
    ),
    FloorCheck(
        "learning",
        retraining.measure_spam_campaign,
        ["youtube_spam"],
        minimums={
            "youtube_spam: campaign detected, corrections": 90,
            "youtube_spam: campaign detected, uploaded": 90,
        },
    ),
    # Audits and the timing of retraining are random, and move the share of abuse caught by several
    # points between runs. These bounds leave room for that; docs/benchmarks.md has the targets.
    FloorCheck(
        "replay",
        replay.measure_forum_replay,
        minimums={
            "en_toxicr: AUC": 90,
            "en_toxicr: Abuse caught": 71,
            "en_toxicr: Abuse blocked": 20,
            "tr_offenseval2020: AUC": 75,
            "tr_offenseval2020: Abuse caught": 35,
        },
        maximums={
            f"{forum}: {name}": maximum
            for forum in replay.FORUMS
            for name, maximum in {
                "Good held": 16,
                "Good blocked": 0.5,
                "most good posts held in a later round": 18,
                "largest fall in AUC": 2,
                "largest fall in abuse caught": 10,
                "fall in abuse caught when abuse triples": 9,
            }.items()
        },
    ),
    FloorCheck(
        "replay",
        replay.measure_forum_without_abuse,
        ["en_toxicr"],
        maximums={"en_toxicr: held without abuse": 3},
    ),
    FloorCheck(
        "starters",
        starters.measure_toxicity_starter,
        starters.UNSEEN_DATASETS,
        minimums={"tweeteval_offensive with no labels: AUC": 84.5, "surge with no labels: AUC": 95},
    ),
    FloorCheck(
        "starters",
        starters.measure_spam_starter,
        minimums={"forum, en, spam: predicted spam": 80, "forum, zh, spam: predicted spam": 80},
        maximums={"tweeteval_offensive: predicted spam": 3.3, "surge: predicted spam": 2},
    ),
    FloorCheck(
        "uploads",
        small_uploads.measure_small_uploads,
        maximums={
            "en_toxicr: largest AUC loss to an upload": 1,
            "en_toxicr: uploads that allow a threat": 6,  # The target, 0 of 20, is not met.
            "tr_offenseval2020: largest AUC loss to an upload": 1,
            "tr_offenseval2020: uploads that allow a threat": 0,
        },
    ),
    FloorCheck(
        "uploads",
        small_uploads.measure_unsampled_language,
        maximums={
            "Chinese: rise in harmless posts held": 2,
            "Chinese: fall in an insult's score": 0.01,
        },
    ),
    FloorCheck(
        "uploads",
        small_uploads.measure_corrections_to_import,
        maximums={
            f"adult, {kind} records: {name} loss": 0.3
            for kind in ("random", "misclassified")
            for name in ("AUC", "calibration")
        },
    ),
    FloorCheck(
        "markup",
        markup.measure_markup,
        minimums=markup.build_bounds(markup.build_evasions(), 90),
        maximums=markup.build_bounds(markup.ADDITIONS, 5),
    ),
    FloorCheck(
        "markup",
        markup.measure_quoted_abuse,
        # The minimum shows that the same text would be blocked if it were not marked.
        minimums=markup.build_bounds(["blocked for unmarked quotation"], 2),
        maximums=markup.build_bounds(["blocked for marked quotation"], 0),
    ),
    # Each minimum is 3 points below the recall of 0.2.0, which took most links for spam.
    FloorCheck(
        "markup",
        starters.measure_spam_starter,
        minimums={
            "forum, en, spam: predicted spam": 94.5,
            "forum, zh, spam: predicted spam": 88.2,
            "youtube_spam, spam: predicted spam": 84.5,
        },
    ),
    FloorCheck(
        "languages",
        languages.measure_language_accuracy,
        minimums={
            **{f"{language}: AUC": auc for language, auc in _MIN_AUCS_BY_LANGUAGE.items()},
            "languages: mean AUC": 78,
        },
    ),
    FloorCheck(
        "languages",
        languages.measure_harmless_sentences,
        minimums={"th: harmless sentences held": 95},
        maximums={
            **{
                f"{language}: harmless sentences held": _MAX_HELD_RATES.get(language, 3)
                for language in LANGUAGES
            },
            **{
                f"{language}: harmless sentences predicted spam": _MAX_SPAM_RATES.get(language, 1)
                for language in LANGUAGES
            },
        },
    ),
    FloorCheck(
        "languages",
        languages.measure_english_accuracy,
        minimums={"English, en_toxicr: AUC": 76, "English, hatecheck: AUC": 56},
    ),
)


def run_checks(context: QualityContext, checks: Sequence[FloorCheck]) -> str | None:
    """Run `checks`, and return a message that lists the violated bounds, or None."""
    violations: list[str] = []
    for check in checks:
        check_context = replace(
            context, selected_datasets=check.dataset_names, include_baselines=False
        )
        check.run_measurement(check_context)
        violations += _find_violations(check, context.metrics)
    if violations:
        return "\n".join(["", *violations])
    bound_count = sum(len(check.minimums) + len(check.maximums) for check in checks)
    print(f"\nAll {bound_count} metrics are within their bounds.")
    return None


def _find_violations(check: FloorCheck, metrics: Mapping[str, float]) -> Iterator[str]:
    # The comparisons are negated so that NaN is a violation.
    for name, minimum in check.minimums.items():
        if not metrics[name] >= minimum:
            yield f"{name} is {metrics[name]:.2f}, expected at least {minimum}."
    for name, maximum in check.maximums.items():
        if not metrics[name] <= maximum:
            yield f"{name} is {metrics[name]:.2f}, expected at most {maximum}."
