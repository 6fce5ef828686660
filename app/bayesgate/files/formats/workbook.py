"""Streams the rows of a sheet in an xlsx workbook."""

from collections.abc import Iterator
from itertools import islice
from typing import Any, BinaryIO

lazy import openpyxl
lazy from openpyxl.utils.escape import unescape

from bayesgate.domain.inputs import to_match_key, to_string
from bayesgate.domain.text import clean_text, format_quoted_list, quote_value
from bayesgate.errors import BayesgateError, InvalidError, TooLargeError
from bayesgate.files.rows import Cells, build_no_samples_error, build_option_remedy

_MAX_ROWS = 1_048_576
# Includes empty cells, which take no space in the file: a row is padded up to its last cell.
_MAX_CELLS = 2**26


def read_sheet(file: BinaryIO, sheet_name: str | None) -> Iterator[Any]:
    """Yield the selected sheet's title, then its numbered rows.

    If `sheet_name` is None, the only visible sheet that contains a table is selected.
    """
    try:
        workbook = openpyxl.load_workbook(file, read_only=True, data_only=True, keep_links=False)
        sheets = workbook.worksheets
        sheet = _infer_data_sheet(sheets) if sheet_name is None else _get_sheet(sheets, sheet_name)
        yield clean_text(sheet.title)
        yield from _iter_rows(sheet)
    except BayesgateError, MemoryError, ImportError:
        raise
    except Exception as error:  # The zip and XML parsers raise many unrelated exception types.
        detail = "The xlsx file is corrupt or truncated. Save it again, or save it as CSV."
        raise InvalidError("bad_workbook", detail) from error


def _get_sheet(sheets: list[Any], sheet_name: str) -> Any:
    """Return the sheet whose title, or else whose zero-based index, matches `sheet_name`."""
    sheets_by_key = {str(index): sheet for index, sheet in enumerate(sheets)}
    sheets_by_key |= {to_match_key(sheet.title): sheet for sheet in sheets}
    key = to_match_key(sheet_name)
    if key not in sheets_by_key:
        titles = [sheet.title for sheet in sheets]
        detail = (
            f"The workbook has no sheet {quote_value(sheet_name)}. "
            f"Its sheets are {format_quoted_list(titles)}."
        )
        raise InvalidError("unknown_sheet", detail, build_option_remedy("sheet", titles))
    return sheets_by_key[key]


def _infer_data_sheet(sheets: list[Any]) -> Any:
    candidates = [sheet for sheet in sheets if sheet.sheet_state == "visible"]
    if len(candidates) > 1:
        candidates = [sheet for sheet in candidates if _has_table(sheet)]
    if not candidates:
        raise build_no_samples_error()
    if len(candidates) > 1:
        titles = [sheet.title for sheet in candidates]
        detail = f"Several sheets contain a table: {format_quoted_list(titles)}."
        raise InvalidError("ambiguous_sheet", detail, build_option_remedy("sheet", titles))
    return candidates[0]


def _has_table(sheet: Any) -> bool:
    """Return whether at least two of the first 50 rows have several non-empty cells."""
    cell_counts = (sum(map(bool, cells)) for _, cells in islice(_iter_rows(sheet), 50))
    return sum(cell_count > 1 for cell_count in cell_counts) > 1


def _iter_rows(sheet: Any) -> Iterator[tuple[int, Cells]]:
    # The declared dimensions may be wrong, and every row would be padded to their width.
    sheet.reset_dimensions()
    cell_count = 0
    for row_number, values in enumerate(sheet.iter_rows(values_only=True), 1):
        cell_count += len(values)
        if cell_count > _MAX_CELLS or row_number > _MAX_ROWS:
            detail = (
                f"The sheet exceeds the limit of {_MAX_CELLS:,} cells or {_MAX_ROWS:,} rows. "
                "Save it as CSV."
            )
            raise TooLargeError("upload_too_large", detail)
        cells = list(map(_format_cell, values))
        if any(map(str.strip, cells)):
            yield row_number, cells


def _format_cell(value: object) -> str:
    if value is None:
        return ""
    if isinstance(value, str):
        return clean_text(unescape(value))  # Excel escapes a carriage return as _x000D_.
    return to_string(value) if isinstance(value, int | float) else str(value)
