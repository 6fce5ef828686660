"""The Jinja environment, its filters, and the static files."""

import hashlib
import math
import unicodedata
from contextvars import ContextVar
from datetime import UTC, datetime
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlencode

from fastapi.responses import HTMLResponse
from jinja2 import Environment, FileSystemLoader, StrictUndefined

from bayesgate.console import charts, highlighting, wording
from bayesgate.domain.inputs import to_string
from bayesgate.domain.label_sets import format_label_set, list_members
from bayesgate.domain.reports import format_feature_summary

CONSOLE_PATH = "/console"
# The setting `root_path` of the current request. Imported macros cannot read template variables.
CURRENT_ROOT_PATH: ContextVar[str] = ContextVar("root_path", default="")
_STATIC_DIRECTORY = Path(__file__).parent / "static"
_TEMPLATE_DIRECTORY = Path(__file__).parent / "templates"
STATIC_FILES = {
    path.relative_to(_STATIC_DIRECTORY).as_posix(): path.read_bytes()
    for path in sorted(_STATIC_DIRECTORY.rglob("*.*"))
}
# Every static URL contains this hash, so browsers can cache the files until one of them changes.
STATIC_HASH = hashlib.sha256(b"".join(STATIC_FILES.values())).hexdigest()[:12]

_CONTROL_PICTURES = {code: 0x2400 + code for code in range(32) if chr(code) not in "\t\n\r"}


def build_url(*segments: object, **query: object) -> str:
    """Return the console URL with path `segments`. Omit `query` values that are None or empty."""
    base_path = CURRENT_ROOT_PATH.get() + CONSOLE_PATH
    path = "/".join([base_path, *(quote(str(segment), safe="") for segment in segments)])
    parameters = {name: value for name, value in query.items() if value not in (None, "")}
    return f"{path}?{urlencode(parameters)}" if parameters else path


def render_template(template: str, status_code: int = 200, **variables: Any) -> HTMLResponse:
    defaults = {"key": None, "model_name": None}
    html = _ENVIRONMENT.get_template(template).render(defaults | variables)
    return HTMLResponse(html, status_code)


def _escape_controls(value: bool | int | float | str) -> str:
    """Replace control characters, which browsers do not display, with symbols such as ␛."""
    text = value if isinstance(value, str) else to_string(value)
    return text.translate(_CONTROL_PICTURES)


def _truncate_width(text: str, max_width: int) -> str:
    """Truncate `text` to `max_width` columns, for elements such as `<option>` that cannot wrap.

    An East Asian wide character occupies two columns.
    """
    width = 0
    for index, character in enumerate(text):
        width += 2 if unicodedata.east_asian_width(character) in "WF" else 1
        if width > max_width:
            return f"{text[: index - 1]}…"
    return text


def _format_percent(fraction: float | None) -> str:
    """Format `fraction` as a percentage. Only exactly 0 or 1 is displayed as 0% or 100%."""
    if fraction is None:
        return "–"
    if 0 < fraction < 0.001:
        return "<0.1%"
    if 0.999 < fraction < 1:
        return ">99.9%"
    return f"{fraction:.1%}".replace(".0%", "%")


def _format_score(score: float) -> str:
    """Format `score` as a percentage, with three decimals above 99%, where thresholds cluster."""
    return f"{math.floor(score * 1e5) / 1e3:g}%" if score > 0.99 else _format_percent(score)


def _format_duration(seconds: float) -> str:
    """Format `seconds` in the largest unit that gives a count of at least 2."""
    for unit, unit_seconds in ("day", 86_400), ("hour", 3600), ("minute", 60):
        if seconds >= 2 * unit_seconds:
            return wording.format_count(int(seconds / unit_seconds), unit)
    return "a moment"


_ENVIRONMENT = Environment(
    loader=FileSystemLoader(_TEMPLATE_DIRECTORY),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_ENVIRONMENT.globals.update(
    build_url=build_url, static_hash=STATIC_HASH, setting_titles=wording.SETTING_TITLES
)
_ENVIRONMENT.filters.update(
    escape_controls=_escape_controls,
    truncate_width=_truncate_width,
    detect_direction=highlighting.detect_direction,
    build_excerpt=highlighting.build_excerpt,
    highlight_text=highlighting.highlight_text,
    sort_labels_by_false_negatives=charts.sort_labels_by_false_negatives,
    build_daily_series=charts.build_daily_series,
    compute_max_total=charts.compute_max_total,
    build_confusion_matrix=charts.build_confusion_matrix,
    format_feature_summary=format_feature_summary,
    format_label_set=format_label_set,
    list_members=list_members,
    format_percent=_format_percent,
    format_score=_format_score,
    format_count=wording.format_count,
    get_decision_verb=wording.get_decision_verb,
    replace_api_terms=wording.replace_api_terms,
    format_duration=_format_duration,
    format_day=lambda date: f"{date.day} {date:%b}",
    format_number="{:,}".format,
    to_datetime=lambda timestamp: datetime.fromtimestamp(timestamp, UTC),
)
_ENVIRONMENT.tests.update(long=highlighting.is_long)
_ENVIRONMENT.policies["json.dumps_kwargs"] = {"ensure_ascii": False}
