"""Finds and parses indicator columns: one 0/1 column for each label, named after that label."""

from collections.abc import Iterable, Sequence

from bayesgate.domain.inputs import InputSchema
from bayesgate.domain.label_sets import EMPTY_SET_LABEL
from bayesgate.domain.text import quote_value
from bayesgate.errors import SetOptionRemedy
from bayesgate.files.options import ReadOptions
from bayesgate.files.rows import NotASampleError, RowError
from bayesgate.files.tabular.cells import ParseCache, parse_indicator
from bayesgate.files.tabular.column_aliases import find_annotation_columns, normalize_name
from bayesgate.files.tabular.labels import LabelResolver
from bayesgate.files.tabular.numbers import parse_any_number
from bayesgate.files.tabular.profiles import MISSING_MARKERS
from bayesgate.files.tabular.role_inference import infer_roles, is_indicator_column
from bayesgate.files.tabular.table import Table

_MAX_CACHED_CELLS = 1_000


def find_indicator_columns(
    table: Table, options: ReadOptions, model_schema: InputSchema | None
) -> list[int]:
    """Return the indices of `label_columns`.

    Without that option, a multi-label file of posts has indicator columns if it has no other
    candidate for the label.
    """
    if options.label_columns:
        return table.require_columns(options.label_columns)
    has_label_source = options.label_column or find_annotation_columns(table.column_names)
    if has_label_source or not (options.multi_label and table.has_header):
        return []
    roles = infer_roles(table, options, model_schema, labelled=False)
    if roles.label_index is not None or not roles.text_indices:
        return []
    feature_keys = set(map(normalize_name, model_schema.columns if model_schema else ()))
    candidates = [
        index
        for index in roles.unassigned_indices
        if normalize_name(table.column_names[index]) not in feature_keys
    ]
    indices = [index for index in candidates if is_indicator_column(table.profiles[index])]
    other_profiles = (table.profiles[index] for index in set(candidates).difference(indices))
    has_other_candidate = any(
        profile.is_label_candidate and len(profile.value_counts) > 1 for profile in other_profiles
    )
    return [] if has_other_candidate else indices


class IndicatorParser:
    """Converts a row's cells in the indicator columns `names` to its label."""

    def __init__(self, names: list[str], head_cells: Iterable[str], options: ReadOptions) -> None:
        self.names = names
        self._cutoff = options.cutoff
        self._resolver = LabelResolver(options.model_copy(update={"cutoff": None}), ",".join(names))
        self._indicator_cache = ParseCache(self._parse_cell, _MAX_CACHED_CELLS)
        # A file that marks only the labels that apply leaves the other cells blank.
        self._is_blank_false = all(
            self._indicator_cache[cell] is not False for cell in set(head_cells)
        )

    def parse_label(self, cells: Sequence[str]) -> str:
        """Return the label for `cells`, or raise `RowError` if one of them is not an indicator."""
        labels = []
        for name, cell in zip(self.names, cells, strict=True):
            indicator = self._indicator_cache[cell]
            if indicator:
                labels.append(name)
            elif indicator is None:
                self._check_is_false(cell, name)
        return self._resolver.resolve_label(labels) if labels else EMPTY_SET_LABEL

    def _parse_cell(self, cell: str) -> bool | None:
        score = None if self._cutoff is None else parse_any_number(cell.strip())
        if score is None or self._cutoff is None:
            return parse_indicator(cell)
        return score >= self._cutoff

    def _check_is_false(self, cell: str, name: str) -> None:
        if cell.strip() not in MISSING_MARKERS:
            detail = f"{quote_value(cell)} is not 0 or 1, which a label column must contain."
            raise RowError("malformed_value", detail, name, SetOptionRemedy("cutoff"))
        if not self._is_blank_false:
            raise NotASampleError("no_label", "The label column is empty, not 0 or 1.", name)
