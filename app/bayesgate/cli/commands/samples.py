"""Commands that send a file of labelled samples."""

from typing import Any

import click

from bayesgate.cli.decorators import (
    INPUT_FILE,
    combine_decorators,
    omit_unset,
    pass_client_and_output,
    version_option,
)
from bayesgate.cli.output import OutputWriter
from bayesgate.cli.reports import write_evaluation_report, write_upload_report
lazy from bayesgate.client import Client

layout_options = combine_decorators(
    click.option(
        "--text-column", help="A name, a zero-based index, or several to join: title,body."
    ),
    click.option(
        "--id-column",
        help="Column of your own ids. An uploaded id that exists replaces its sample.",
    ),
    click.option("--author-column", help="Column of your own author ids."),
    click.option("--feature-columns", help="Comma-separated columns to use as features."),
    click.option("--ignore-columns", help="Comma-separated columns to ignore."),
    click.option(
        "--category-columns", help="Comma-separated numeric columns that are categorical."
    ),
    click.option("--header/--no-header", default=None, help="Whether the file has a header row."),
    click.option("--delimiter", help="One character, or `tab` or `space`."),
    click.option("--decimal", type=click.Choice(["point", "comma"]), help="Decimal separator."),
    click.option("--encoding"),
    click.option("--sheet", help="Worksheet name or index."),
    click.option("--part", help="A member of a zip archive, or a key of a JSON object."),
    click.option("--label-column"),
)
_read_options = combine_decorators(
    layout_options,
    click.option("--label", help="One label for every sample in the file."),
    click.option("--label-columns", help="Comma-separated 0/1 columns, one for each label."),
    click.option(
        "--multi-label", is_flag=True, default=None, help="A sample has any number of labels."
    ),
    click.option("--weight-column", help="Column of positive sample weights."),
    click.option("--sparse/--no-sparse", default=None, help="Whether the features are sparse."),
    click.option("--label-map", help="Rename labels: 0:ok,1:toxicity."),
    click.option(
        "--cutoff", type=float, help="Binarize numeric labels: 1 at or above this value, else 0."
    ),
    click.option("--several-labels", type=click.Choice(["refuse", "majority"])),
    click.option("--add-features", help="Feature columns to add to the detected ones."),
    click.option(
        "--on-error", type=click.Choice(["refuse", "skip"]), help="How to handle a malformed row."
    ),
)


@click.command("upload")
@click.argument("model")
@click.argument("input_path", metavar="FILE", type=INPUT_FILE)
@_read_options
@click.option("--dry-run", is_flag=True, help="Show how the file is parsed, and store nothing.")
@pass_client_and_output
def upload_samples(
    client: Client, output: OutputWriter, model: str, input_path: str, **options: Any
) -> None:
    """Add the labelled samples in FILE to MODEL, which is created if it does not exist.

    FILE is CSV, TSV, JSON, JSON Lines, xlsx, Parquet, fastText or svmlight, optionally in gzip or
    zip; or - for standard input. The options override automatic detection.
    """

    with click.open_file(input_path, "rb") as file, output.show_progress() as report_progress:
        receipt = client.upload_samples(
            model, file, report_progress=report_progress, **omit_unset(**options)
        )
    output.write_json(receipt)
    write_upload_report(output, receipt)


@click.command("evaluate")
@click.argument("model")
@click.argument("input_path", metavar="FILE", type=INPUT_FILE)
@version_option
@_read_options
@pass_client_and_output
def evaluate_version(
    client: Client,
    output: OutputWriter,
    model: str,
    input_path: str,
    version: int | None,
    **options: Any,
) -> None:
    """Evaluate a version on the labelled samples in FILE, which are not stored."""

    with click.open_file(input_path, "rb") as file, output.show_progress() as report_progress:
        report = client.evaluate_version(
            model, file, version, report_progress=report_progress, **omit_unset(**options)
        )
    output.write_json(report)
    output.write_line(f"Version {report.version} of {model}, on {report.samples:,} samples.")
    write_evaluation_report(output, report)
