"""Records of stored samples, uploads and deletions. Times are Unix timestamps."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from functools import partial
from itertools import zip_longest
from typing import Any

from bayesgate.domain.inputs import Input, InputSchema, to_string

GENERATED_ID_PREFIX = "bg-"


@dataclass(frozen=True, slots=True)
class StoredSample:
    """A sample with its provenance."""

    id: str
    input: Input
    label: str
    corrected: bool
    actor: str | None
    upload: str | None
    created_at: float
    author: str | None = None
    revision: str = ""  # Changes whenever the sample changes.
    weight: float = 1.0
    labels: list[str] | None = None  # For a multi-label model: the set that `label` encodes.


@dataclass(frozen=True, slots=True)
class SampleFilter:
    """A sample matches if it satisfies every condition that is not None. `q` is a substring."""

    label: str | None = None
    q: str | None = None
    upload: str | None = None
    actor: str | None = None
    since: float | None = None
    author: str | None = None

    @property
    def conditions(self) -> dict[str, str | float]:
        """The fields that are not None, by name."""
        return {name: value for name, value in asdict(self).items() if value is not None}

    @property
    def text_predicate(self) -> Callable[[Input], bool] | None:
        """A function that tests whether an input contains `q`, or None if `q` is empty."""
        return partial(has_substring, folded_query=self.q.casefold()) if self.q else None

    @property
    def is_undo(self) -> bool:
        """Whether deleting by this filter restores the rows that the deleted rows had replaced."""
        return self.upload is not None or self.actor is not None

    @property
    def is_applicable_to_replaced(self) -> bool:
        """Whether deleting by this filter also matches replaced rows, which are kept for undo."""
        return self.is_undo or self.q is not None or self.author is not None

    @property
    def is_applicable_to_bulk_decisions(self) -> bool:
        """Whether deleting by this filter also undoes the bulk decisions of `actor`."""
        return self.actor is not None and self.conditions.keys() <= {"actor", "since"}

    @property
    def is_applicable_to_queue(self) -> bool:
        """Whether this filter can match queued posts, which have no label, upload or actor."""
        return self.label is None and not self.is_undo and self.is_applicable_to_replaced


@dataclass(frozen=True, slots=True)
class UploadReceipt:
    """The number of an upload's rows with each outcome. `duplicates` includes `outranked`."""

    upload: str | None
    received: int
    added: int
    updated: int
    duplicates: int
    skipped: int
    outranked: int
    labels: dict[str, int]
    read_as: dict[str, Any]
    problems: list[dict[str, Any]]
    warnings: list[str]
    dry_run: bool = False
    preview: list[dict[str, Any]] = field(default_factory=list)


@dataclass(frozen=True, slots=True)
class Upload:
    """A published upload."""

    created_at: float
    fingerprint: str | None
    receipt: UploadReceipt
    file_name: str | None
    actor: str | None


@dataclass(frozen=True, slots=True)
class MatchCounts:
    """The number of records of each type that deleting by a filter would erase."""

    sample_count: int = 0  # Current samples, the only type that a listing shows.
    replaced_count: int = 0  # Earlier revisions of samples that no longer match.
    pending_count: int = 0  # Posts in the review queue.
    reopened_count: int = 0  # Decided posts that become pending again. They are not erased.

    @property
    def total(self) -> int:
        return self.sample_count + self.replaced_count + self.pending_count


@dataclass(frozen=True, slots=True)
class DeletionResult:
    """The result of deleting samples.

    `deleted` includes `waiting`, the number of posts deleted from the review queue.
    `stale_versions` lists all versions that may have been trained on an erased sample.
    """

    deleted: int
    restored: int
    waiting: int
    stale_versions: list[int]


@dataclass(frozen=True, slots=True)
class PurgeResult:
    """The numbers of the removed versions, and whether the database files were rewritten."""

    removed: list[int]
    rewritten: bool


def generate_sample_id(token: str, ordinal: int) -> str:
    """Return an id for a sample that has none.

    The ids of one upload share `token` and sort together, so index inserts are nearly sequential.
    """
    return f"{GENERATED_ID_PREFIX}{token}-{ordinal}"


def attach_column_names(item: Input, input_schema: InputSchema | None) -> Input:
    """Return `item` with its features keyed by column name, or unchanged if columns are unnamed."""
    columns = input_schema.columns if input_schema else ()
    if all(name == str(index) for index, name in enumerate(columns)):
        return item
    return item | {"features": dict(zip_longest(columns, item.get("features", ())))}


def has_substring(item: Input, folded_query: str) -> bool:
    """Return whether the case-folded text, tokens or features of `item` contain `folded_query`."""
    return folded_query in build_search_text(item)


def build_search_text(item: Input) -> str:
    """Return the text, tokens and feature values of `item` as one case-folded string."""
    features = item.get("features", ())
    values = features.values() if isinstance(features, dict) else features
    value_strings = (to_string(value) for value in values if value is not None)
    searchable_text = " ".join([item.get("text", ""), *item.get("tokens", ()), *value_strings])
    return searchable_text.casefold()
