"""Validation of a post's `text` and `tokens`, shared by classification and sample ingestion."""

from collections.abc import Sequence

from bayesgate.domain.text import clean_text
from bayesgate.errors import InvalidError, TooLargeError


def validate_post_text(text: str, max_chars: int) -> str:
    """Check the length of `text` and return it with unstorable characters replaced."""
    check_post_length(len(text), max_chars)
    return clean_text(text)


def validate_post_tokens(tokens: Sequence[str], max_chars: int) -> list[str]:
    """Check the total length of `tokens` and return them with unstorable characters replaced.

    The token count is limited too, because empty tokens have no length.
    """
    check_post_length(max(len(tokens), sum(map(len, tokens))), max_chars)
    return [clean_text(token) for token in tokens]


def check_post_length(length: int, max_chars: int) -> None:
    """Raise `TooLargeError` if `length` exceeds `max_chars`."""
    if length > max_chars:
        detail = f"The post has {length:,} characters; the limit is {max_chars:,}. Shorten it."
        raise TooLargeError("post_too_long", detail)


def check_single_post_field(text: object, tokens: object, code: str) -> None:
    """Raise `InvalidError` with `code` if neither `text` nor `tokens` is None."""
    if text is not None and tokens is not None:
        raise InvalidError(code, "Send `text` or `tokens`, not both.")
