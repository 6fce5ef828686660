"""Entry point of `python -m benchmarks.quality DATA`."""

import sys
from pathlib import Path

import click

from benchmarks.datasets import data_argument
from benchmarks.quality import (
    accuracy,
    actions,
    bias,
    corrections,
    floors,
    languages,
    markup,
    multi_label,
    obfuscation,
    replay,
    retraining,
    small_uploads,
    starters,
)
from benchmarks.quality.context import BENIGN_LABELS, QualityContext
from benchmarks.service import run_service

SECTIONS = {
    "text": [accuracy.measure_text_datasets],
    "labels": [accuracy.measure_many_labels],
    "multi-label": [multi_label.measure_multi_label_model],
    "tables": [accuracy.measure_tabular_datasets],
    "disguises": [obfuscation.measure_obfuscation],
    "markup": [markup.measure_markup, markup.measure_quoted_abuse],
    "hatecheck": [bias.measure_hatecheck],
    "corrections": [corrections.measure_corrections],
    "verdicts": [
        actions.measure_action_rates,
        actions.measure_known_false_positives,
        bias.measure_identity_term_bias,
        actions.measure_padding_evasion,
        actions.measure_unfamiliar_languages,
        actions.measure_prior_shift,
        accuracy.measure_starter_gain,
    ],
    "learning": [
        retraining.measure_poisoning,
        retraining.measure_spam_campaign,
        retraining.measure_review_queue_learning,
    ],
    "starters": [
        starters.measure_toxicity_starter,
        starters.measure_spam_starter,
        starters.measure_learning_curves,
    ],
    "uploads": [
        small_uploads.measure_small_uploads,
        small_uploads.measure_unsampled_language,
        small_uploads.measure_corrections_to_import,
    ],
    "replay": [
        replay.measure_forum_replay,
        replay.measure_forum_without_abuse,
        replay.measure_block_tightening,
    ],
    "languages": [
        languages.measure_language_accuracy,
        languages.measure_harmless_sentences,
        languages.measure_english_accuracy,
    ],
}


@click.command()
@data_argument
@click.option(
    "--only", "sections", type=click.Choice(SECTIONS), multiple=True, help="Sections to run."
)
@click.option(
    "--set",
    "dataset_names",
    type=click.Choice([*BENIGN_LABELS, "banking77", *accuracy.TABULAR_DATASETS, *replay.FORUMS]),
    multiple=True,
    help="Datasets to include, in the tables that have one row per dataset.",
)
@click.option(
    "--peers/--no-peers",
    "include_baselines",
    default=True,
    help="Whether to run the baseline classifiers, which take most of the time.",
)
@click.option(
    "--cache",
    "cache_directory",
    type=click.Path(file_okay=False, path_type=Path),
    default=".benchmarks",
    show_default=True,
    help="Directory that caches baseline results between runs.",
)
@click.option(
    "--plot",
    "plot_path",
    type=click.Path(dir_okay=False, path_type=Path),
    help="SVG output file for the learning curves.",
)
@click.option(
    "--detoxify",
    "detoxify_post_count",
    type=click.IntRange(min=0),
    default=0,
    metavar="POSTS",
    help="Also run Detoxify on up to POSTS posts of each English set. Downloads 440 MB.",
)
@click.option(
    "--floors",
    "check_floors",
    is_flag=True,
    help="Run a short regression check without baselines; fail if a metric is out of bounds.",
)
def main(
    data_directory: Path,
    sections: tuple[str, ...],
    dataset_names: tuple[str, ...],
    include_baselines: bool,
    cache_directory: Path,
    plot_path: Path | None,
    detoxify_post_count: int,
    check_floors: bool,
) -> None:
    """Train on each dataset in DATA with no per-dataset settings, and score its test split."""
    checks = [check for check in floors.CHECKS if check.section in (sections or SECTIONS)]
    if check_floors and not checks:
        raise click.UsageError(f"No floors are defined for --only {', '.join(sections)}.")
    with run_service() as service:
        context = QualityContext(
            service,
            data_directory,
            dataset_names,
            include_baselines,
            cache_directory,
            plot_path,
            detoxify_post_count,
        )
        if check_floors:
            sys.exit(floors.run_checks(context, checks))
        for section in sections or SECTIONS:
            for run_measurement in SECTIONS[section]:
                run_measurement(context)


main()
