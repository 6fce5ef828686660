"""Commands for models and their versions."""

import sys
from typing import Any, Literal

import click

from bayesgate.cli.decorators import INPUT_FILE, omit_unset, pass_client_and_output, version_option
from bayesgate.cli.output import OutputWriter
from bayesgate.cli.reports import write_version_report
lazy from bayesgate.client import Client


@click.command("models")
@pass_client_and_output
def list_models(client: Client, output: OutputWriter) -> None:
    """List the models."""
    models = list(client.list_models())
    output.write_json(models)
    output.write_table(
        ["Model", "Samples", "Live version", "Labels"],
        (
            [model["name"], model["samples"], model["live_version"], ", ".join(model["labels"])]
            for model in models
        ),
    )


@click.command("versions")
@click.argument("model")
@click.argument("version_number", metavar="[NUMBER]", type=click.IntRange(1), required=False)
@pass_client_and_output
def show_versions(
    client: Client, output: OutputWriter, model: str, version_number: int | None
) -> None:
    """List the versions of MODEL, or show the report of version NUMBER."""
    if version_number:
        version = client.get_version(model, version_number)
        output.write_json(version)
        write_version_report(output, version)
        return
    versions = list(client.list_versions(model))
    output.write_json(versions)
    header = ["Version", "State", "Origin", "Algorithm", "Samples", "Accuracy", "Macro-F1"]
    output.write_table(header, map(_build_version_row, versions))


@click.command("promote")
@click.argument("model")
@click.argument("version_number", metavar="NUMBER", type=click.IntRange(1))
@pass_client_and_output
def promote_version(client: Client, output: OutputWriter, model: str, version_number: int) -> None:
    """Make version NUMBER of MODEL live."""
    version = client.promote_version(model, version_number)
    _write_live_version(output, version)


@click.command("rollback")
@click.argument("model")
@pass_client_and_output
def roll_back_version(client: Client, output: OutputWriter, model: str) -> None:
    """Restore the previously live version of MODEL."""
    version = client.roll_back_version(model)
    _write_live_version(output, version)


@click.command("purge")
@click.argument("model")
@click.option("--dry-run", is_flag=True, help="List the versions without removing them.")
@click.option(
    "--rewrite",
    is_flag=True,
    help="Also rewrite the database files. This blocks all writers until it completes.",
)
@pass_client_and_output
def purge_stale_versions(
    client: Client, output: OutputWriter, model: str, dry_run: bool, rewrite: bool
) -> None:
    """Remove the versions of MODEL that were trained on erased samples."""
    if dry_run and rewrite:
        raise click.UsageError("Specify --dry-run or --rewrite, not both.")

    if dry_run:
        stale_numbers = client.list_stale_versions(model)
        output.write_json(stale_numbers)
        output.write_line(f"Stale versions: {_format_version_numbers(stale_numbers)}.")
        return
    result = client.purge_stale_versions(model, rewrite=rewrite)
    output.write_json(result)
    output.write_line(f"Removed versions: {_format_version_numbers(result['removed'])}.")
    if rewrite:
        outcome = "rewritten" if result["rewritten"] else "not rewritten"
        output.write_line(f"The database's files were {outcome}.")


@click.command("export")
@click.argument("model")
@click.argument(
    "output_path", metavar="[FILE]", type=click.Path(dir_okay=False, allow_dash=True), default="-"
)
@version_option
@click.option(
    "--samples",
    "samples_format",
    type=click.Choice(["csv", "jsonl"]),
    help="Export the samples instead of a version.",
)
@click.option(
    "--settings", "include_settings", is_flag=True, help="Include the policy and the rules."
)
@pass_client_and_output
def export_model(
    client: Client,
    output: OutputWriter,
    model: str,
    output_path: str,
    version: int | None,
    samples_format: Literal["csv", "jsonl"] | None,
    include_settings: bool,
) -> None:
    """Write a version of MODEL, or its samples, to FILE or a pipe."""
    if output_path == "-" and sys.stdout.isatty():
        raise click.UsageError("Specify FILE: an export cannot be written to a terminal.")
    if samples_format and (version or include_settings):
        raise click.UsageError(
            "--samples cannot be combined with --version or --settings: samples are not versioned."
        )
    file = sys.stdout.buffer if output_path == "-" else output_path
    if samples_format:
        byte_count = client.export_samples(model, file, samples_format)
    else:
        byte_count = client.export_version(model, file, version, settings=include_settings)
    if output_path != "-":
        output.write_json({"file": output_path, "bytes": byte_count})
        output.write_line(f"Wrote {byte_count:,} bytes to {output_path}")


@click.command("import")
@click.argument("model")
@click.argument("input_path", metavar="FILE", type=INPUT_FILE)
@click.option(
    "--promote", type=click.Choice(["always", "never"]), help="By default the version is promoted."
)
@click.option(
    "--settings",
    type=click.Choice(["merge", "replace", "ignore"]),
    help="How a policy and rules in FILE are applied. By default they are merged.",
)
@pass_client_and_output
def import_version(
    client: Client, output: OutputWriter, model: str, input_path: str, **options: str | None
) -> None:
    """Add the exported version in FILE to MODEL, which is created if it does not exist."""
    with click.open_file(input_path, "rb") as file, output.show_progress() as report_progress:
        version = client.import_version(
            model, file, report_progress=report_progress, **omit_unset(**options)
        )
    output.write_json(version)
    write_version_report(output, version)


def _build_version_row(version: Any) -> list[object]:
    state = None
    if version["live"]:
        state = "live"
    elif version["held_because"]:
        state = "not made live"
    metrics = version["metrics"] or {}
    return [
        version["version"],
        state,
        version["origin"],
        version["algorithm"],
        version["samples"],
        metrics.get("accuracy"),
        metrics.get("macro_f1"),
    ]


def _format_version_numbers(version_numbers: list[int]) -> str:
    return ", ".join(map(str, version_numbers)) or "none"


def _write_live_version(output: OutputWriter, version: Any) -> None:
    output.write_json(version)
    output.write_line(f"Version {version['version']} of {version['model']} is live.")
