"""The `bayesgate` command.

Modules that are loaded at startup use `lazy import` for all dependencies except click and the
standard library, so that `--help` does not load numba, the HTTP client or rich.
"""

from typing import Any

import click

from bayesgate.cli.commands import (
    bulk,
    classify,
    keys,
    monitoring,
    registry,
    review,
    samples,
    server,
    settings,
    starters,
    training,
)
from bayesgate.cli.output import escape_control_characters
from bayesgate.errors import BayesgateError


class _RootGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        """Return the command names in registration order, which follows the usual workflow."""
        return list(self.commands)

    def invoke(self, ctx: click.Context) -> Any:
        """Run the subcommand, converting errors to click exceptions with escaped messages."""
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise  # click exits without a message when the reader, such as `head`, closes the pipe.
        except click.UsageError as error:
            # The message may quote an argument, such as an extra file name from a shell glob.
            if escape_control_characters(error.message) == error.message:
                raise
            message = escape_control_characters(error.format_message())
            raise click.UsageError(message, error.ctx) from error
        except (BayesgateError, OSError) as error:
            raise click.ClickException(escape_control_characters(str(error))) from error


@click.group(
    cls=_RootGroup,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    commands=[
        server.start_server,
        starters.create_from_starters,
        samples.upload_samples,
        training.train_model,
        classify.classify_inputs,
        samples.evaluate_version,
        registry.list_models,
        starters.list_starters,
        registry.show_versions,
        registry.promote_version,
        registry.roll_back_version,
        bulk.erase_author,
        registry.purge_stale_versions,
        registry.export_model,
        registry.import_version,
        review.configure_model,
        review.list_pending_items,
        review.decide_item,
        review.dismiss_item,
        bulk.decide_matching_items,
        bulk.undo_bulk_decision,
        review.list_decisions,
        review.manage_rules,
        settings.manage_changes,
        settings.skip_webhook_entry,
        monitoring.show_statistics,
        monitoring.manage_shadow_trial,
        keys.manage_keys,
        server.start_worker,
        server.write_backup,
    ],
)
@click.version_option(package_name="bayesgate")
def main() -> None:
    """Upload labelled samples, train Naive Bayes models, and classify.

    All commands except serve, worker and backup call the server at BAYESGATE_URL with the key in
    BAYESGATE_KEY. The defaults are the server started in the current directory and its admin key.
    """
