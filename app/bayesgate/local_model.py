"""In-process scoring of an exported version, with the server's validation and scoring code."""

import os
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import date
from itertools import batched, chain, compress, pairwise
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from bayesgate.domain.inputs import InputSchema
from bayesgate.domain.label_sets import EMPTY_SET_LABEL
from bayesgate.domain.text import format_quoted_list
from bayesgate.errors import BayesgateError, InvalidError
from bayesgate.ml.classifier import Classifier
from bayesgate.ml.links import MIN_LABEL_PROBABILITY
from bayesgate.ml.scoring import RawScores
from bayesgate.ml.serialization.bundle import unpack_bundle
from bayesgate.services.inference.validation import validate_inputs

_BATCH_SIZE = 1000  # Bounds the memory of the intermediate arrays.
_MAX_POST_CHARS = 2**24  # The server's limit protects other callers; here there are none.
_INPUT_FIELDS = frozenset({"text", "tokens", "features"})


class LocalModel:
    """An exported version. Threads can share it.

    Its results equal those of `/classify` with `version`, on a model without rules.
    """

    def __init__(self, classifier: Classifier) -> None:
        self._classifier = classifier

    @property
    def labels(self) -> list[str]:
        """The labels, in the order of the columns of `predict_proba`."""
        return list(self._classifier.labels)

    @property
    def columns(self) -> list[str]:
        """The names of the feature columns, in the order of a row's values; empty if sparse."""
        return list(self._classifier.input_schema.columns)

    def predict(self, inputs: Any, *, feature_names: Sequence[str] | None = None) -> list[str]:
        """Return the most probable label of each input. `predict_proba` describes `inputs`."""
        labels = self._classifier.labels
        probabilities = self.predict_proba(inputs, feature_names=feature_names)
        return [labels[index] for index in probabilities.argmax(axis=1).tolist()]

    def predict_labels(
        self, inputs: Any, *, feature_names: Sequence[str] | None = None
    ) -> list[list[str]]:
        """Return all labels of each input: for a multi-label model, those with at least 0.5."""
        if not self._classifier.multi_label:
            return [[label] for label in self.predict(inputs, feature_names=feature_names)]
        labels = self._classifier.labels
        probabilities = self.predict_proba(inputs, feature_names=feature_names)
        is_predicted = probabilities >= MIN_LABEL_PROBABILITY
        is_predicted[:, labels.index(EMPTY_SET_LABEL)] = False
        return [list(compress(labels, row)) for row in is_predicted.tolist()]

    def predict_proba(
        self, inputs: Any, *, feature_names: Sequence[str] | None = None
    ) -> NDArray[np.float64]:
        """Return the label probabilities, of shape (input_count, label_count).

        `inputs` is a numpy array, a scipy sparse matrix, a data frame, or an iterable of texts,
        rows, feature dicts or API inputs such as `{"text": ..., "features": ...}`. For a sparse
        model, `feature_names` names the columns of a matrix; the default is their indices.

        Warn about features whose name or category the model does not know.
        """
        schema = self._classifier.input_schema
        if schema.sparse and (hasattr(inputs, "tocsr") or _is_numeric_matrix(inputs)):
            names = self._get_matrix_column_names(inputs.shape[1], feature_names)
            items = _convert_matrix_to_sparse(inputs, names)
        elif feature_names is not None:
            detail = "`feature_names` applies only to a matrix given to a sparse model."
            raise InvalidError("invalid_input", detail)
        else:
            items = _convert_inputs(inputs, schema)
        unknown_names: dict[str, None] = {}  # An ordered set.
        batches = [np.empty((0, len(self._classifier.labels)))]
        for batch_index, batch in enumerate(batched(items, _BATCH_SIZE, strict=False)):
            try:
                raw_scores = self._score_batch(list(batch))
            except BayesgateError:
                self._raise_first_error(batch, batch_index * _BATCH_SIZE)
                raise
            batches.append(self._classifier.normalize_scores(raw_scores).probabilities)
            if raw_scores.unknown_features:
                unknown_names |= dict.fromkeys(chain(*raw_scores.unknown_features.values()))
        if unknown_names:
            message = (
                "These features had no effect, because training never saw their name or value: "
                f"{format_quoted_list(unknown_names)}."
            )
            warnings.warn(message, skip_file_prefixes=(str(Path(__file__).parent),))
        return np.concatenate(batches)

    def _score_batch(self, items: list[dict[str, Any]]) -> RawScores:
        return self._classifier.compute_scores(validate_inputs(items, _MAX_POST_CHARS))

    def _get_matrix_column_names(
        self, column_count: int, feature_names: Sequence[str] | None
    ) -> Sequence[str] | range:
        """Return `feature_names`, or else the indices by which the model names its features."""
        if feature_names is not None:
            if len(feature_names) != column_count:
                detail = f"Expected {column_count} feature_names; received {len(feature_names)}."
                raise InvalidError("invalid_input", detail)
            return feature_names
        top_features = chain(*self._classifier.report["telling_words"].values())
        if not all(feature.get("column", "0").isdecimal() for feature in top_features):
            detail = "This model's features have names. Pass the matrix's as `feature_names`."
            raise InvalidError("invalid_input", detail)
        # An svmlight file may count from 1, and only then does the index `column_count` occur.
        boundary_features = {"0": 1, str(column_count): 1}
        unknown_features = self._score_batch([{"features": boundary_features}]).unknown_features
        first_index = int(unknown_features == {0: ["0"]})
        return range(first_index, first_index + column_count)

    def _raise_first_error(self, items: Iterable[dict[str, Any]], first_index: int) -> None:
        """Raise the error of the first invalid item, prefixed with its index."""
        for index, item in enumerate(items, first_index):
            try:
                self._score_batch([item])
            except BayesgateError as error:
                raise type(error)(error.code, f"inputs[{index}]: {error.detail}") from None


def load_model(file: str | os.PathLike[str] | IO[bytes]) -> LocalModel:
    """Load an exported version from a path or a binary file."""
    data = Path(file).read_bytes() if isinstance(file, str | os.PathLike) else file.read()
    _, classifier = unpack_bundle(data, max_bytes=len(data))
    return LocalModel(classifier)


def _convert_inputs(inputs: Any, schema: InputSchema) -> Iterator[dict[str, Any]]:
    """Convert `inputs` to the API's input objects. Duck typing avoids importing scipy or pandas."""
    if isinstance(inputs, str | bytes | Mapping):
        raise InvalidError("invalid_input", "`inputs` must be a list. Wrap a single input in one.")
    if hasattr(inputs, "tocsr"):
        return _convert_sparse_matrix(inputs.tocsr())
    if hasattr(inputs, "columns"):
        return _convert_data_frame(inputs, schema)
    return map(_convert_input, inputs)


def _convert_sparse_matrix(matrix: Any) -> Iterator[dict[str, Any]]:
    for start in range(0, matrix.shape[0], _BATCH_SIZE):
        yield from map(_convert_input, matrix[start : start + _BATCH_SIZE].toarray())


def _is_numeric_matrix(inputs: Any) -> bool:
    return isinstance(inputs, np.ndarray) and inputs.ndim == 2 and inputs.dtype.kind in "biuf"


def _convert_matrix_to_sparse(
    matrix: Any, names: Sequence[str] | range
) -> Iterator[dict[str, Any]]:
    """Yield an input with the non-zero values of each row of a scipy or numpy matrix."""
    if isinstance(matrix, np.ndarray):
        rows = ((row.nonzero()[0], row[row != 0]) for row in np.asarray(matrix))
    else:
        csr = matrix.tocsr(copy=True)
        csr.sum_duplicates()
        rows = (
            (csr.indices[start:stop], csr.data[start:stop]) for start, stop in pairwise(csr.indptr)
        )
    for indices, values in rows:
        row_names = [str(names[index]) for index in indices.tolist()]
        yield {"features": dict(zip(row_names, _convert_features(values), strict=True))}


def _convert_data_frame(frame: Any, schema: InputSchema) -> Iterator[dict[str, Any]]:
    """Select the model's columns by name, or all for a sparse model. The post is in `text`."""
    frame_columns = {str(name): name for name in frame.columns}
    post_names = ["text"] if schema.posts else []
    sparse_names = [name for name in frame_columns if schema.sparse and name not in post_names]
    required_names = [*post_names, *schema.columns, *sparse_names]
    if missing_names := [name for name in required_names if name not in frame_columns]:
        detail = f"The data frame lacks the columns {format_quoted_list(missing_names)}."
        raise InvalidError("invalid_input", detail)
    columns = [frame[frame_columns[name]].to_list() for name in required_names]
    for row in zip(*columns, strict=True):
        values = row[len(post_names) :]
        features = dict(zip(sparse_names, values, strict=True)) if schema.sparse else values or None
        yield _convert_input({"text": row[0] if schema.posts else None, "features": features})


def _convert_input(value: Any) -> dict[str, Any]:
    """Return a new input object, because validation modifies it."""
    if isinstance(value, str):
        return {"text": str(value)}
    if not isinstance(value, Mapping) or _INPUT_FIELDS.isdisjoint(value):
        return {"features": _convert_features(value)}
    text = _convert_value(value.get("text"))
    tokens = value.get("tokens")
    if not isinstance(text, str | None):
        raise InvalidError("invalid_input", f"`text` must be a string, not {type(text).__name__}.")
    if tokens is not None and (isinstance(tokens, str) or set(map(type, tokens)) - {str}):
        raise InvalidError("invalid_input", "`tokens` must be a list of strings.")
    if unknown_names := value.keys() - _INPUT_FIELDS - {"id", "author", "label"}:
        names = format_quoted_list(sorted(map(str, unknown_names)))
        raise InvalidError("invalid_input", f"Unknown fields {names}. Put them in `features`.")
    return {"text": text, "tokens": tokens, "features": _convert_features(value.get("features"))}


def _convert_features(features: Any) -> Any:
    """Convert a row or a mapping to JSON types. Any other value is left for validation."""
    if isinstance(features, Mapping):
        return {str(name): _convert_value(value) for name, value in features.items()}
    if isinstance(features, np.ndarray):
        if features.dtype.kind in "fiu" and np.isfinite(features).all():
            return features.tolist()
        return list(map(_convert_value, features))
    if isinstance(features, list | tuple):
        return list(map(_convert_value, features))
    return features


def _convert_value(value: Any) -> Any:
    """Convert a numpy or pandas scalar to a JSON type. NaN, NaT and NA are missing values."""
    if isinstance(value, np.datetime64):
        value = value.astype("datetime64[us]")  # `item` returns an integer for nanoseconds.
    if isinstance(value, np.generic):
        value = value.item()
    if type(value).__name__ == "NAType" or (isinstance(value, float | date) and value != value):
        return None
    return value.isoformat() if isinstance(value, date) else value
