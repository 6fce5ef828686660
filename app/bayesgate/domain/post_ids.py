"""Clients' post ids. A valid id is stored, and returned in the decision feed, unchanged."""

from collections.abc import Sequence
from typing import Any

import regex

from bayesgate.domain.fingerprints import compute_digest
from bayesgate.domain.inputs import MAX_NAME_LENGTH
from bayesgate.domain.review import LABEL_ERROR_REF_PREFIX, REVIEW_ITEM_REF_PREFIX
from bayesgate.domain.samples import GENERATED_ID_PREFIX
from bayesgate.domain.text import quote_value
from bayesgate.errors import InvalidError

_FORBIDDEN_CHARACTER = regex.compile(r"[\p{Cc}\p{Cs}\p{Zl}\p{Zp}]")
_MAX_SAFE_INTEGER_LENGTH = 19  # In characters, including any sign.
_RESERVED_PREFIXES = (REVIEW_ITEM_REF_PREFIX, LABEL_ERROR_REF_PREFIX)


def get_post_id(item: Any) -> str | None:
    """Return the `id` of a validated item as a string, or None if it is absent or empty."""
    return str(item.get("id", "")) or None


def validate_post_ids(items: Sequence[Any]) -> None:
    """Raise InvalidError for an invalid `id`, and replace integers beyond 64 bits with strings."""
    post_ids = [str(item["id"]) for item in items if "id" in item]
    joined_ids = "".join(post_ids)
    max_length = max(map(len, post_ids), default=0)
    if max_length > _MAX_SAFE_INTEGER_LENGTH:
        for item in items:
            post_id = item.get("id")
            if type(post_id) is int and not -(2**63) <= post_id < 2**64:
                item["id"] = str(post_id)  # orjson cannot serialize it.
    is_plain = (
        joined_ids.isprintable() and " " not in joined_ids and GENERATED_ID_PREFIX not in joined_ids
    )
    if is_plain and max_length <= MAX_NAME_LENGTH:
        return  # The usual case, which needs no Python call for each id.
    for post_id in post_ids:
        if problem := _find_problem(post_id):
            raise InvalidError("invalid_id", f"The id {quote_value(post_id)} {problem}.")


def _find_problem(post_id: str) -> str | None:
    """Return the reason that `post_id` is invalid, or None."""
    if len(post_id) > MAX_NAME_LENGTH:
        return f"has {len(post_id):,} characters; the limit is {MAX_NAME_LENGTH}"
    if _FORBIDDEN_CHARACTER.search(post_id):
        return "contains a line break, a control character or a lone surrogate"
    if post_id != post_id.strip():
        return "starts or ends with whitespace"
    if post_id.startswith(_RESERVED_PREFIXES):
        return f"starts with a reserved prefix: {' or '.join(_RESERVED_PREFIXES)}"
    return None


def derive_sample_id(post_id: str) -> str:
    """Return the sample id for a decision on `post_id` if an upload already uses that id."""
    return f"{GENERATED_ID_PREFIX}post-{compute_digest(post_id.encode()) % 2**64:016x}"
