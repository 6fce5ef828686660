"""The command that classifies one input or a stream of inputs."""

import gc
import sys
from collections.abc import Iterator
from typing import Any

import click
lazy import orjson

from bayesgate.cli.commands.samples import layout_options
from bayesgate.cli.decorators import INPUT_FILE, omit_unset, pass_client_and_output, version_option
from bayesgate.cli.output import OutputWriter, escape_control_characters
from bayesgate.cli.reports import format_input
from bayesgate.errors import BayesgateError, ConflictError, ForbiddenError, InvalidError
lazy from bayesgate.cli.batches import Outcome, classify_batches
lazy from bayesgate.cli.inputs import (
    Row,
    batch_rows,
    has_table_extension,
    read_lines,
    read_table,
    stream_json_lines,
)
lazy from bayesgate.client import Client
lazy from bayesgate.domain.feature_values import parse_feature_row
lazy from bayesgate.domain.inputs import InputSchema

_TOP_CONTRIBUTION_COUNT = 5
_PREFETCH_BATCH_COUNT = 2


@click.command("classify")
@click.argument("model")
@click.argument("words", metavar="[TEXT]", nargs=-1)
@click.option("--features", metavar="VALUES", help="5.1,3.5,1.4,0.2 or JSON.")
@click.option(
    "--file", "-f", "input_path", type=INPUT_FILE, help="Classify every input in this file."
)
@click.option(
    "--format",
    "file_format",
    type=click.Choice(["lines", "table", "jsonl", "csv", "tsv"]),
    help="`lines` is one post per line; the others are parsed like an upload. "
    "By default inferred from the extension.",
)
@layout_options
@click.option("--batch-size", type=click.IntRange(1), default=1000, show_default=True)
@version_option
@click.option("--explain", is_flag=True, help="Show the words or columns with the largest weights.")
@pass_client_and_output
def classify_inputs(
    client: Client,
    output: OutputWriter,
    model: str,
    words: tuple[str, ...],
    features: str | None,
    input_path: str | None,
    file_format: str | None,
    batch_size: int,
    version: int | None,
    explain: bool,
    **read_options: Any,
) -> None:
    """Classify TEXT, or every input in a file or on standard input.

    Predictions are printed in input order; with --json, one object per line. An invalid row gets
    an error instead of a prediction, and the exit status is then 1.
    """
    text = " ".join(words) if words not in ((), ("-",)) else None
    feature_values = None if features is None else parse_feature_row(features)
    item = omit_unset(text=text, features=feature_values)
    if item and input_path:
        raise click.UsageError("--file cannot be combined with TEXT or --features.")
    request_fields = omit_unset(model=model, version=version, explain=explain)
    writer = _PredictionWriter(output, explain)
    if item:
        prediction = client.classify(**request_fields, **item)
        writer.write_batch([(1, item)], [prediction])
        return

    input_path = input_path or "-"
    is_stdin = input_path == "-"
    if is_stdin and sys.stdin.isatty():
        output.write_notice("Enter one post per line; press Ctrl-D to finish.")
        batch_size = 1
    if file_format == "jsonl" and is_stdin and batch_size == 1:
        rows = stream_json_lines(sys.stdin.buffer)
    else:
        schema = None if file_format == "lines" else _fetch_input_schema(client, model, version)
        rows = _read_rows(input_path, file_format, omit_unset(**read_options), schema)
    gc.set_threshold(100_000)  # Predictions have no reference cycles, so collect less often.
    # With a batch size of 1 the producer may wait for each prediction, so prefetch would deadlock.
    prefetch_count = _PREFETCH_BATCH_COUNT if batch_size > 1 else 0
    batches = batch_rows(rows, batch_size)
    for batch in classify_batches(client, request_fields, batches, prefetch_count):
        writer.write_batch(batch.rows, batch.outcomes)
    if writer.error_count:
        detail = f"Rows that could not be classified: {writer.error_count:,}."
        raise InvalidError("bad_rows", detail)


def _read_rows(
    input_path: str, file_format: str | None, options: dict[str, Any], schema: InputSchema | None
) -> Iterator[Row]:
    """Yield the rows of `input_path`, read either as one post per line or as a table."""
    if file_format == "tsv":
        options = {"delimiter": "tab"} | options
    if file_format is None:
        has_table_options = bool(options.keys() - {"encoding"})
        is_tabular_model = schema is not None and not schema.posts
        is_table = has_table_options or is_tabular_model or has_table_extension(input_path)
    else:
        is_table = file_format != "lines"
    file: Any
    with click.open_file(input_path, "rb") as file:
        if is_table:
            yield from read_table(file, options, schema)
        else:
            yield from read_lines(file, input_path, options.get("encoding"))


def _fetch_input_schema(client: Client, model: str, version: int | None) -> InputSchema | None:
    """Return the version's input schema; None if the key cannot read it or no version is live."""
    try:
        schema = client.get_version(model, version).shape
    except ForbiddenError, ConflictError:
        return None
    return InputSchema.parse_json(schema)


class _PredictionWriter:
    """Writes consecutive batches as one table, or as JSON Lines, and counts the failed rows."""

    def __init__(self, output: OutputWriter, explain: bool) -> None:
        self._output = output
        self._explain = explain
        self._has_policy: bool | None = None  # Set by the first batch, which fixes the columns.
        self.error_count = 0

    def write_batch(self, rows: list[Row], outcomes: list[Outcome]) -> None:
        results = [
            outcome if isinstance(outcome, dict) else self._report_error(row_number, outcome)
            for (row_number, _), outcome in zip(rows, outcomes, strict=True)
        ]
        if self._output.as_json:
            lines = [escape_control_characters(orjson.dumps(result).decode()) for result in results]
            click.echo("\n".join(lines))
            return
        is_continuation = self._has_policy is not None
        if not is_continuation:
            self._has_policy = any("score" in result or "reason" in result for result in results)
        header = ["Label", "Probability", "Action", "Basis", "Input"]
        if self._explain:
            header.append("Evidence")
        if self._has_policy:
            header += ["Score", "Reason"]
        table_rows = [
            [None] * len(header) if "error" in result else self._build_table_row(item, result)
            for (_, item), result in zip(rows, results, strict=True)
        ]
        self._output.write_table(header, table_rows, is_continuation=is_continuation)

    def _report_error(self, row_number: int, error: BayesgateError) -> dict[str, Any]:
        """Count and print `error`, and return the JSON object that replaces the prediction."""
        self.error_count += 1
        self._output.write_notice(f"Row {row_number}: {error}")
        return {"row": row_number, "error": {"code": error.code, "detail": error.detail}}

    def _build_table_row(self, item: Any, prediction: Any) -> list[object]:
        label = prediction["label"]
        cells = [
            ", ".join(prediction.get("labels") or [label]),
            float(prediction["probabilities"][label]),
            prediction["action"],
            prediction["basis"],
            item["text"] if item.keys() == {"text"} else format_input(item),
        ]
        if self._explain:
            cells.append(_format_top_contributions(prediction.get("explanation")))
        if self._has_policy:
            cells += (prediction.get("score"), prediction.get("reason"))
        return cells


def _format_top_contributions(explanation: Any) -> str:
    """Format the words or columns with the largest absolute weights."""
    contributions = explanation["evidence"] if explanation else []
    ranked_contributions = sorted(
        contributions, key=lambda contribution: -abs(contribution["weight"])
    )
    return ", ".join(
        f"{contribution.get('word', contribution.get('column'))} {contribution['weight']:+.2f}"
        for contribution in ranked_contributions[:_TOP_CONTRIBUTION_COUNT]
    )
