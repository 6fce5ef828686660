"""The data of explanations.

A batch of posts has many evidence entries, so they are stored in a columnar `SpanTable`. A
serializer reads its arrays directly, and `expand_evidence` converts them to dicts.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bayesgate.features.tokenizer import span_kind

type EvidenceEntry = dict[str, Any]
type Explanation = dict[str, Any]


@dataclass(frozen=True, eq=False)
class SpanTable:
    """The weighted text spans of a batch, grouped by post, by descending absolute weight."""

    post_offsets: NDArray[np.int64]  # (post_count + 1,): the index of each post's first span.
    words: list[str]  # The text of each span.
    bounds: NDArray[np.int64]  # (span_count, 2): start and end offsets within the post.
    has_bounds: NDArray[np.bool_]  # (span_count,): False in a post that was given as tokens.
    kind_indices: NDArray[np.int64]  # (span_count,): indices into `span_kind.NAMES`.
    weight_keys: tuple[str, ...]  # "weight", then the base model's attribution key, if any.
    weights: NDArray[np.float64]  # (span_count, len(weight_keys))

    def build_entry(
        self, word: Any, bounds: Sequence[Any] | None, weights: Sequence[Any], kind_index: int = 0
    ) -> EvidenceEntry:
        """Return an evidence entry with these values. A serializer may pass placeholders."""
        entry = {"word": word}
        if bounds is not None:
            entry["start"], entry["end"] = bounds
        entry.update(zip(self.weight_keys, weights, strict=True))
        if kind_index:
            entry["span"] = span_kind.NAMES[kind_index]
        return entry

    def build_post_entries(self, post_index: int) -> list[EvidenceEntry]:
        """Return the evidence entries of the post at `post_index`."""
        spans = self._post_slices[post_index]
        rows = zip(
            self.words[spans],
            self.has_bounds[spans].tolist(),
            self.bounds[spans].tolist(),
            self.weights[spans].tolist(),
            self.kind_indices[spans].tolist(),
            strict=True,
        )
        return [
            self.build_entry(word, bounds if has_bounds else None, weights, kind_index)
            for word, has_bounds, bounds, weights, kind_index in rows
        ]

    @cached_property
    def _post_slices(self) -> list[slice]:
        return [slice(start, stop) for start, stop in pairwise(self.post_offsets.tolist())]


class PostSpans(NamedTuple):
    """A reference to the evidence of one post in a `SpanTable`."""

    table: SpanTable
    post_index: int


class Contributions(NamedTuple):
    """The contribution of each feature of one input to the log odds between two labels."""

    evidence: list[EvidenceEntry] | PostSpans  # By descending absolute weight.
    unknown: list[Any]  # Out-of-vocabulary words and categories.
    max_window: EvidenceEntry | None = None


def merge_contributions(first: Contributions, *others: Contributions) -> Contributions:
    """Merge the contributions of several sources to one input. A text source must be `first`."""
    if not others:
        return first
    by_source = (first, *others)
    evidence = [entry for source in by_source for entry in _to_entries(source.evidence)]
    sort_entries(evidence)
    unknown = dict.fromkeys(value for source in by_source for value in source.unknown)
    return Contributions(evidence, list(unknown), first.max_window)


def build_feature_entry(
    name: str, value: Any, weight: float, attribution_key: str | None
) -> EvidenceEntry:
    """Return the evidence entry of one feature value."""
    entry = {"column": name, "value": value, "weight": weight}
    if attribution_key:
        entry[attribution_key] = weight
    return entry


def sort_entries(entries: list[EvidenceEntry]) -> None:
    """Sort `entries` in place by descending absolute weight."""
    entries.sort(key=lambda entry: -abs(entry["weight"]))


def expand_evidence(explanation: Explanation) -> Explanation:
    """Return a copy of `explanation` whose `evidence` is a list of dicts."""
    return explanation | {"evidence": _to_entries(explanation["evidence"])}


def _to_entries(evidence: list[EvidenceEntry] | PostSpans) -> list[EvidenceEntry]:
    if isinstance(evidence, PostSpans):
        return evidence.table.build_post_entries(evidence.post_index)
    return evidence
