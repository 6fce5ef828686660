"""JSON serialization of a `BatchResult`."""

from collections.abc import Callable

import numpy as np
import orjson
from numpy.typing import NDArray

from bayesgate.api.columnar_json import PLACEHOLDERS, SerializedObjects, serialize_objects
from bayesgate.features.tokenizer import span_kind
from bayesgate.ml.explanations import PostSpans, SpanTable
from bayesgate.ml.links import MIN_LABEL_PROBABILITY
from bayesgate.ml.thresholds import ACTIONS_BY_CODE
from bayesgate.services.inference.results import BatchResult

# The number of floats in a batch from which templates are faster than a dict for each row.
_MIN_FLOATS_FOR_TEMPLATES = 100


def serialize_rows(result: BatchResult) -> list[bytes]:
    """Return one JSON object for each prediction in `result`."""
    if _should_use_templates(result):
        return _serialize_with_templates(result).split_groups(np.arange(len(result) + 1))
    if result.explanations is None:
        return list(map(orjson.dumps, result.build_rows()))
    encode_evidence = _create_evidence_encoder()
    return [orjson.dumps(prediction, encode_evidence) for prediction in result.build_rows()]


def serialize_array_items(result: BatchResult) -> bytes:
    """Return the predictions in `result` as comma-separated JSON objects, without brackets."""
    if _should_use_templates(result):
        return _serialize_with_templates(result).data[:-1]
    return orjson.dumps(result.build_rows(), _create_evidence_encoder())[1:-1]


def _should_use_templates(result: BatchResult) -> bool:
    if result.explanations is not None or result.unqueued_rows or result.unknown_features:
        return False
    row_count = len(result) - len(result.label_overrides)
    return row_count * (len(result.labels) + 1) >= _MIN_FLOATS_FOR_TEMPLATES


def _serialize_with_templates(result: BatchResult) -> SerializedObjects:
    """Serialize `result` with one template for each combination of its categorical fields."""
    float_placeholder, id_placeholder, _ = PLACEHOLDERS
    label_count = len(result.labels)
    has_id = np.array(["id" in item for item in result.items])
    if result.action_arrays:
        action_codes = result.action_arrays.action_codes
        floats = np.column_stack([result.probabilities, result.action_arrays.scores])
    else:
        action_codes = np.zeros(len(result), np.int64)
        floats = result.probabilities

    label_sets, set_indices = _group_by_label_set(result)
    label_indices = result.probabilities.argmax(axis=1)
    dimensions = (len(label_sets), label_count, 2, len(ACTIONS_BY_CODE), 2)
    row_keys = np.ravel_multi_index(
        (set_indices, label_indices, result.has_evidence, action_codes, has_id), dimensions
    )
    template_keys = np.bincount(row_keys).nonzero()[0]
    template_indices = template_keys.searchsorted(row_keys)
    combinations = np.transpose(np.unravel_index(template_keys, dimensions)).tolist()
    templates = [
        result.build_prediction(
            label_index,
            has_evidence,
            action_code,
            [float_placeholder] * label_count,
            float_placeholder,
            id_placeholder if includes_id else None,
            label_sets[set_index],
        )
        for set_index, label_index, has_evidence, action_code, includes_id in combinations
    ]

    # A row with an override or a rule's action is a template of its own, without placeholders.
    uses_placeholders = np.ones(len(result), np.bool_)
    for row in (*result.label_overrides, *result.rule_actions):
        uses_placeholders[row] = False
        template_indices[row] = len(templates)
        templates.append(result[row])
    rows_with_id = np.flatnonzero(has_id & uses_placeholders).tolist()
    post_ids = [result.items[row]["id"] for row in rows_with_id]
    return serialize_objects(
        templates, template_indices, floats[uses_placeholders].ravel(), post_ids
    )


def _group_by_label_set(
    result: BatchResult,
) -> tuple[list[list[str] | None], NDArray[np.intp] | int]:
    """Return the distinct values of the field `labels`, and the index of each row's value."""
    if not result.multi_label:
        return [None], 0
    bits = np.packbits(result.probabilities >= MIN_LABEL_PROBABILITY, axis=1)
    groups = np.unique_all(bits.view(f"V{bits.shape[1]}").ravel())
    group_probabilities = result.probabilities[groups.indices].tolist()
    return list(map(result.select_labels, group_probabilities)), groups.inverse_indices


def _create_evidence_encoder() -> Callable[[PostSpans], orjson.Fragment]:
    """Return an orjson `default` function for `PostSpans` that serializes each table once."""
    entries_by_table: dict[SpanTable, list[bytes]] = {}

    def encode_evidence(spans: PostSpans) -> orjson.Fragment:
        if spans.table not in entries_by_table:
            entries_by_table[spans.table] = _serialize_span_table(spans.table)
        return orjson.Fragment(b"[%b]" % entries_by_table[spans.table][spans.post_index])

    return encode_evidence


def _serialize_span_table(table: SpanTable) -> list[bytes]:
    """Return the comma-separated evidence entries of each post in `table`."""
    word_placeholder, offset_placeholder, weight_placeholder = PLACEHOLDERS
    weight_placeholders = [weight_placeholder] * len(table.weight_keys)
    templates = [
        table.build_entry(word_placeholder, bounds, weight_placeholders, kind_index)
        for kind_index in range(len(span_kind.NAMES))
        for bounds in (None, [offset_placeholder] * 2)
    ]
    entries = serialize_objects(
        templates,
        2 * table.kind_indices + table.has_bounds,
        table.words,
        table.bounds[table.has_bounds].ravel(),
        table.weights.ravel(),
    )
    return entries.split_groups(table.post_offsets)
