"""The command that queues a training job and waits for its result."""

import json
import time
from typing import Any

import click

from bayesgate.cli.decorators import omit_unset, pass_client_and_output
from bayesgate.cli.output import OutputWriter
from bayesgate.cli.reports import write_version_report
from bayesgate.errors import BayesgateError
lazy from bayesgate.client import Client

_POLL_INTERVAL_SECONDS = 0.1
_EVALUATION_FIELDS = ("folds", "repeats", "test_fraction", "seed")
_ACTIVE_STATE_TITLES = {"queued": "Waiting for a worker", "running": "Training"}


def _parse_priors(text: str) -> Any:
    return json.loads(text) if text.lstrip().startswith("{") else text


def _parse_starters(text: str) -> str | list[str]:
    if text == "auto":
        return text
    if text == "none":
        return []
    return text.replace(" ", "").split(",")


@click.command("train")
@click.argument("model")
@click.option(
    "--algorithm",
    help="auto, multinomial, bernoulli, complement, set_of_words, gaussian, categorical or mixed.",
)
@click.option("--alpha", type=float, help="Additive smoothing.")
@click.option(
    "--priors",
    type=_parse_priors,
    metavar="TEXT",
    help='observed, uniform, tuned, or JSON such as {"spam": 0.1, "normal": 0.9}.',
)
@click.option("--count-repeats/--no-count-repeats", default=None, help="For set_of_words.")
@click.option(
    "--neutral-term", "neutral_terms", multiple=True, help="A word that must not affect the score."
)
@click.option(
    "--identity-terms",
    type=click.Choice(["capped", "counted"]),
    help="`counted` treats identity terms as ordinary words.",
)
@click.option(
    "--starters",
    type=_parse_starters,
    metavar="NAMES",
    help="auto, none, or comma-separated names.",
)
@click.option("--folds", type=int, help="Evaluate by cross-validation with this many folds.")
@click.option("--repeats", type=int, help="Evaluate on this many random splits.")
@click.option("--test-fraction", type=float, help="Fraction held out in each random split.")
@click.option("--seed", type=int)
@click.option(
    "--promote",
    type=click.Choice(["if_safe", "always", "never"]),
    help="When to promote the new version; by default if_safe.",
)
@click.option("--no-wait", is_flag=True, help="Queue the job and return.")
@pass_client_and_output
def train_model(
    client: Client, output: OutputWriter, model: str, no_wait: bool, **options: Any
) -> None:
    """Train a new version of MODEL on its samples.

    Omitted options are inherited from the live version. Ctrl-C cancels the job.
    """
    evaluation = omit_unset(**{name: options.pop(name) for name in _EVALUATION_FIELDS})
    body = omit_unset(**options, evaluation=evaluation or None)
    job = client.start_training(model, **body)
    if no_wait:
        output.write_json(job)
        output.write_line(f"Queued job {job['id']}.")
        return
    job = _wait_for_job(client, output, job)
    if job["state"] != "succeeded":
        error = job["error"] or {"code": "job_cancelled", "detail": "The job was cancelled."}
        raise BayesgateError(error["code"], error["detail"])
    version = client.get_version(model, job.version)
    output.write_json(version)
    write_version_report(output, version)


def _wait_for_job(client: Client, output: OutputWriter, job: Any) -> Any:
    """Poll `job` until it ends, and return its final state. KeyboardInterrupt cancels the job."""

    try:
        with output.show_progress() as report_progress:
            while job["state"] in _ACTIVE_STATE_TITLES:
                report_progress(_ACTIVE_STATE_TITLES[job["state"]], job["progress"])
                time.sleep(_POLL_INTERVAL_SECONDS)
                job = client.get_job(job.id)
    except KeyboardInterrupt:
        client.cancel_job(job.id)
        raise
    return job
