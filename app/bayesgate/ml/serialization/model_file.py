"""Serialization of one classifier.

The kernels do not check bounds, so deserialization validates every shape and index. The array and
header keys are part of the file format, and differ from the field names in memory.
"""

import hashlib
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from bayesgate.domain.inputs import to_match_key
from bayesgate.domain.label_sets import EMPTY_SET_LABEL
from bayesgate.domain.options import TrainOptions
from bayesgate.domain.reports import TrainingReport
from bayesgate.domain.text import format_quoted_list, quote_value
from bayesgate.features.tabular.column_layout import Column, ColumnLayout
from bayesgate.features.tokenizer import phrase_filter
from bayesgate.features.tokenizer.term_extraction import CONTEXT_MODE
from bayesgate.features.vocabulary import Vocabulary
from bayesgate.ml.classifier import BaseModelLink, Classifier
from bayesgate.ml.predictions import AbstentionThresholds, HeldOutPredictions, PredictionArrays
from bayesgate.ml.scoring import MAX_TEXT_LENGTH, EvidenceSource, TabularSource, TextSource
from bayesgate.ml.scoring.sparse import SparseSource, ValueTransform
from bayesgate.ml.serialization import container
from bayesgate.ml.serialization.container import require_valid

type _ArraysByKey = dict[str, NDArray[Any]]

_MAX_WEIGHT = 1e30
_MAX_FACTOR = 1e3
_MIN_PRIOR = 1e-305
# The dtype of `post_weights` depends on the header.
_STORED_DTYPES = {
    **dict.fromkeys(("priors", "bias", "column_weights", "run_factors", "mix"), "<f8"),
    **dict.fromkeys(("fingerprints", "keys", "alias_keys", "neutral_keys", "feature_keys"), "<u8"),
    **dict.fromkeys(("labels", "alias_rows", "neutral_values"), "<i4"),
    **dict.fromkeys(("probabilities", "lifts", "familiar"), "<f4"),
    **dict.fromkeys(("alphabet", "sizes", "fair", "label_matrix"), "u1"),
}

type _TextLength = Annotated[int, Field(ge=0, le=MAX_TEXT_LENGTH)]


class _BaseReference(NamedTuple):
    digest: Annotated[str, Field(pattern="^[0-9a-f]{64}$")]
    is_starter: bool


class _ModelHeader(container.Header):
    """The header of a model file. Fields with a default are absent in format 1."""

    labels: Annotated[tuple[str, ...], Field(min_length=2)]
    options: TrainOptions
    style: Literal[0, 1, 2] | None  # The term mode, or None without a text source.
    columns: list[Column]
    report: TrainingReport
    caution: tuple[_TextLength, float, bool, bool] | tuple[_TextLength, float, bool] = (
        AbstentionThresholds()
    )
    base: _BaseReference | None = None
    half_precision: bool = False
    sparse: bool = False
    multi_label: bool = False
    value_transform: ValueTransform | None = None  # Set if sparse features have no `columns`.

    def get_dtype(self, key: str) -> str:
        """Return the stored dtype of the array named `key`."""
        if key != "post_weights":
            require_valid(key in _STORED_DTYPES, f"the header has unknown array {quote_value(key)}")
            return _STORED_DTYPES[key]
        if self.style != CONTEXT_MODE:
            return "<f8"
        return "<f2" if self.half_precision else "<f4"


def compute_digest(data: bytes) -> str:
    """Return the hexadecimal SHA-256 that identifies a model file."""
    return hashlib.sha256(data).hexdigest()


def serialize_classifier(classifier: Classifier, *, half_precision: bool = False) -> bytes:
    """Return the model file for `classifier`. A base model is referenced only by its digest."""
    held_out = classifier.held_out
    arrays: _ArraysByKey = {
        "priors": classifier.priors,
        "bias": classifier.bias,
        "fingerprints": held_out.fingerprints,
        "labels": held_out.labels,
        "fair": held_out.evaluation_mask,
        "probabilities": held_out.predictions.probabilities,
        "lifts": held_out.predictions.window_excess,
        "sizes": held_out.predictions.text_lengths,
        "familiar": held_out.predictions.in_vocabulary_ratios,
    }
    term_mode = None
    value_transform = None
    for source in classifier.sources:
        if isinstance(source, TextSource):
            vocabulary = source.vocabulary
            term_mode = vocabulary.term_mode
            arrays |= {
                "alphabet": np.frombuffer(vocabulary.packed_tables, np.uint8),
                "keys": vocabulary.keys,
                "alias_keys": vocabulary.alias_keys,
                "alias_rows": vocabulary.alias_rows,
                "neutral_keys": vocabulary.neutral_keys,
                "neutral_values": vocabulary.neutral_values,
                "post_weights": source.weights.astype("<f2") if half_precision else source.weights,
                "run_factors": source.window_factors,
            }
        else:
            arrays["column_weights"] = source.weights
        if isinstance(source, SparseSource):
            value_transform = source.transform
            arrays["feature_keys"] = source.keys
    base = classifier.base
    if base:
        arrays["mix"] = base.label_mapping
    header_fields = {
        "labels": classifier.labels,
        "options": classifier.options.model_dump(),
        "style": term_mode,
        "columns": classifier.columns,
        "report": classifier.report,
        "caution": tuple(classifier.abstention),
        "base": (base.digest, base.is_starter) if base else None,
        "half_precision": half_precision,
        "sparse": classifier.input_schema.sparse,
        "value_transform": value_transform,
    }
    if classifier.multi_label:
        header_fields["multi_label"] = True
    if held_out.label_matrix is not None:
        arrays["label_matrix"] = held_out.label_matrix
    stored_arrays = {
        key: array.astype(_STORED_DTYPES.get(key, array.dtype), copy=False)
        for key, array in arrays.items()
    }
    return container.pack_container(header_fields, stored_arrays)


def _raise_missing_base(digest: str) -> Classifier:
    raise ValueError(f"base model {digest} is missing")


def deserialize_classifier(
    data: bytes, load_base: Callable[[str], Classifier] = _raise_missing_base
) -> Classifier:
    """Parse and validate a model file. `load_base` returns the base model for a digest."""
    with container.translate_format_errors():
        sections = container.unpack_container(data)
        header = _ModelHeader.model_validate_json(sections.header_json)
        arrays: _ArraysByKey = {}
        views = container.read_arrays(header, sections.array_data, header.get_dtype)
        for key, view in views.items():
            # `astype` copies, so the classifier does not retain `data`.
            arrays[key] = view.astype(np.float32 if view.dtype == "<f2" else view.dtype)
            if view.dtype.kind == "f":
                _check_range(key, arrays[key], -_MAX_WEIGHT, _MAX_WEIGHT)
        return _read_classifier(header, arrays, load_base)


def _read_classifier(
    header: _ModelHeader, arrays: _ArraysByKey, load_base: Callable[[str], Classifier]
) -> Classifier:
    label_count = len(header.labels)
    _check_unique_names("labels", header.labels)
    require_valid(
        EMPTY_SET_LABEL in header.labels or not header.multi_label,
        f"multi_label is true, but labels lacks {quote_value(EMPTY_SET_LABEL)}",
    )
    priors = _get_array(arrays, "priors", (label_count,))
    _check_range("priors", priors, _MIN_PRIOR, 1)
    bias = _get_array(arrays, "bias", (label_count,))
    sources: list[EvidenceSource] = []
    if header.style is not None:
        sources.append(_read_text_source(header.style, arrays, label_count))
    if header.columns:
        sources.append(_read_tabular_source(header, arrays))
    elif header.value_transform:
        sources.append(_read_sparse_source(header.value_transform, arrays, label_count))
    require_valid(sources, "style is null and columns is empty, expected at least one input")
    base = _read_base_link(header, header.base, arrays, load_base) if header.base else None
    return Classifier(
        labels=header.labels,
        options=header.options,
        priors=priors,
        bias=bias,
        sources=tuple(sources),
        held_out=_read_held_out(arrays, label_count),
        report=header.report,
        abstention=AbstentionThresholds(*header.caution),
        base=base,
        multi_label=header.multi_label,
    )


def _read_text_source(term_mode: int, arrays: _ArraysByKey, label_count: int) -> TextSource:
    term_keys = _get_vector(arrays, "keys")
    alias_keys = _get_vector(arrays, "alias_keys")
    alias_rows = _get_array(arrays, "alias_rows", alias_keys.shape)
    _check_range("alias_rows", alias_rows, 0, term_keys.size - 1)
    neutral_keys = _get_vector(arrays, "neutral_keys")
    neutral_values = _get_array(arrays, "neutral_values", neutral_keys.shape)
    _check_range(
        "neutral_values", neutral_values, phrase_filter.PHRASE_PREFIX, phrase_filter.UNRELATED
    )

    is_context_mode = term_mode == CONTEXT_MODE
    column_count = label_count + 1 if is_context_mode else label_count
    weights = _get_array(arrays, "post_weights", (term_keys.size, column_count))
    if is_context_mode:
        _check_range("the length column of post_weights", weights[:, -1], 0, _MAX_WEIGHT)
    format_1_defaults: _ArraysByKey = {"run_factors": np.zeros(label_count)}
    window_factors = _get_array(format_1_defaults | arrays, "run_factors", (label_count,))
    _check_range("run_factors", window_factors, 0, _MAX_FACTOR if is_context_mode else 0)

    packed_tables = _get_array(arrays, "alphabet").tobytes()
    vocabulary = Vocabulary(
        packed_tables, term_mode, term_keys, alias_keys, alias_rows, neutral_keys, neutral_values
    )
    return TextSource(vocabulary, weights, window_factors)


def _read_sparse_source(
    transform: ValueTransform, arrays: _ArraysByKey, label_count: int
) -> SparseSource:
    keys = _get_vector(arrays, "feature_keys")
    is_sorted = keys.size and np.all(keys[:-1] < keys[1:])
    require_valid(is_sorted, "feature_keys is empty or unsorted, expected ascending keys")
    weights = _get_array(arrays, "column_weights", (keys.size, label_count))
    return SparseSource(keys, weights, transform)


def _read_tabular_source(header: _ModelHeader, arrays: _ArraysByKey) -> TabularSource:
    columns = header.columns
    if not header.sparse:  # Sparse feature names are case-sensitive.
        _check_unique_names("columns", [column.name for column in columns])
    for column in columns:
        if column.spread <= 0:
            name = quote_value(column.name)
            raise ValueError(f"column {name} has spread {column.spread}, expected above 0")
        if column.low > column.high:
            name = quote_value(column.name)
            raise ValueError(f"column {name} has low {column.low}, expected at most {column.high}")
    layout = ColumnLayout(columns, is_sparse=header.sparse)
    weights = _get_array(arrays, "column_weights", (layout.row_count, len(header.labels)))
    return TabularSource(layout, weights)


def _read_base_link(
    header: _ModelHeader,
    reference: _BaseReference,
    arrays: _ArraysByKey,
    load_base: Callable[[str], Classifier],
) -> BaseModelLink:
    """Load the base model and check that it is compatible with the version in `header`."""
    base_classifier = load_base(reference.digest)
    label_mapping = _get_array(arrays, "mix", (len(base_classifier.labels), len(header.labels)))
    # The mapped weights are float32, and these two limits keep them finite.
    _check_range("the column norm of mix", np.abs(label_mapping).sum(axis=0), 0, _MAX_FACTOR)
    max_base_weight = _MAX_WEIGHT / _MAX_FACTOR
    for source in base_classifier.effective_sources:
        _check_range("a base weight table", source.weights, -max_base_weight, max_base_weight)

    base_schema = base_classifier.input_schema
    require_valid(
        header.style is not None or not base_schema.posts,
        "style is null, but the base model takes posts",
    )
    require_valid(
        header.sparse or not base_schema.sparse,
        "sparse is false, but the base model takes sparse features",
    )
    column_names = tuple(column.name for column in header.columns)
    if base_schema.columns and base_schema.columns != column_names:
        actual_names = format_quoted_list(base_schema.columns, 5)
        expected_names = format_quoted_list(column_names, 5) or "none"
        raise ValueError(f"the base model has columns {actual_names}, expected {expected_names}")
    return BaseModelLink(base_classifier, reference.digest, reference.is_starter, label_mapping)


def _read_held_out(arrays: _ArraysByKey, label_count: int) -> HeldOutPredictions:
    labels = _get_vector(arrays, "labels")
    _check_range("labels", labels, 0, label_count - 1)
    sample_count = labels.size
    vector_shape = (sample_count,)
    matrix_shape = (sample_count, label_count)
    probabilities = _get_array(arrays, "probabilities", matrix_shape)
    _check_range("probabilities", probabilities, 0, 1)
    format_1_defaults: _ArraysByKey = {
        "lifts": np.zeros(matrix_shape),
        "sizes": np.full(sample_count, MAX_TEXT_LENGTH, np.uint8),
        "fair": np.ones(sample_count),
        "familiar": np.ones(sample_count),
    }
    arrays = format_1_defaults | arrays
    predictions = PredictionArrays(
        probabilities=probabilities.astype(np.float64),
        window_excess=_get_array(arrays, "lifts", matrix_shape).astype(np.float64),
        has_evidence=np.ones(sample_count, np.bool_),
        text_lengths=_get_array(arrays, "sizes", vector_shape),
        in_vocabulary_ratios=_get_array(arrays, "familiar", vector_shape).astype(np.float64),
    )
    label_matrix = None
    if "label_matrix" in arrays:
        label_matrix = _get_array(arrays, "label_matrix", matrix_shape) > 0
    return HeldOutPredictions(
        label_matrix=label_matrix,
        fingerprints=_get_array(arrays, "fingerprints", vector_shape),
        labels=labels,
        evaluation_mask=_get_array(arrays, "fair", vector_shape) > 0,
        predictions=predictions,
    )


def _get_array(
    arrays: _ArraysByKey, key: str, expected_shape: tuple[int, ...] | None = None
) -> NDArray[Any]:
    """Return `arrays[key]`. Raise `ValueError` if it is missing or lacks `expected_shape`."""
    require_valid(key in arrays, f"the header has no array {key}")
    array = arrays[key]
    if expected_shape is not None and array.shape != expected_shape:
        raise ValueError(f"{key} has shape {array.shape}, expected {expected_shape}")
    return array


def _get_vector(arrays: _ArraysByKey, key: str) -> NDArray[Any]:
    """Return `arrays[key]`. Raise `ValueError` if it is missing or not one-dimensional."""
    return _get_array(arrays, key, (_get_array(arrays, key).size,))


def _check_range(name: str, array: NDArray[Any], minimum: float, maximum: float) -> None:
    """Raise `ValueError` if `array` has NaN or a value outside [`minimum`, `maximum`]."""
    if array.size and not (minimum <= array.min() and array.max() <= maximum):
        raise ValueError(
            f"{name} has values in [{array.min():g}, {array.max():g}], "
            f"expected [{minimum:g}, {maximum:g}]"
        )


def _check_unique_names(field_name: str, names: Sequence[str]) -> None:
    """Raise `ValueError` if two of `names` have the same match key."""
    for match_key, count in Counter(map(to_match_key, names)).items():
        if count > 1:
            raise ValueError(
                f"{field_name} has {count} entries named {quote_value(match_key)}, expected 1"
            )
