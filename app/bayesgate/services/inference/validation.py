"""Validation of the items to classify. They are normalized in the same way as training samples."""

from collections.abc import Sequence
from itertools import chain
from typing import Any

from bayesgate.domain.feature_values import clean_features
from bayesgate.domain.inputs import Input
from bayesgate.domain.post_ids import validate_post_ids
from bayesgate.domain.post_validation import (
    check_single_post_field,
    validate_post_text,
    validate_post_tokens,
)
from bayesgate.domain.text import clean_text
from bayesgate.errors import InvalidError
from bayesgate.features.text_encoding import TextBatch

_TEXT_ITEM_FIELDS = {"text", "id", "author"}


def validate_inputs(items: Sequence[Any], max_post_chars: int) -> Sequence[Input]:
    """Validate `items`, normalize them in place and remove their null fields."""
    validate_post_ids(items)
    text_batch = _try_build_text_batch(items, max_post_chars)
    if text_batch is not None:
        return text_batch
    for item in items:
        _validate_item(item, max_post_chars)
    return items


def _try_build_text_batch(items: Sequence[Any], max_post_chars: int) -> TextBatch | None:
    """Return a `TextBatch` if all `items` are texts that `_validate_item` would leave unchanged.

    This is the fast path: it makes no Python call for each item, and raises no errors.
    """
    if not set().union(*items) <= _TEXT_ITEM_FIELDS:
        return None
    if None in chain.from_iterable(map(dict.values, items)):
        return None
    texts = [item["text"] for item in items if "text" in item]
    if len(texts) < len(items) or max(map(len, texts), default=0) > max_post_chars:
        return None
    joined_text = "".join(texts)
    return TextBatch(items, texts) if clean_text(joined_text) is joined_text else None


def _validate_item(item: dict[str, Any], max_post_chars: int) -> None:
    """Validate and normalize one item in place."""
    text = item.get("text")
    tokens = item.get("tokens")
    features = item.get("features")
    if text is not None:
        check_single_post_field(text, tokens, "invalid_input")
        item["text"] = validate_post_text(text, max_post_chars)
    elif tokens is not None:
        item["tokens"] = validate_post_tokens(tokens, max_post_chars)
    elif features is None:
        raise InvalidError("invalid_input", "Send `text`, `tokens` or `features` to classify.")
    if features is not None:
        item["features"] = clean_features(features, max_post_chars)
    if None in item.values():
        null_fields = [name for name, value in item.items() if value is None]
        for name in null_fields:
            del item[name]
