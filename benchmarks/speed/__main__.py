"""Entry point of `python -m benchmarks.speed DATA`."""

from pathlib import Path

import click

from benchmarks.datasets import data_argument
from benchmarks.markdown import print_table
from benchmarks.processes import reserve_core
from benchmarks.service import run_service
from benchmarks.speed import inference, integrations, python_api, resources, training
from benchmarks.speed.context import SpeedContext
from benchmarks.speed.report import HEADER

SECTIONS = {
    "single": inference.measure_single_posts,
    "languages": inference.measure_other_languages,
    "batches": inference.measure_batches,
    "other-batches": inference.measure_batch_variants,
    "command": inference.measure_cli_throughput,
    "python": python_api.measure_python_api,
    "vectors": inference.measure_feature_vectors,
    "training": training.measure_default_training,
    "multinomial": training.measure_multinomial_training,
    "labels": training.measure_many_label_training,
    "busy": resources.measure_latency_under_contention,
    "start": resources.measure_startup,
    "models": resources.measure_many_models,
    "large": training.measure_large_training,
    "adapters": integrations.measure_integrations,
}


@click.command(context_settings={"show_default": True})
@data_argument
@click.option(
    "--only", "sections", type=click.Choice(SECTIONS), multiple=True, help="Sections to run."
)
@click.option("--seconds", "load_seconds", default=2.0, help="Duration of one wrk run.")
@click.option("--rounds", "round_count", default=3, help="Measurements per median.")
@click.option("--large", "large_count", default=1_000_000, help="Posts in the section `large`.")
def main(
    data_directory: Path,
    sections: tuple[str, ...],
    load_seconds: float,
    round_count: int,
    large_count: int,
) -> None:
    """Run the service and the baselines alternately on one core, with wrk on another."""
    core = reserve_core()
    # A full queue would reject held posts, which costs less than storing them.
    with run_service(
        core=core, review_queue_size="10000000", review_queue_bytes=str(2**34)
    ) as service:
        context = SpeedContext(
            service, data_directory, core, load_seconds, round_count, large_count
        )
        print_table(
            f"Speed on one core: davidson unless stated, medians of {round_count}",
            HEADER,
            (row for section in sections or SECTIONS for row in SECTIONS[section](context)),
        )


main()
