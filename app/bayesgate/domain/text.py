"""Parsing, sanitizing and quoting of text supplied by clients."""

import codecs
import json
import math
import re
from collections.abc import Iterable, Sequence
from typing import Any

import orjson

from bayesgate.errors import InvalidError

_NUL_OR_SURROGATE_PATTERN = re.compile("[\0\ud800-\udfff]")
_MAX_QUOTED_LENGTH = 60


def clean_text(text: str) -> str:
    """Replace each NUL and lone surrogate, which cannot be stored, with U+FFFD.

    The length is unchanged, so offsets into `text` remain valid.
    """
    if "\0" not in text:
        try:
            text.encode()  # Detects surrogates much faster than a regex search.
            return text
        except UnicodeEncodeError:
            pass
    return _NUL_OR_SURROGATE_PATTERN.sub("\ufffd", text)


def parse_json(body: bytes) -> Any:
    """Parse `body` as JSON. Lone surrogates are accepted, for `clean_text` to replace later."""
    try:
        return orjson.loads(body)
    except orjson.JSONDecodeError:
        return _parse_json_leniently(body)


def _parse_json_leniently(body: bytes) -> Any:
    """Parse with the standard library, accepting a BOM and lone surrogates, unlike orjson."""
    try:
        text = body.removeprefix(codecs.BOM_UTF8).decode("utf-8", "surrogatepass")
        return json.loads(text, parse_float=_parse_finite_float, parse_constant=_parse_finite_float)
    except UnicodeDecodeError as error:
        detail = f"JSON must be UTF-8; the byte at offset {error.start} is invalid."
    except RecursionError:
        detail = "The JSON is nested too deeply."
    except json.JSONDecodeError as error:
        detail = f"This is not valid JSON. {error}."
    except ValueError:
        detail = "The JSON contains a number with too many digits."
    raise InvalidError("invalid_json", detail)


def _parse_finite_float(literal: str) -> float:
    number = float(literal)
    if not math.isfinite(number):
        raise InvalidError(
            "not_finite", f"{literal[:40]} is not a finite number. Send null for a missing value."
        )
    return number


def quote_value(value: object) -> str:
    """Format `value` for an error message: sanitized, truncated, and quoted unless a number."""
    text = clean_text(str(value))
    if isinstance(value, int | float):
        return text[:_MAX_QUOTED_LENGTH]
    if len(text) > _MAX_QUOTED_LENGTH:
        return f"'{text[:_MAX_QUOTED_LENGTH]}…'"
    return f"'{text}'"


def format_quoted_list(values: Iterable[object], limit: int = 30) -> str:
    """Apply `quote_value` to each value, and join the results with `format_list`."""
    return format_list([quote_value(value) for value in values], limit)


def format_list(items: Sequence[str], limit: int = 5) -> str:
    """Join the first `limit` items with commas, and append the count of any omitted items."""
    suffix = f" and {len(items) - limit} more" if len(items) > limit else ""
    return ", ".join(items[:limit]) + suffix
