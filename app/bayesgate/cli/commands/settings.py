"""Commands for the history of rules and policy, and for the webhook's delivery."""

import json
from typing import Any

import click

from bayesgate.cli.decorators import pass_client_and_output
from bayesgate.cli.output import OutputWriter
lazy from bayesgate.client import Client


@click.command("changes")
@click.argument("model")
@click.option(
    "--undo",
    "change_id",
    type=click.IntRange(1),
    metavar="ID",
    help="Restore what this change replaced.",
)
@pass_client_and_output
def manage_changes(client: Client, output: OutputWriter, model: str, change_id: int | None) -> None:
    """List the changes to the rules and policy of MODEL, or undo one."""
    if change_id:
        client.undo_setting_change(model, change_id)
        output.write_json({"undone": change_id})
        output.write_line(f"Undid change {change_id}.")
        return
    changes = list(client.list_setting_changes(model))
    output.write_json(changes)
    output.write_table(["Id", "At", "Actor", "Setting", "Change"], map(_build_change_row, changes))


@click.command("skip-webhook")
@click.argument("model")
@click.argument("position", type=int)
@pass_client_and_output
def skip_webhook_entry(client: Client, output: OutputWriter, model: str, position: int) -> None:
    """Skip the next webhook entry of MODEL, whose POSITION `configure` shows."""
    webhook = client.skip_webhook_entry(model, position)
    output.write_json(webhook)
    output.write_line(f"Skipped entry {position}. Undelivered entries: {webhook['pending']:,}.")


def _build_change_row(change: Any) -> list[object]:
    old_value = change["old_value"]
    new_value = change["new_value"]
    if change["setting"] == "rules":
        summary = f"{len(new_value):,} added, {len(old_value):,} removed"
    else:
        summary = f"{json.dumps(old_value)} to {json.dumps(new_value)}"
    return [change["id"], change["at"], change["actor"], change["setting"], summary]
