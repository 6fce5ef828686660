"""Classifier inputs and samples, and the comparison of labels, categories and column names."""

import re
import unicodedata
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Self, TypedDict

MAX_NAME_LENGTH = 256  # Applies to labels, ids and authors.
MIN_SAMPLE_WEIGHT = 1e-9
MAX_SAMPLE_WEIGHT = 1e9

_NORMALIZATION_CHUNK_LENGTH = 64
# Up to 64 characters, then up to 64 that may compose with the last one: combining marks, Hangul
# jamo and kana voicing marks.
_NORMALIZATION_CHUNK_PATTERN = re.compile(
    r"(?s).{1,64}(?:[^\w\s]|[\u1160-\u11ff\u3131-\u318e\uff9e-\uffdc]){0,64}"
)

FeatureValue = bool | int | float | str | None
Features = list[FeatureValue] | dict[str, FeatureValue]


class Input(TypedDict, total=False):
    """A post (`text` or `tokens`), `features`, or both.

    It is a plain dict so that a parsed JSON batch needs no per-item conversion.
    """

    text: str
    tokens: list[str]
    features: Features


class Sample(NamedTuple):
    """A labelled input. `corrected` is true if a moderator supplied the label."""

    input: Input
    label: str
    id: str | None = None
    corrected: bool = False
    author: str | None = None
    weight: float | None = None  # None means 1, or the weight of the sample that this one replaces.
    # The probability with which an audit selected the input from traffic; None if it is no audit.
    selection_probability: float | None = None


@dataclass(frozen=True, slots=True)
class InputSchema:
    """The inputs that a model accepts: posts, feature columns, or both.

    Unnamed columns are named by index: "0", "1" and so on. A `sparse` model has no `columns`: its
    features are an object with any names, which form an open vocabulary like the words of posts.
    """

    posts: bool
    columns: tuple[str, ...] = ()
    sparse: bool = False

    @classmethod
    def parse_json(cls, fields: Mapping[str, Any]) -> Self:
        """Return the schema for a stored or received `shape`. Release 0.2 had no `sparse`."""
        return cls(fields["posts"], tuple(fields["columns"]), fields.get("sparse", False))

    @property
    def has_features(self) -> bool:
        return self.sparse or bool(self.columns)


def to_string(value: bool | int | float | str) -> str:
    """Return the canonical string of a label or category, so that 1, 1.0 and "1" are equal."""
    if isinstance(value, str):
        return value.strip()
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return str(value)


def to_match_key(value: bool | int | float | str) -> str:
    """Return the NFKC-normalized, case-folded key that compares labels, categories and columns."""
    if type(value) is str and value.isascii():
        return value.strip().lower()
    return normalize_unicode("NFKC", to_string(value)).casefold()


def map_spellings(names: Iterable[str]) -> dict[str, str]:
    """Map the match key of each name to that name. For duplicate keys, the last name is kept."""
    return {to_match_key(name): name for name in names}


def map_indices(names: Iterable[str]) -> dict[str, int]:
    """Map the match key of each name to its index. For duplicate keys, the last index is kept."""
    return {to_match_key(name): index for index, name in enumerate(names)}


def normalize_unicode(form: Literal["NFC", "NFD", "NFKC", "NFKD"], text: str) -> str:
    """Apply `unicodedata.normalize` in linear time.

    That function sorts each sequence of combining marks in quadratic time, so long text is
    normalized in chunks. The result differs only for more than 64 consecutive marks, which occur
    in no language.
    """
    if len(text) <= _NORMALIZATION_CHUNK_LENGTH or text.isascii():
        return unicodedata.normalize(form, text)
    chunks = _NORMALIZATION_CHUNK_PATTERN.findall(text)
    return "".join([unicodedata.normalize(form, chunk) for chunk in chunks])
