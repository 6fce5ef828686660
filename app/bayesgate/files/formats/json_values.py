"""Streams the records of a JSON or JSON Lines file.

Documents are parsed by the standard library's decoder over a sliding window. Event parsers based
on yajl corrupt or reject unpaired surrogates, which posts can contain.
"""

import json
import re
from collections import deque
from collections.abc import Iterator
from itertools import starmap
from typing import Any

import orjson

from bayesgate.domain.text import format_quoted_list, quote_value
from bayesgate.errors import InvalidError, TooLargeError
from bayesgate.files.formats.text_file import TextFile
from bayesgate.files.rows import NumberedValues, RowError, build_option_remedy
from bayesgate.files.tabular.column_aliases import is_standard_name, rank_text_name

# JSON after a comment or a Markdown fence is detected as JSON, so that the error names that line.
_LEADING_COMMENTS = r"\s*+(?:(?://|```|# ).*+\s*+)*+"
# A leading bracket is not sufficient: a CSV file can start with "[deleted],spam".
_JSON_START = re.compile(
    _LEADING_COMMENTS + r"""(\{\s*(["'}]|\w+\s*:|$)|\[\s*([\[\]{"]|-?[\d.]+\s*,|$))"""
)
_JSON_LINES_START = re.compile(_LEADING_COMMENTS + r"([\[{])[^\r\n]*[^\[{,:\s][ \t]*[\r\n]\s*\1")
_ARRAY_OF_OBJECTS = re.compile(r"\[\s*\{")
_ARRAY_OF_ROWS = re.compile(r"\[\s*[\[\]{]")
_WHITESPACE = re.compile(r"[ \t\r\n]*")
_READ_CHARS = 2**18
_LOOKAHEAD_CHARS = 2**10
_MAX_OBJECT_KEYS = 100_000
_MAX_WRAPPER_DEPTH = 2
DATASET_SPLIT_KEYS = ("train", "test", "validation", "valid", "val", "dev")
_DECODER_LIMIT_MESSAGE = "A JSON value is nested too deeply, or a number has too many digits."


def is_json(text_file: TextFile) -> bool:
    """Return whether the file starts like a JSON document or JSON Lines."""
    return _JSON_START.match(text_file.read_prefix(_LOOKAHEAD_CHARS)) is not None


def is_json_lines(text_file: TextFile) -> bool:
    """Return whether the first line ends a value and the second line starts another."""
    return _JSON_LINES_START.match(text_file.read_prefix(text_file.max_line_chars)) is not None


def read_json_lines(text_file: TextFile) -> NumberedValues:
    """Yield the number of each non-blank line with its value, or with a `RowError`."""
    for line_number, line in enumerate(text_file.iter_lines("strict"), 1):
        try:
            yield line_number, orjson.loads(line)
        except orjson.JSONDecodeError:
            if line.strip():
                yield line_number, _parse_line_leniently(line)


def _parse_line_leniently(line: str) -> Any:
    """Return the value of `line`, or a `RowError`.

    NaN is accepted here, so that the later validation error can name its column.
    """
    try:
        return json.loads(line.lstrip("\ufeff"), strict=False)
    except json.JSONDecodeError as error:
        detail = f"This is not valid JSON at character {error.colno}: {error.msg}."
    except ValueError, RecursionError:
        detail = _DECODER_LIMIT_MESSAGE
    return RowError("invalid_json", detail)


def read_json_document(text_file: TextFile, part: str | None) -> NumberedValues:
    """Return the records of a JSON document, numbered from 1. `part` selects a top-level key."""
    return enumerate(_iter_document_records(_JsonScanner(text_file), part), 1)


class _JsonScanner:
    """An incremental JSON scanner that buffers only a window of the file."""

    def __init__(self, text_file: TextFile) -> None:
        self._read_chars = text_file.open_stream("strict").read
        self._raw_decode = json.JSONDecoder(strict=False).raw_decode
        self._max_value_chars = text_file.max_line_chars
        self._window = ""
        self._offset = 0
        self._discarded_line_count = 0
        self._is_eof = False

    def peek_char(self) -> str:
        """Skip whitespace, and return the next character without consuming it, or "" at EOF."""
        while True:
            if whitespace := _WHITESPACE.match(self._window, self._offset):
                self._offset = whitespace.end()
            if len(self._window) - self._offset >= _LOOKAHEAD_CHARS or not self._advance_window():
                return self._window[self._offset : self._offset + 1]

    def is_at_pattern(self, pattern: re.Pattern[str]) -> bool:
        """Return whether `pattern` matches at the next non-whitespace character."""
        return bool(self.peek_char() and pattern.match(self._window, self._offset))

    def consume_char(self, expected_chars: str) -> str:
        """Consume and return the next character, which must be in `expected_chars`."""
        char = self.peek_char()
        if not char or char not in expected_chars:
            cause = f"Expecting {' or '.join(map(repr, expected_chars))}"
            raise self._build_syntax_error(cause, self._offset)
        self._offset += 1
        return char

    def decode_value(self) -> Any:
        """Consume and return the next JSON value."""
        self.peek_char()
        while True:
            try:
                value, self._offset = self._raw_decode(self._window, self._offset)
                return value
            except json.JSONDecodeError as error:
                is_truncated = len(self._window) - error.pos < 16 or "Unterminated" in error.msg
                if not (is_truncated and self._advance_window()):
                    raise self._build_syntax_error(error.msg, error.pos) from None
            except ValueError, RecursionError:
                raise InvalidError("invalid_json", _DECODER_LIMIT_MESSAGE) from None

    def iter_members(self, opening_bracket: str, closing_bracket: str) -> Iterator[None]:
        """Yield before each member of an array or object. The caller must consume the member."""
        self.consume_char(opening_bracket)
        if self.peek_char() == closing_bracket:
            self.consume_char(closing_bracket)
            return
        separators = "," + closing_bracket
        yield
        while self.consume_char(separators) == ",":
            yield

    def _build_syntax_error(self, cause: str, offset: int) -> InvalidError:
        line_number = self._discarded_line_count + self._window.count("\n", 0, offset) + 1
        detail = f"This is not valid JSON at line {line_number}: {cause}."
        return InvalidError("invalid_json", detail)

    def _advance_window(self) -> bool:
        """Discard the consumed text and append the next chunk. Return False at EOF."""
        if len(self._window) - self._offset > self._max_value_chars:
            detail = (
                f"A JSON value exceeds the limit of {self._max_value_chars:,} characters. "
                "Send an array of records."
            )
            raise TooLargeError("row_too_large", detail)
        chunk = "" if self._is_eof else self._read_chars(_READ_CHARS)
        self._is_eof = not chunk
        if chunk:
            self._discarded_line_count += self._window.count("\n", 0, self._offset)
            self._window = self._window[self._offset :] + chunk
            self._offset = 0
        return bool(chunk)


def _iter_document_records(scanner: _JsonScanner, part: str | None) -> Iterator[Any]:
    while scanner.peek_char():
        yield from _iter_value_records(scanner, part, depth=0)


def _iter_value_records(scanner: _JsonScanner, part: str | None, depth: int) -> Iterator[Any]:
    if scanner.peek_char() == "{":
        return _iter_object_records(scanner, part, depth)
    return (scanner.decode_value() for _ in scanner.iter_members("[", "]"))


def _iter_object_records(scanner: _JsonScanner, part: str | None, depth: int) -> Iterator[Any]:
    """Yield the records of an object that wraps record lists, is columnar, or is one record."""
    members: dict[str, Any] = {}
    part_keys: list[str] = []  # Keys whose values are collections of records.
    is_record = False
    for _ in scanner.iter_members("{", "}"):
        key = str(scanner.decode_value())
        scanner.consume_char(":")
        if len(members) + len(part_keys) > _MAX_OBJECT_KEYS:
            detail = f"A JSON object exceeds the limit of {_MAX_OBJECT_KEYS:,} keys."
            raise InvalidError("too_many_columns", detail)
        is_part = _is_at_record_collection(scanner, key) and depth < _MAX_WRAPPER_DEPTH
        if key == part or (is_part and (part_keys or key == "samples" or not is_record)):
            part_keys.append(key)
            records = _iter_value_records(scanner, None, depth + 1)
            if key == part or (part is None and len(part_keys) == 1):
                if isinstance(members.get("columns"), list):
                    yield members["columns"]  # The header in pandas' "split" orientation.
                yield from records
            else:
                deque(records, maxlen=0)  # Consume and discard.
        elif part_keys and part is None and key in ("label", "y"):
            detail = (
                f"Both {quote_value(part_keys[0])} and {quote_value(key)} may contain samples. "
                "Send one list of records."
            )
            raise InvalidError("ambiguous_json", detail)
        else:
            members[key] = scanner.decode_value()
            is_record = is_record or is_standard_name(key)
    if part is not None and part not in part_keys:
        detail = (
            f"The JSON object has no key {quote_value(part)}. "
            f"Its keys are {format_quoted_list([*part_keys, *members])}."
        )
        raise InvalidError("unknown_part", detail, build_option_remedy("part", part_keys))
    if part is None and len(part_keys) > 1:
        detail = f"Several keys may contain samples: {format_quoted_list(part_keys)}."
        raise InvalidError("ambiguous_json", detail, build_option_remedy("part", part_keys))
    if not part_keys:
        yield from _transpose_columns(members) or [members]


def _is_at_record_collection(scanner: _JsonScanner, key: str) -> bool:
    """Return whether the next value, which belongs to `key`, is a collection of records."""
    if key in DATASET_SPLIT_KEYS and scanner.peek_char() == "{":
        return True
    is_wrapper_key = key in ("samples", "data", *DATASET_SPLIT_KEYS)
    return scanner.is_at_pattern(_ARRAY_OF_ROWS if is_wrapper_key else _ARRAY_OF_OBJECTS)


def _is_keyed_record(key: str, value: Any) -> bool:
    """Return whether `key` is the id of the record `value`, as in `{"p1": {"text": ...}}`."""
    if not isinstance(value, dict) or is_standard_name(key):
        return False
    return any(name == "fields" or is_standard_name(name) or rank_text_name(name) for name in value)


def _transpose_columns(members: dict[str, Any]) -> list[dict[str, Any]]:
    """Return the records of a columnar object, or an empty list if `members` is not columnar.

    The layouts are `{"text": [...], "label": [...]}` and pandas' `{"text": {"0": ...}}`.
    """
    if len(members) > 1 and all(starmap(_is_keyed_record, members.items())):
        return list(members.values())
    columns = [
        dict(enumerate(value)) if isinstance(value, list) else value for value in members.values()
    ]
    if len(columns) < 2 or not all(
        isinstance(column, dict) and column.keys() == columns[0].keys() for column in columns
    ):
        return []
    inner_keys = columns[0].keys()
    if all(map(str.isdigit, members)) and not all(str(key).isdigit() for key in inner_keys):
        return list(members.values())  # Records keyed by row number: {"0": {"text": ...}}.
    return [
        dict(zip(members, (column[row_key] for column in columns), strict=True))
        for row_key in inner_keys
    ]
