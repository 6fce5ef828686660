"""Format upload, version and evaluation reports as human-readable output."""

from typing import Any

from bayesgate.cli.output import OutputWriter
from bayesgate.domain.reports import format_feature_summary

INPUT_FIELDS = ("text", "tokens", "features")
_METRIC_TITLES = {
    "accuracy": "Accuracy",
    "macro_f1": "Macro-F1",
    "auc": "AUC",
    "log_loss": "Log loss",
    "calibration_error": "Calibration error",
}


def write_upload_report(output: OutputWriter, receipt: Any) -> None:
    if receipt["dry_run"]:
        output.write_line("Dry run: nothing was stored.")
    else:
        output.write_line(f"Upload {receipt['upload']}")
    count_names = ("received", "added", "updated", "duplicates", "skipped")
    output.write_line(", ".join(f"{name} {receipt[name]:,}" for name in count_names).capitalize())
    read_options = [
        f"{name}: {_format_option_value(value)}"
        for name, value in receipt["read_as"].items()
        if value
    ]
    output.write_line(f"Read as {'; '.join(read_options)}")
    output.write_line("")
    output.write_table(["Label", "Samples"], receipt["labels"].items())
    if preview := receipt["preview"]:
        output.write_line("")
        rows = ([sample["label"], format_input(sample)] for sample in preview)
        output.write_table(["Label", "Input"], rows)
    _write_warnings(output, receipt)


def write_version_report(output: OutputWriter, version: Any) -> None:
    state = "live" if version["live"] else "not live"
    output.write_line(
        f"Version {version['version']} of {version['model']} is {state}: "
        f"{version['algorithm']}, {version['samples']:,} samples."
    )
    if version["held_because"]:
        output.write_line(f"Not made live: {version['held_because']}")
    if starters := version.get("starters"):
        _write_starter_summary(output, starters)
    if features := version.get("features"):
        output.write_line(format_feature_summary(features))
    if thresholds := version.get("bands"):
        _write_threshold_summary(output, thresholds)
    write_evaluation_report(output, version)


def write_evaluation_report(output: OutputWriter, report: Any) -> None:
    if metrics := report["metrics"]:
        output.write_line("")
        summary_row = [metrics[name] for name in _METRIC_TITLES]
        output.write_table(list(_METRIC_TITLES.values()), [summary_row])
        output.write_line("")
        output.write_table(
            ["Label", "Precision", "Recall", "F1", "Samples"],
            (
                [label, scores["precision"], scores["recall"], scores["f1"], scores["support"]]
                for label, scores in metrics["per_label"].items()
            ),
        )
    _write_warnings(output, report)


def format_input(item: Any) -> str:
    """Join the non-empty values among the item's text, tokens and features."""
    return " ".join(str(item[name]) for name in INPUT_FIELDS if item.get(name))


def _write_starter_summary(output: OutputWriter, starters: Any) -> None:
    summary = f"Starters: {', '.join(starters['names'])}"
    if starters["auc_with"] is not None:
        summary += (
            f"; held-out AUC is {starters['auc_with']:.1%}, "
            f"and {starters['auc_without']:.1%} without"
        )
    output.write_line(f"{summary}.")


def _write_threshold_summary(output: OutputWriter, thresholds: Any) -> None:
    if counts := thresholds["per_10000"]:
        output.write_line(
            f"Of 10,000 posts, {thresholds['traffic_share']:.1%} of them unwanted: "
            f"{counts['blocked']:,} blocked ({counts['wrongly_blocked']:,} wrongly), "
            f"{counts['held']:,} sent to review and {counts['missed']:,} missed."
        )
    if required_count := thresholds["good_posts_needed"]:
        output.write_line(
            f"Nothing is blocked until {required_count:,} more good samples validate a threshold."
        )


def _write_warnings(output: OutputWriter, report: Any) -> None:
    """Write the report's skipped rows and warnings to standard error."""
    for problem in report.get("problems", []):
        output.write_notice(f"Skipped row {problem['row']}: {problem['detail']}")
    for warning in report["warnings"]:
        output.write_notice(f"Warning: {warning}")


def _format_option_value(value: object) -> str:
    return ", ".join(map(str, value)) if isinstance(value, list) else str(value)
