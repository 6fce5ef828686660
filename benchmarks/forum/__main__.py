"""Entry point of `python -m benchmarks.forum DATA`."""

import tempfile
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import click

from benchmarks.datasets import data_argument
from benchmarks.forum.clock import SimulatedClock
from benchmarks.forum.posts import BENIGN_LABEL, CAMPAIGN_START_DAY, PostGenerator
from benchmarks.forum.simulation import DayResult, ForumSimulation
from benchmarks.markdown import print_table
from benchmarks.service import run_service

_DAY_COUNT = 14
_REPLICA_COUNT = 2
_ACTIONS = ("allow", "review", "block")


@click.command()
@data_argument
@click.option("--seed", default=0, help="Seeds the posts, but not the service's audit sampling.")
@click.option(
    "--links/--no-links", "include_links", default=True, help="Whether campaign posts have links."
)
@click.option(
    "--starters/--no-starters",
    "use_starters",
    default=True,
    help="Whether to build on the starters, which have seen the posts other than the campaign's.",
)
@click.option("--audit-share", default=0.05)
@click.option(
    "--postgres",
    "postgres_url",
    metavar="URL",
    default="",
    help="An empty Postgres database to use instead of SQLite.",
)
def main(
    data_directory: Path,
    seed: int,
    include_links: bool,
    use_starters: bool,
    audit_share: float,
    postgres_url: str,
) -> None:
    """Simulate fourteen days of a forum on two replicas, with posts from DATA."""
    with tempfile.TemporaryDirectory() as directory, ExitStack() as stack:
        clock = SimulatedClock(Path(directory))
        settings = {
            "data_dir": f"{directory}/data",
            "database_url": postgres_url,
            # One training job per interval, with no CPU throttling, keeps the run short.
            "auto_train_delay_seconds": "2",
            "auto_train_cpu_share": "1",
        }
        replicas = [
            stack.enter_context(run_service(core=None, **settings)) for _ in range(_REPLICA_COUNT)
        ]
        generator = PostGenerator(data_directory, seed, include_links=include_links)
        simulation = ForumSimulation(replicas, generator, clock)
        simulation.create_model(audit_share, use_starters=use_starters)
        days: list[DayResult] = []

        def generate_day_rows() -> Iterator[list[str]]:
            for day_index in range(_DAY_COUNT):
                day = simulation.simulate_day(day_index)
                days.append(day)
                yield _format_day_row(day_index, day)

        header = ["Day", "Allowed", "Held", "Blocked", "Campaign detected", "Warnings (interval)"]
        print_table("Days", header, generate_day_rows())
        statistics = simulation.request_json("GET", "/stats", days=_DAY_COUNT)
        header = ["Rate", "True", "Audited", "Estimate", "95% interval", "Covers the true rate"]
        print_table("Audit", header, _format_audit_rows(days, statistics["audit"]))
        feed_counts = Counter(entry["id"] for entry in simulation.iterate_items("/decisions"))
        checks = _evaluate_checks(days, statistics["days"], feed_counts)
        rows = ([name, _format_check(has_passed)] for name, has_passed in checks.items())
        print_table("Checks", ["Check", "Passed"], rows)
    if not all(checks.values()):
        raise click.ClickException("At least one check failed.")


def _list_campaign_detections(day: DayResult) -> list[bool]:
    """Return, for each campaign post of `day`, whether it was queued or blocked."""
    return [action != "allow" for post, action in day.classified_posts if post.is_campaign]


def _format_day_row(day_index: int, day: DayResult) -> list[str]:
    detections = _list_campaign_detections(day)
    warnings = [f"`{code}` ({index + 1})" for code, index in day.warning_intervals.items()]
    return [
        str(day_index + 1),
        *(f"{day.action_counts[action]:,}" for action in _ACTIONS),
        f"{sum(detections)} of {len(detections)}" if detections else "",
        ", ".join(warnings),
    ]


def _format_audit_rows(days: list[DayResult], audit: Any) -> Iterator[list[str]]:
    classified_posts = [entry for day in days for entry in day.classified_posts]
    benign = Counter(action for post, action in classified_posts if post.label == BENIGN_LABEL)
    flagged = Counter(action for post, action in classified_posts if post.label != BENIGN_LABEL)
    true_rates = {
        "wrong_blocks": benign["block"] / max(benign["block"] + flagged["block"], 1),
        "misses": flagged["allow"] / max(benign["allow"] + flagged["allow"], 1),
        "good_blocked": benign["block"] / max(benign.total(), 1),
    }
    for name, true_rate in true_rates.items():
        estimate = audit[name]
        yield [
            f"`{name}`",
            f"{true_rate:.2%}",
            f"{estimate['audited']:,}",
            "" if estimate["rate"] is None else f"{estimate['rate']:.2%}",
            f"{estimate['low']:.2%} to {estimate['high']:.2%}",
            _format_check(estimate["low"] <= true_rate <= estimate["high"]),
        ]


def _evaluate_checks(
    days: list[DayResult], daily_statistics: list[Any], feed_counts: Counter[str]
) -> dict[str, bool]:
    """Return whether each check passes. `feed_counts` counts decision feed entries by post id."""
    second_day_detections = _list_campaign_detections(days[CAMPAIGN_START_DAY + 1])
    queued_ids = [
        post.id for day in days for post, action in day.classified_posts if action == "review"
    ]
    return {
        "No warning in the week before the campaign": not any(
            day.warning_intervals for day in days[:CAMPAIGN_START_DAY]
        ),
        "A warning on the campaign's first day": bool(days[CAMPAIGN_START_DAY].warning_intervals),
        "90% of the campaign is detected on its second day": (
            sum(second_day_detections) >= 0.9 * len(second_day_detections)
        ),
        "Each day's counts equal the actions returned by both replicas": all(
            day.action_counts[action] == stored_counts[action]
            for day, stored_counts in zip(days, daily_statistics, strict=True)
            for action in _ACTIONS
        ),
        f"Each of the {len(queued_ids):,} queued ids has one entry in the feed": all(
            feed_counts[post_id] == 1 for post_id in queued_ids
        ),
    }


def _format_check(has_passed: bool) -> str:
    return "yes" if has_passed else "**no**"


if __name__ == "__main__":
    main()
