"""Render learning curves as SVG, with one panel per dataset and evenly spaced sample counts."""

from collections.abc import Iterator, Mapping

type Curve = dict[int, float]  # Maps a sample count to its AUC.

_PANEL_WIDTH = 380
_PANEL_HEIGHT = 290
_PLOT_LEFT = 66
_PLOT_RIGHT = 350
_PLOT_TOP = 44
_PLOT_BOTTOM = 220
_MIN_AUC = 50
_MAX_AUC = 100
_COLORS = ("#0b62c4", "#c2570c", "#6b7280")


def render_learning_curves(panels: Mapping[str, Mapping[str, Curve]]) -> str:
    """Return an SVG document. `panels` maps each dataset name to its curves by legend label."""
    width = _PANEL_WIDTH * len(panels)
    elements = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {_PANEL_HEIGHT}"'
        f' width="{width}" font-family="sans-serif" font-size="12" text-anchor="middle"'
        ' fill="#1f2937">',
        "<title>AUC by the number of a site's own samples</title>",
        '<rect width="100%" height="100%" fill="white"/>',
    ]
    for index, (dataset_name, curves) in enumerate(panels.items()):
        elements.append(f'<g transform="translate({index * _PANEL_WIDTH})">')
        elements += _render_panel(dataset_name, curves)
        elements.append("</g>")
    legend_labels = next(iter(panels.values()))
    for index, label in enumerate(legend_labels):
        x = width / 2 + 130 * (index - 1)
        fill = f'fill="{_COLORS[index]}"'
        elements.append(_render_text(x, _PANEL_HEIGHT - 10, f"— {label}", fill))
    return "\n".join([*elements, "</svg>\n"])


def _render_panel(dataset_name: str, curves: Mapping[str, Curve]) -> Iterator[str]:
    sample_counts = sorted({count for curve in curves.values() for count in curve})
    x_by_count = {
        count: _PLOT_LEFT + (_PLOT_RIGHT - _PLOT_LEFT) * index / (len(sample_counts) - 1)
        for index, count in enumerate(sample_counts)
    }
    center_x = (_PLOT_LEFT + _PLOT_RIGHT) / 2
    yield _render_text(center_x, 18, f"AUC on {dataset_name}", 'font-weight="bold"')
    yield _render_text(center_x, _PLOT_BOTTOM + 38, "The site's own samples")
    for tick in range(_MIN_AUC, _MAX_AUC + 1, 10):
        y = _compute_y(tick)
        yield f'<path d="M{_PLOT_LEFT - 16} {y:.0f}H{_PLOT_RIGHT + 16}" stroke="#e5e7eb"/>'
        yield _render_text(_PLOT_LEFT - 32, y + 4, str(tick))
    for count, x in x_by_count.items():
        yield _render_text(x, _PLOT_BOTTOM + 18, f"{count:,}")
    for index, curve in reversed(list(enumerate(curves.values()))):
        yield from _render_curve(curve, index, x_by_count)


def _render_curve(curve: Curve, index: int, x_by_count: Mapping[int, float]) -> Iterator[str]:
    """Yield a curve's elements. A constant curve is dashed, and has a single marker."""
    color = _COLORS[index]
    is_constant = len(set(curve.values())) == 1
    points = " ".join(
        f"{x_by_count[count]:.0f},{_compute_y(auc):.1f}" for count, auc in curve.items()
    )
    style = 'stroke-dasharray="4"' if is_constant else 'stroke-width="2"'
    yield f'<polyline points="{points}" fill="none" stroke="{color}" {style}/>'
    label_offset = 17 if index else -8
    for count, auc in list(curve.items())[: 1 if is_constant else None]:
        x = x_by_count[count]
        y = _compute_y(auc)
        yield f'<circle cx="{x:.0f}" cy="{y:.1f}" r="3" fill="{color}"/>'
        yield _render_text(x, y + label_offset, f"{auc:.1f}", f'fill="{color}"')


def _compute_y(auc: float) -> float:
    return _PLOT_BOTTOM - (_PLOT_BOTTOM - _PLOT_TOP) * (auc - _MIN_AUC) / (_MAX_AUC - _MIN_AUC)


def _render_text(x: float, y: float, text: str, attributes: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {attributes}>{text}</text>'
