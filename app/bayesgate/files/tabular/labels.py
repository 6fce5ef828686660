"""Resolves a label cell, which may contain several labels or a score, to a sample's label."""

import json
import re
from collections import Counter
from collections.abc import Collection, Sequence
from statistics import fmean

from bayesgate.domain.inputs import to_match_key
from bayesgate.domain.label_sets import join_labels
from bayesgate.domain.text import format_quoted_list, quote_value
from bayesgate.errors import SetOptionRemedy
from bayesgate.files.options import ReadOptions
from bayesgate.files.rows import RowError
from bayesgate.files.tabular.cells import BOOLEANS, parse_label
from bayesgate.files.tabular.numbers import parse_any_number
from bayesgate.files.tabular.profiles import NestedCell

# A list serialized by JSON, pandas or NumPy, optionally in Label Studio's `choices` object.
_LIST_ELEMENT = re.compile(r""""(?:[^"\\]|\\.)*+"|'[^']*+'|-?\d[\d.]*+""")
_LIST_LITERAL = re.compile(
    rf"""(?:\{{["']choices["']: ?)?\[((?:(?:{_LIST_ELEMENT.pattern})[, ]*+)*+)\]\}}?"""
)
_LABEL_SEPARATOR = re.compile(r"[,;|]|(?<=.)#(?=[^#,;|])")  # A final "#" belongs to "C#".
_MAX_ABSOLUTE_SCORE = 1e300  # Scores are clipped to this, so that their sum cannot overflow.


def join_cell_values(values: Sequence[str]) -> str:
    """Encode `values` as one cell that `split_label_cell` can decode. Equal values collapse."""
    if len(set(values)) > 1:
        return NestedCell(json.dumps(values, ensure_ascii=False))
    return values[0] if values else ""


def split_label_cell(cell: str, column: str, known_label_keys: Collection[str]) -> list[str]:
    """Return the labels in `cell`. `known_label_keys` are the match keys of the column's cells."""
    elements = [cell]
    if match := _LIST_LITERAL.fullmatch(cell.strip()):
        elements = list(map(_unquote_element, _LIST_ELEMENT.findall(match[1])))
    elif "#" in cell and _is_hash_separated_list(cell.split("#"), known_label_keys):
        elements = cell.split("#")
    return [label for element in elements if (label := parse_label(element, column))]


def split_multi_label_cell(cell: str, column: str) -> list[str]:
    """Return the labels in a multi-label `cell`, where a separator is never part of a label."""
    if not _LIST_LITERAL.fullmatch(cell.strip()):
        elements = _LABEL_SEPARATOR.split(cell.strip())
        return [label for element in elements if (label := parse_label(element, column))]
    # The elements are lists themselves if several annotators each chose several labels.
    return [
        label
        for element in split_label_cell(cell, column, ())
        for label in split_label_cell(element, column, ())
    ]


def _is_hash_separated_list(elements: list[str], known_label_keys: Collection[str]) -> bool:
    """Return whether `elements` are separate labels, as in doccano's `spam#scam`.

    `FOOD#PRICE` is one label unless the column also has an element alone, or the reverse order.
    """
    variants = [*elements, "#".join(reversed(elements))]
    return all(elements) and any(to_match_key(variant) in known_label_keys for variant in variants)


def _unquote_element(element: str) -> str:
    try:
        return str(json.loads(element)) if element[0] == '"' else element.strip("'")
    except ValueError:
        return element[1:-1]


class LabelResolver:
    """Applies the options `cutoff`, `label_map` and `several_labels`, in that order."""

    def __init__(self, options: ReadOptions, column: str) -> None:
        self._options = options
        self._column = column
        self._replacements_by_key = {
            to_match_key(old_label): new_label
            for old_label, new_label in options.parse_label_map().items()
        }

    def resolve_label(self, labels: list[str]) -> str:
        """Reduce a row's `labels` to one label, or to "" if the list is empty.

        For a multi-label file, return the encoding of the set `labels`.
        """
        if labels and (cutoff := self._options.cutoff) is not None:
            labels = ["1" if fmean(map(self._parse_score, labels)) >= cutoff else "0"]
        if self._replacements_by_key:
            labels = [self._replacements_by_key.get(to_match_key(label), label) for label in labels]
        if self._options.is_multi_label:
            return join_labels(labels)
        return self._select_majority_label(labels) if len(labels) > 1 else "".join(labels)

    def _parse_score(self, label: str) -> float:
        score = BOOLEANS.get(label, parse_any_number(label))
        if score is None:
            detail = f"{quote_value(label)} is not a number, so the cutoff cannot be applied to it."
            raise RowError("not_a_number", detail, self._column)
        return max(-_MAX_ABSOLUTE_SCORE, min(score, _MAX_ABSOLUTE_SCORE))

    def _select_majority_label(self, labels: list[str]) -> str:
        """Return the unanimous label, or the most frequent one if `several_labels` allows it."""
        vote_counts = Counter(map(to_match_key, labels))
        top_key, top_count = vote_counts.most_common(1)[0]
        is_tie = list(vote_counts.values()).count(top_count) > 1
        if len(vote_counts) == 1 or (not is_tie and self._options.several_labels == "majority"):
            return next(label for label in labels if to_match_key(label) == top_key)
        detail = (
            f"There are several labels ({format_quoted_list(labels, 5)}), "
            "but a sample has exactly one label unless its model is created with `multi_label`."
        )
        remedies = [SetOptionRemedy("multi_label", ("true",))]
        if not is_tie:
            remedies.append(SetOptionRemedy("several_labels", ("majority",)))
        remedies.append(SetOptionRemedy("label_map"))
        raise RowError("several_labels", detail, self._column, *remedies)
