"""Detection and validation of sparse features: objects that omit most of the feature names."""

from collections.abc import Sequence
from itertools import chain
from typing import Any

from bayesgate.domain.feature_values import clean_features
from bayesgate.domain.inputs import FeatureValue
from bayesgate.errors import InvalidError

_MAX_DENSITY = 0.5
# Records with more strings than this are rows of a table that omit their missing values.
_MAX_STRING_RATIO = 0.2


def is_sparse_data(vectors: Sequence[Any], max_columns: int) -> bool:
    """Return whether `vectors`, the `features` of a new model's first records, are sparse."""
    if not vectors or not all(isinstance(vector, dict) for vector in vectors):
        return False
    name_count = len(set[str]().union(*vectors))
    if name_count > max_columns:
        return True
    values = list(chain.from_iterable(map(dict.values, vectors)))
    cell_count = name_count * len(vectors)
    if len(values) == cell_count:
        return False
    if all(value == 1 for value in values):  # Only the presence of a name carries information.
        return True
    string_count = sum(isinstance(value, str) for value in values)
    is_numeric = string_count <= _MAX_STRING_RATIO * len(values)
    return is_numeric and len(values) <= _MAX_DENSITY * cell_count


def require_feature_object(features: Any) -> dict[str, FeatureValue]:
    """Return `features` if it is a dict, or an empty dict for None. Raise InvalidError if not."""
    if isinstance(features, dict):
        return features
    if features is None:
        return {}
    detail = (
        "This model takes sparse `features`: an object keyed by feature name or svmlight index, "
        'such as {"12": 1, "907": 3}.'
    )
    raise InvalidError("wrong_features", detail)


def clean_sparse_features(features: Any, max_chars: int) -> dict[str, FeatureValue]:
    """Validate and normalize the `features` of a sparse sample, from parsed JSON."""
    return require_feature_object(clean_features(require_feature_object(features), max_chars))
