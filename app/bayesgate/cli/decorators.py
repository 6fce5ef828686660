"""Decorators and parameter types shared by the commands that call a server."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import click

from bayesgate.cli.errors import format_error
from bayesgate.cli.output import OutputWriter
from bayesgate.errors import BayesgateError
lazy from bayesgate.cli.server_address import resolve_server_address
lazy from bayesgate.client import Client

type CommandFunction = Callable[..., None]
type CommandDecorator = Callable[[CommandFunction], CommandFunction]

INPUT_FILE = click.Path(exists=True, dir_okay=False, allow_dash=True)

version_option = click.option(
    "--version", type=click.IntRange(1), help="Version number; by default the live version."
)


def omit_unset(**options: Any) -> dict[str, Any]:
    """Return `options` without None and empty tuples, so that the server's defaults apply."""
    return {name: value for name, value in options.items() if value not in (None, ())}


def combine_decorators(*decorators: CommandDecorator) -> CommandDecorator:
    """Return one decorator that is equivalent to stacking `decorators` in the given order."""

    def apply_decorators(command: CommandFunction) -> CommandFunction:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return apply_decorators


def pass_client_and_output(command: CommandFunction) -> CommandFunction:
    """Add --url and --json, and pass a Client and an OutputWriter as the first two arguments."""

    @click.option(
        "--url",
        envvar="BAYESGATE_URL",
        show_envvar=True,
        help="Server URL; by default the local server.",
    )
    @click.option("--json", "as_json", is_flag=True, help="Print JSON, for scripts.")
    @wraps(command)
    def run_command(url: str | None, as_json: bool, **parameters: Any) -> None:
        address = resolve_server_address(url)
        # A proxy configured in the environment must not receive the local admin key.
        with Client(str(address.url), address.key, trust_env=not address.is_local) as client:
            try:
                command(client, OutputWriter(as_json), **parameters)
            except BayesgateError as error:
                message = format_error(error, click.get_current_context().command.params)
                raise BayesgateError(error.code, message) from None

    return run_command
