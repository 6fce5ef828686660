"""Parses the two rows under the header of an Orange `.tab` file: column types, then flags."""

from typing import NamedTuple

from bayesgate.files.options import ReadOptions
from bayesgate.files.rows import Cells

_TYPE_NAMES = frozenset({"d", "discrete", "c", "continuous", "s", "string", "text", "t", "time"})
_OPTIONS_BY_FLAG = {
    **dict.fromkeys(("class", "c"), "label_column"),
    **dict.fromkeys(("weight", "w"), "weight_column"),
    **dict.fromkeys(("ignore", "i"), "ignore_columns"),
    **dict.fromkeys(("meta", "m"), None),
}


class Declarations(NamedTuple):
    row_count: int
    options: ReadOptions  # The caller's options, with the roles that the flags assign.


def parse_declarations(head: list[Cells], options: ReadOptions) -> Declarations | None:
    """Return the declarations under the header `head[0]`, or None if `head[1]` is a sample."""
    if len(head) < 3 or options.header is False or not _is_type_row(head[1], head[3:]):
        return None
    flags_by_index = {index: cell.split() for index, cell in enumerate(head[2])}
    flags = [flag for column_flags in flags_by_index.values() for flag in column_flags]
    if not all(flag in _OPTIONS_BY_FLAG or "=" in flag for flag in flags):
        return Declarations(1, options)  # The row of flags is blank, so `head` omits it.

    def find_columns(option: str) -> list[str]:
        return [
            name
            for index, name in enumerate(head[0])
            if option in map(_OPTIONS_BY_FLAG.get, flags_by_index.get(index, ()))
        ]

    updates: dict[str, object] = {
        option: columns[0]
        for option in ("label_column", "weight_column")
        if len(columns := find_columns(option)) == 1 and getattr(options, option) is None
    }
    updates["ignore_columns"] = [*options.ignore_columns, *find_columns("ignore_columns")]
    return Declarations(2, options.model_copy(update=updates))


def _is_type_row(cells: Cells, body: list[Cells]) -> bool:
    """Return whether each cell is blank, names a type, or lists the values of its column."""
    declared_count = 0
    for index, cell in enumerate(map(str.strip, cells)):
        values = {row[index].strip() for row in body if index < len(row)} - {"", "?"}
        listed_values = set(cell.split())
        is_value_list = len(listed_values) > 1 and bool(values) and values <= listed_values
        if cell and cell not in _TYPE_NAMES and not is_value_list:
            return False
        # In a table of one-letter categories, a sample can consist of type names.
        declared_count += bool(cell) and cell not in values
    return declared_count > 1 and 2 * declared_count >= len(cells)
