"""Commands for API keys."""

from datetime import UTC, datetime, timedelta

import click

from bayesgate.cli.decorators import omit_unset, pass_client_and_output
from bayesgate.cli.output import OutputWriter
lazy from bayesgate.client import Client


class _DefaultListGroup(click.Group):
    """A group whose default subcommand is `list`, so `keys --json` runs `keys list --json`."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if not args or (args[0].startswith("-") and args[0] not in ctx.help_option_names):
            args = ["list", *args]
        return super().parse_args(ctx, args)


@click.group("keys", cls=_DefaultListGroup)
def manage_keys() -> None:
    """List, create and revoke API keys."""


@manage_keys.command("list")
@pass_client_and_output
def list_keys(client: Client, output: OutputWriter) -> None:
    """List the keys, without their secrets."""
    keys = list(client.list_keys())
    output.write_json(keys)
    output.write_table(
        ["Id", "Name", "Role", "Models", "Expires", "Last used"],
        (
            [
                key["id"],
                key["name"],
                key["role"],
                ", ".join(key["models"] or ["(all)"]),
                key["expires_at"],
                key["last_used_at"],
            ]
            for key in keys
        ),
    )


@manage_keys.command("create")
@click.argument("name")
@click.option(
    "--role",
    type=click.Choice(["classify", "feedback", "moderate", "admin", "metrics"]),
    required=True,
)
@click.option("--model", "models", multiple=True, help="Limit the key to this model; repeatable.")
@click.option("--short", is_flag=True, help="Create a 12-character key, for Akismet clients.")
@click.option(
    "--expires-in-days",
    type=click.IntRange(1, 36_500),
    help="Days until the key stops working. By default it never expires.",
)
@pass_client_and_output
def create_key(
    client: Client, output: OutputWriter, expires_in_days: int | None, **fields: object
) -> None:
    """Create a key and print its secret, which cannot be retrieved later."""
    if expires_in_days:
        fields["expires_at"] = datetime.now(UTC) + timedelta(days=expires_in_days)
    key = client.create_key(**omit_unset(**fields))
    output.write_json(key)
    output.write_notice(f"Created key {key['id']}. Its secret cannot be shown again:")
    output.write_line(key["key"])


@manage_keys.command("revoke")
@click.argument("key_id", metavar="ID")
@pass_client_and_output
def revoke_key(client: Client, output: OutputWriter, key_id: str) -> None:
    """Revoke the key with this ID."""
    client.revoke_key(key_id)
    output.write_json({"revoked": key_id})
    output.write_line(f"Revoked key {key_id}.")
