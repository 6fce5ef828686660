"""Commands that decide or erase many posts, after showing exactly how many."""

from typing import Any

import click

from bayesgate.cli.commands.review import review_filter_options
from bayesgate.cli.decorators import omit_unset, pass_client_and_output
from bayesgate.cli.output import OutputWriter
from bayesgate.cli.reports import format_input
lazy from bayesgate.client import Client

_yes_option = click.option("--yes", is_flag=True, help="Do not ask for confirmation.")


@click.command("bulk-decide")
@click.argument("model")
@click.argument("decided_label", metavar="[LABEL]", required=False)
@click.option("--dismiss", is_flag=True, help="Remove the posts from the queue, undecided.")
@review_filter_options
@click.option("--rules", is_flag=True, help="Select the posts that a block rule matches.")
@click.option("--actor", help="Name of the moderator.")
@_yes_option
@pass_client_and_output
def decide_matching_items(
    client: Client,
    output: OutputWriter,
    model: str,
    decided_label: str | None,
    dismiss: bool,
    rules: bool,
    actor: str | None,
    yes: bool,
    **filter_options: Any,
) -> None:
    """Assign LABEL to all pending posts of MODEL that match the filters, as one decision."""
    filters = omit_unset(**filter_options)
    if dismiss == (decided_label is not None):
        raise click.UsageError("Specify either LABEL or --dismiss.")
    if rules == bool(filters):
        raise click.UsageError("Specify either --rules or at least one filter, such as --group.")
    if rules:
        matches = client.find_rule_matches(model)
    else:
        matches = client.find_review_matches(model, **filters)
    if not matches["refs"]:
        raise click.ClickException("No pending post matches.")
    verb = "Remove" if dismiss else "Label"
    if not yes:
        click.confirm(f"{verb} {matches['posts']:,} pending posts?", abort=True, err=True)
    decision = client.decide_review_items(model, matches["refs"], decided_label, actor=actor)
    output.write_json(decision)
    output.write_line(
        f"Decided {decision['posts']:,} posts; stored {decision['samples']:,} samples."
    )
    output.write_notice(f"Undo with: bayesgate bulk-undo {model} {decision['id']}")


@click.command("bulk-undo")
@click.argument("model")
@click.argument("decision_id", metavar="ID")
@pass_client_and_output
def undo_bulk_decision(client: Client, output: OutputWriter, model: str, decision_id: str) -> None:
    """Undo the bulk decision with this ID, within a day of making it."""
    decision = client.undo_bulk_decision(model, decision_id)
    output.write_json(decision)
    output.write_line(f"Undid the decision on {decision['posts']:,} posts.")


@click.command("erase")
@click.argument("model")
@click.argument("author")
@click.option("--dry-run", is_flag=True, help="List the author's posts without erasing them.")
@_yes_option
@pass_client_and_output
def erase_author(
    client: Client, output: OutputWriter, model: str, author: str, dry_run: bool, yes: bool
) -> None:
    """List the samples and pending posts of AUTHOR in MODEL, then erase them."""
    records = client.get_author(model, author)
    counts = records["counts"]
    rows = [[sample["id"], sample["label"], format_input(sample)] for sample in records["samples"]]
    rows += [[item["id"], "(pending)", format_input(item)] for item in records["pending"]]
    output.write_table(["Id", "Label", "Post"], rows)
    sample_count = counts["samples"] + counts["replaced"]
    summary = f"{sample_count:,} samples and {counts['pending']:,} pending posts"
    if dry_run:
        output.write_json(records)
        output.write_line(f"Found {summary}.")
        return
    if not yes:
        click.confirm(f"Permanently erase {summary}?", abort=True, err=True)
    result = client.delete_samples(model, author=author, expected_count=counts["total"])
    output.write_json(result)
    output.write_line(f"Erased {summary}.")
    if result["stale_versions"]:
        output.write_notice(f"Some versions learned from them. Run: bayesgate purge {model}")
