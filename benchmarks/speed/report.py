"""Format the rows of the speed benchmark's table."""

from typing import NamedTuple

HEADER = ("Workload", "bayesgate", "Baseline", "Ratio", "Target", "Met")


class ResultRow(NamedTuple):
    workload: str
    measurement: str
    baseline: str = ""
    ratio: str = ""
    target: str = ""
    target_met: str = ""


class Baseline(NamedTuple):
    name: str
    value: float


def build_ratio_row(
    workload: str,
    unit: str,
    value: float,
    baseline: Baseline,
    *,
    min_ratio: float | None = None,
    max_ratio: float | None = None,
) -> ResultRow:
    """Compare `value / baseline.value` with `min_ratio` or `max_ratio`, if either is given."""
    ratio = value / baseline.value
    row = ResultRow(
        workload,
        _format_quantity(value, unit),
        baseline=f"{baseline.name}: {_format_quantity(baseline.value, unit)}",
        ratio=f"{ratio:.2f}x",
    )
    if min_ratio is not None:
        return _add_target(row, f"at least {min_ratio:.3g}x", is_met=ratio >= min_ratio)
    if max_ratio is not None:
        return _add_target(row, f"at most {max_ratio:.3g}x", is_met=ratio <= max_ratio)
    return row


def build_limit_row(workload: str, unit: str, value: float, *, limit: float) -> ResultRow:
    row = ResultRow(workload, _format_quantity(value, unit))
    return _add_target(row, f"under {limit:,g} {unit}", is_met=value < limit)


def _add_target(row: ResultRow, target: str, *, is_met: bool) -> ResultRow:
    return row._replace(target=target, target_met="yes" if is_met else "no")


def _format_quantity(value: float, unit: str) -> str:
    return f"{value:,.0f} {unit}" if value >= 100 else f"{value:.3g} {unit}"
