"""Sentence splitting, with offsets in UTF-16 code units as Perspective's spans require."""

import re
from itertools import islice, pairwise
from typing import NamedTuple

MAX_SENTENCES = 1000  # Bounds the response size. The last sentence includes all remaining text.

# A Latin terminator must be followed by whitespace, so that 3.5 and example.com are not split. A
# CJK terminator needs none. The lookbehind prevents quadratic time on repeated terminators.
_SENTENCE_END_PATTERN = re.compile(
    r"""(?:(?<![.!?…؟।])[.!?…؟।]++["'”’»)]*+\s|[。！？]++[”’」』）]*+|\n)\s*+""",
)


class Sentence(NamedTuple):
    """A sentence and its half-open range [`begin`, `end`) in UTF-16 code units."""

    text: str
    begin: int
    end: int


def split_sentences(text: str) -> list[Sentence]:
    """Split `text` into contiguous sentences, each including its trailing whitespace."""
    leading_whitespace_length = len(text) - len(text.lstrip())
    matches = _SENTENCE_END_PATTERN.finditer(text, leading_whitespace_length)
    end_indices = {match.end() for match in islice(matches, MAX_SENTENCES - 1)} | {len(text)}
    sentences = []
    utf16_begin = 0
    for start_index, end_index in pairwise([0, *sorted(end_indices)]):
        sentence_text = text[start_index:end_index]
        utf16_end = utf16_begin + count_utf16_units(sentence_text)
        sentences.append(Sentence(sentence_text, utf16_begin, utf16_end))
        utf16_begin = utf16_end
    return sentences


def count_utf16_units(text: str) -> int:
    return len(text.encode("utf-16-le", "surrogatepass")) // 2
