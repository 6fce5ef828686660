"""The syntax of a rule's text: wildcards in a word, and the spellings of a domain."""

import re
import unicodedata
from contextlib import suppress
from typing import NamedTuple

MIN_WILDCARD_LETTERS = 3  # A shorter literal would match a large share of all words.
_PUNYCODE_PREFIX = "xn--"
# Only a single asterisk is a wildcard: "f***" is a censored spelling.
_WORD_PATTERN = re.compile(r"(\*(?!\*))?(.*?)((?<!\*)\*)?", re.DOTALL)


class WordPattern(NamedTuple):
    """A word or phrase without the wildcards at its ends."""

    literal: str
    has_leading_wildcard: bool = False
    has_trailing_wildcard: bool = False

    @property
    def is_too_broad(self) -> bool:
        """Whether it has a wildcard and too few letters. A wide character counts as two."""
        letter_count = sum(
            2 if unicodedata.east_asian_width(character) == "W" else 1
            for character in self.literal
            if unicodedata.category(character)[0] in "LMN"
        )
        has_wildcard = self.has_leading_wildcard or self.has_trailing_wildcard
        return has_wildcard and letter_count < MIN_WILDCARD_LETTERS


def split_wildcards(word: str) -> WordPattern:
    """Separate the leading and trailing wildcard of `word`, however short the rest is."""
    match = _WORD_PATTERN.fullmatch(word)
    assert match  # The pattern matches any string.
    return WordPattern(match[2], bool(match[1]), bool(match[3]))


def parse_word_pattern(word: str) -> WordPattern:
    """Return the pattern to match. If it would be too broad, the asterisks are literal."""
    pattern = split_wildcards(word)
    return WordPattern(word) if pattern.is_too_broad else pattern


def list_domain_spellings(domain: str) -> list[str]:
    """Return the distinct spellings of `domain`: as it is, in Punycode and in Unicode."""
    labels = domain.split(".")
    ascii_domain = ".".join(map(_encode_label, labels))
    unicode_domain = ".".join(map(_decode_label, labels))
    return list(dict.fromkeys([domain, ascii_domain, unicode_domain]))


def _encode_label(label: str) -> str:
    return label if label.isascii() else _PUNYCODE_PREFIX + label.encode("punycode").decode()


def _decode_label(label: str) -> str:
    if label.startswith(_PUNYCODE_PREFIX):
        with suppress(UnicodeError):
            decoded_label = label.removeprefix(_PUNYCODE_PREFIX).encode("ascii").decode("punycode")
            if decoded_label.isprintable() and not decoded_label.isascii():
                return decoded_label
    return label
