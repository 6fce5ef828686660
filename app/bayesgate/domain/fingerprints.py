"""64-bit digests that identify equal inputs. They are stored, so their values must never change."""

import unicodedata
from collections.abc import Sequence
from hashlib import blake2b

import orjson
import regex

from bayesgate.domain.inputs import Features, Input, normalize_unicode, to_match_key, to_string
from bayesgate.domain.stable_folding import apply_stable_folding
from bayesgate.domain.text import clean_text

INVISIBLE_CHARACTERS = regex.compile(r"[\s\p{Cc}\p{Default_Ignorable_Code_Point}]+")
_INVISIBLE_ASCII_BYTES = bytes([*range(33), 127])
_EMPTY_HASHER = blake2b(digest_size=8)
_RECORD_PREFIX = b"\xff"  # Invalid in UTF-8, so an encoded record never equals an encoded text.

# About four English words or eight Chinese characters. Unrelated authors write identical posts
# below this length, such as "Nice post!".
_SHORT_POST_LENGTH = 24
_WIDE_CHARACTER_LENGTH = 3


def compute_content_digest(item: Input) -> int:
    """Return a digest of the exact post and of the match keys of the feature values."""
    if len(item) == 1 and "text" in item:
        return compute_digest(item["text"].encode())
    features = item.get("features", [])
    record = [item.get("text"), item.get("tokens"), _list_match_keys(features)]
    return compute_digest(_RECORD_PREFIX + orjson.dumps(record))


def _list_match_keys(features: Features) -> Sequence[str | tuple[str, str] | None]:
    """Return the match key of each value; for sparse features, with its name and sorted."""
    if isinstance(features, dict):
        return sorted(
            (name, _to_stable_match_key(value))
            for name, value in features.items()
            if value is not None
        )
    match_keys = [None if value is None else _to_stable_match_key(value) for value in features]
    while match_keys and match_keys[-1] is None:  # Columns added later must not change the digest.
        match_keys.pop()
    return match_keys


def compute_post_key(item: Input) -> int | None:
    """Return a digest that ignores case, whitespace and invisible characters.

    Return None if `item` has no visible text.
    """
    normalized_text = _normalize_post(item)
    return compute_digest(normalized_text) if normalized_text else None


def compute_deduplication_key(item: Input) -> int:
    """Return the key that a decision applies to: the post key, or else the content digest."""
    post_key = compute_post_key(item)
    return compute_content_digest(item) if post_key is None else post_key


def order_features(item: Input, column_keys: list[str]) -> Input:
    """Return `item` as a sample stores it, so that a decision has the same deduplication key."""
    features = item.get("features")
    if not column_keys or not isinstance(features, dict):
        return item
    values_by_key = {to_match_key(name): value for name, value in features.items()}
    return item | {"features": list(map(values_by_key.get, column_keys))}


def is_short_post(item: Input) -> bool:
    """Return whether the post is short enough that unrelated authors may write the same text."""
    prefix = _normalize_post(item).decode(errors="replace")[:_SHORT_POST_LENGTH]
    wide_count = sum(unicodedata.east_asian_width(character) == "W" for character in prefix)
    return len(prefix) + wide_count * (_WIDE_CHARACTER_LENGTH - 1) < _SHORT_POST_LENGTH


def get_post_text(item: Input) -> str:
    """Return the text that `compute_post_key` hashes: `text`, or the concatenated `tokens`."""
    return item.get("text") or "".join(item.get("tokens") or ())


def compute_digest(data: bytes) -> int:
    """Return the 64-bit BLAKE2b digest of `data` as a signed integer."""
    hasher = _EMPTY_HASHER.copy()  # Faster than constructing a hasher.
    hasher.update(data)
    return int.from_bytes(hasher.digest(), signed=True)


def _normalize_post(item: Input) -> bytes:
    """Return the post as case-folded NFKC UTF-8, without whitespace or invisible characters."""
    text = get_post_text(item)
    if text.isascii() and "\0" not in text:
        return text.encode().lower().translate(None, _INVISIBLE_ASCII_BYTES)
    return INVISIBLE_CHARACTERS.sub("", apply_stable_folding(_fold_text, clean_text(text))).encode()


def _fold_text(text: str) -> str:
    # Equivalent to NFKC, but ten times faster on Chinese, where the NFC step is a no-op.
    return normalize_unicode("NFC", normalize_unicode("NFKD", text)).casefold()


def _to_stable_match_key(value: bool | int | float | str) -> str:
    """Return `to_match_key(value)` as it is in Unicode 17."""
    text = to_string(value)
    return text.lower() if text.isascii() else apply_stable_folding(_fold_value, text)


def _fold_value(text: str) -> str:
    return normalize_unicode("NFKC", text).casefold()
