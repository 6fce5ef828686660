"""Evidence highlighting, excerpts and text direction for displayed posts."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import accumulate, groupby
from typing import Any, Literal, NamedTuple

import regex

type Evidence = Sequence[Mapping[str, Any]]

_LEVEL_THRESHOLDS = (0.08, 0.3, 0.65)  # Fractions of the largest absolute character weight.
_WEIGHT_EPSILON = 1e-9  # Exceeds the rounding error of weights that sum to zero.
_MAX_INLINE_CHARACTERS = 700
_MAX_INLINE_LINES = 8
_MAX_EXCERPT_SPANS = 3
_CONTEXT_CHARACTERS = 80  # On each side of an excerpt's anchor offset.
_MAX_WORD_LENGTH = 20
_NON_PROSE_PATTERN = regex.compile(r"@\w+|https?://\S+|<[^<>]*>")
# Match regional indicators first: \X alone takes quadratic time on a sequence of flag emoji.
_GRAPHEME_PATTERN = regex.compile(r"\p{RI}{1,2}\p{M}*|\X")
_LETTER_PATTERN = regex.compile(r"\p{L}")
_RIGHT_TO_LEFT_PATTERN = regex.compile(r"[\p{Bidi_Class=R}\p{Bidi_Class=AL}]")


class Highlight(NamedTuple):
    text: str
    level: int  # From -3 to 3, with the sign of the evidence weight. 0 is not highlighted.


def highlight_text(text: str, evidence: Evidence) -> list[Highlight]:
    """Split `text` into consecutive segments, each with one highlight level."""
    return _group_by_level(text, _compute_character_weights(text, evidence))


def is_long(text: str) -> bool:
    """Return whether `text` is displayed as an excerpt, with the full text collapsed."""
    return len(text) > _MAX_INLINE_CHARACTERS or len(text.splitlines()) > _MAX_INLINE_LINES


def build_excerpt(text: str, evidence: Evidence) -> list[Highlight]:
    """Return the start and end of `text` and the context of its highest-weighted spans.

    Including those spans prevents an author from hiding abuse in padding.
    """
    if len(text) <= _MAX_INLINE_CHARACTERS:
        return highlight_text(text, evidence)
    weights = _compute_character_weights(text, evidence)
    spans = sorted(_filter_spans(evidence), key=lambda span: -span["weight"])
    anchor_offsets = {_CONTEXT_CHARACTERS, len(text.rstrip()) - _CONTEXT_CHARACTERS}
    anchor_offsets.update(span["start"] for span in spans[:_MAX_EXCERPT_SPANS])
    excerpt = ""
    excerpt_weights: list[float] = []
    previous_end = 0
    for offset in sorted(anchor_offsets):
        start = max(_find_word_end(text, offset - _CONTEXT_CHARACTERS), previous_end)
        end = max(_find_word_end(text, offset + _CONTEXT_CHARACTERS), previous_end)
        separator = " […]" if start > previous_end else ""
        excerpt += separator + text[start:end]
        excerpt_weights += [0.0] * len(separator) + weights[start:end]
        previous_end = end
    return _group_by_level(excerpt, excerpt_weights)


def detect_direction(text: str) -> Literal["ltr", "rtl"]:
    """Return the direction of the majority of the letters outside mentions, URLs and tags.

    `dir="auto"` uses the first letter, which may belong to a user name.
    """
    prose = _NON_PROSE_PATTERN.sub("", text[:_MAX_INLINE_CHARACTERS])
    right_to_left_count = len(_RIGHT_TO_LEFT_PATTERN.findall(prose))
    letter_count = len(_LETTER_PATTERN.findall(prose))
    return "rtl" if 2 * right_to_left_count > letter_count else "ltr"


def _find_word_end(text: str, offset: int) -> int:
    """Return the index of the next space within `_MAX_WORD_LENGTH` characters, or else `offset`.

    The search is bounded because some languages are written without spaces.
    """
    if offset <= 0:
        return 0
    return max(offset, text.find(" ", offset, offset + _MAX_WORD_LENGTH))


def _filter_spans(evidence: Evidence) -> Iterable[Mapping[str, Any]]:
    """Return the entries of `evidence` that have a non-empty character range."""
    return (entry for entry in evidence if entry.get("end", 0) > entry.get("start", 0))


def _compute_character_weights(text: str, evidence: Evidence) -> list[float]:
    """Return one weight per character of `text`.

    Spans can overlap, as a word and its bigrams do, so each span's weight is divided evenly among
    its characters and the parts are summed.
    """
    deltas = [0.0] * (len(text) + 1)
    for span in _filter_spans(evidence):
        character_weight = span["weight"] / (span["end"] - span["start"])
        deltas[span["start"]] += character_weight
        deltas[span["end"]] -= character_weight
    return list(accumulate(deltas))[:-1]


def _group_by_level(text: str, weights: list[float]) -> list[Highlight]:
    """Group consecutive grapheme clusters that have the same highlight level.

    Grouping code points instead would split emoji sequences and detach combining marks.
    """
    max_weight = max([_WEIGHT_EPSILON, *map(abs, weights)])

    def compute_level(grapheme: regex.Match[str]) -> int:
        weight = max(weights[grapheme.start() : grapheme.end()], key=abs)
        magnitude = sum(abs(weight) >= threshold * max_weight for threshold in _LEVEL_THRESHOLDS)
        return magnitude if weight > 0 else -magnitude

    return [
        Highlight("".join(grapheme.group() for grapheme in graphemes), level)
        for level, graphemes in groupby(_GRAPHEME_PATTERN.finditer(text), compute_level)
    ]
