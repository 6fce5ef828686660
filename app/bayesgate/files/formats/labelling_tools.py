"""Rewrites the conventions of Prodigy, spaCy and Label Studio as ordinary records and cells."""

import re
from collections.abc import Callable
from functools import partial
from typing import Any

from bayesgate.domain.inputs import to_match_key
from bayesgate.domain.text import quote_value
from bayesgate.files.options import ReadOptions
from bayesgate.files.rows import NotASampleError, NumberedRows, NumberedValues, RowError

type Record = dict[str, Any]
type ValueOpener = Callable[[], NumberedValues]

_PRODIGY_ANSWERS = ("accept", "reject", "ignore")
_NEGATIVE_LABEL_PREFIX = "not_"
_FORMULA_ESCAPE = re.compile(r"^'(?=[-=+@\t\r])")


def resolve_tool_labels(
    open_values: ValueOpener, head: list[Record], options: ReadOptions
) -> ValueOpener | None:
    """Wrap `open_values` to convert a Prodigy `answer` or spaCy `cats` to a label.

    Return None if `head` is in neither format.
    """
    if options.label_columns:
        return None
    if options.label_column in (None, "label", "accept") and any(map(_is_prodigy_task, head)):
        tasks = (value for _, value in open_values() if _is_prodigy_task(value))
        question_keys = {to_match_key(str(task.get("label"))) for task in tasks}
        resolve_label = partial(_resolve_prodigy_label, is_binary=len(question_keys) == 1)
        return partial(_iter_labelled_records, open_values, resolve_label, options)
    if options.label_column in (None, "cats") and all(map(_is_spacy_example, head)):
        return partial(_iter_labelled_records, open_values, _resolve_spacy_label, options)
    return None


def unescape_formulas(rows: NumberedRows) -> NumberedRows:
    """Yield `rows` without the apostrophes that stop a spreadsheet from evaluating a cell."""
    for row_number, row in rows:
        if isinstance(row, list):
            row = [_FORMULA_ESCAPE.sub("", cell) for cell in row]
        yield row_number, row


def _iter_labelled_records(
    open_values: ValueOpener, resolve_label: Callable[[Record, bool], Any], options: ReadOptions
) -> NumberedValues:
    label_key = options.label_column or "label"
    for row_number, value in open_values():
        try:
            if isinstance(value, dict):
                fields = {key: field for key, field in value.items() if key != "cats"}
                value = fields | {label_key: resolve_label(value, options.is_multi_label)}
        except RowError as error:
            value = error
        yield row_number, value


def _is_prodigy_task(value: Any) -> bool:
    return (
        isinstance(value, dict)
        and value.get("answer") in _PRODIGY_ANSWERS
        and ("label" in value or "accept" in value)
    )


def _resolve_prodigy_label(task: Record, multi_label: bool, *, is_binary: bool) -> Any:
    """Return the label of `task`. `is_binary` means that all tasks ask about the same label."""
    answer = task.get("answer")
    if answer == "accept":
        return task.get("accept", task.get("label"))
    if answer == "reject" and is_binary and "label" in task and "accept" not in task:
        return [] if multi_label else f"{_NEGATIVE_LABEL_PREFIX}{str(task['label']).strip()}"
    detail = f"The Prodigy `answer` is {quote_value(str(answer))}, which determines no label."
    raise NotASampleError("not_accepted", detail, "answer")


def _is_spacy_example(record: Record) -> bool:
    return isinstance(record.get("cats"), dict) and "text" in record and "label" not in record


def _resolve_spacy_label(example: Record, multi_label: bool) -> list[str] | None:
    """Return the categories of `example` whose value is 1, or None if it is not annotated."""
    categories = example.get("cats")
    if not categories:
        return None
    if not isinstance(categories, dict) or any(flag not in (0, 1) for flag in categories.values()):
        detail = "spaCy's `cats` must map each category to 0 or 1, not to a predicted score."
        raise RowError("malformed_value", detail, "cats")
    if len(categories) == 1 and not multi_label:
        return [
            name if flag else _NEGATIVE_LABEL_PREFIX + name for name, flag in categories.items()
        ]
    return [name for name, flag in categories.items() if flag]
