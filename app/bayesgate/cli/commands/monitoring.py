"""Commands that monitor live traffic."""

from typing import Any

import click

from bayesgate.cli.decorators import pass_client_and_output
from bayesgate.cli.output import OutputWriter
lazy from bayesgate.client import Client

_DAILY_FIELDS = ("date", "allow", "review", "block", "caught", "decided", "overturned", "waiting")
_AUDIT_RATE_TITLES = {
    "wrong_blocks": "Of all blocks, the mistaken ones",
    "misses": "Of all allowed posts, the unwanted ones",
    "good_blocked": "Of all good posts, those lost to a block",
}


@click.command("stats")
@click.argument("model")
@click.option("--days", "day_count", type=click.IntRange(1), default=14, show_default=True)
@pass_client_and_output
def show_statistics(client: Client, output: OutputWriter, model: str, day_count: int) -> None:
    """Show the daily counts of MODEL, its thresholds, catch and error rates, and warnings."""
    statistics = client.get_statistics(model, day_count)
    output.write_json(statistics)
    output.write_table(
        [name.replace("waiting", "pending").title() for name in _DAILY_FIELDS],
        ([day[name] for name in _DAILY_FIELDS] for day in statistics["days"]),
    )
    if thresholds := client.get_model(model)["thresholds"]:
        _write_thresholds(output, thresholds)
    _write_trend(output, statistics["trend"])
    for name, title in _AUDIT_RATE_TITLES.items():
        estimate = statistics["audit"][name]
        if estimate["audited"]:
            interval = f"{estimate['low']:.2%} to {estimate['high']:.2%}"
            output.write_notice(f"{title}: {estimate['rate']:.2%} ({interval})")
    for warning in statistics["warnings"]:
        output.write_notice(f"Warning: {warning['detail']}")


def _write_thresholds(output: OutputWriter, thresholds: dict[str, Any]) -> None:
    for action in ("review", "block"):
        threshold = thresholds[f"{action}_at"]
        value = "never" if threshold["value"] is None else f"{threshold['value']:.4g}"
        output.write_notice(f"{action.title()} threshold: {value} (source: {threshold['source']})")
    if thresholds["blocking_needs"]:
        output.write_notice(thresholds["blocking_needs"])


def _write_trend(output: OutputWriter, trend: dict[str, Any]) -> None:
    for period, rate in trend.items():
        if rate["per_1000"] is not None:
            share = "" if rate["share"] is None else f", about {rate['share']:.0%} of them"
            output.write_notice(
                f"Unwanted posts caught in the {period} {rate['days']} days: "
                f"{rate['per_1000']:.1f} per 1,000 posts{share}"
            )


@click.command("shadow")
@click.argument("model")
@click.argument("version_number", metavar="[NUMBER]", type=click.IntRange(1), required=False)
@click.option("--stop", is_flag=True, help="Stop the shadow trial.")
@pass_client_and_output
def manage_shadow_trial(
    client: Client, output: OutputWriter, model: str, version_number: int | None, stop: bool
) -> None:
    """Start a shadow trial of version NUMBER of MODEL on live traffic, or show its results."""
    if version_number and stop:
        raise click.UsageError("Specify NUMBER or --stop, not both.")
    if version_number or stop:
        client.update_model(model, shadow_version=version_number)
    trial = client.get_shadow_report(model)
    output.write_json(trial)
    if trial["version"] is None:
        output.write_line("No version is in a shadow trial.")
        return
    output.write_line(
        f"Version {trial['version']} would have changed {trial['changed']:,} "
        f"of {trial['compared']:,} actions."
    )
    output.write_table(
        ["Live", *(f"Shadow: {action}" for action in trial["table"])],
        ([action, *counts.values()] for action, counts in trial["table"].items()),
    )
    agreement = trial["agreement"]
    if agreement["decided"]:
        output.write_line(
            f"Of {agreement['decided']:,} moderator decisions, the shadow version agreed with "
            f"{agreement['shadow']:,}, and the live version with {agreement['live']:,}."
        )
