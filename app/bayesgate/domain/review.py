"""Records of the review queue and the decision feed. Times are Unix timestamps."""

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from bayesgate.domain.inputs import Input, to_match_key
from bayesgate.domain.label_sets import list_members
from bayesgate.domain.pagination import Page
from bayesgate.domain.policy import Action, Policy
from bayesgate.domain.samples import GENERATED_ID_PREFIX

ReviewKind = Literal["post", "audit", "sample"]
FinalAction = Literal["allow", "block"]
DecisionCause = Literal[
    "decided",
    "audited",
    "reversed",
    "undone",
    "restored",
    "superseded",
    "dismissed",
    "expired",
    "pushed_out",
    "erased",
    "queue_off",
]

# A reference is accepted wherever an id is, so it starts with the prefix of generated ids.
REVIEW_ITEM_REF_PREFIX = f"{GENERATED_ID_PREFIX}card-"
LABEL_ERROR_REF_PREFIX = f"{GENERATED_ID_PREFIX}doubt-"
_MAX_POSITION_DIGITS = 18  # Fits a signed 64-bit integer.


class PredictionSummary(NamedTuple):
    """The fields of a prediction that are stored with a review item."""

    action: Action
    reason: str | None
    predicted_label: str
    probability: float
    version: int
    score: float | None = None


class Revocation(NamedTuple):
    """The texts that `post_id` had before the time `at` must no longer be approved."""

    post_id: str
    at: float
    cause: DecisionCause
    deduplication_key: int | None = None  # The key of the text that was classified at `at`.


class JournalRecord(NamedTuple):
    """The held, audited and blocked posts of one scored batch.

    Files outlive an upgrade, so a new field must be added at the end and have a default.
    """

    created_at: float
    items: list[Any]  # Inputs, optionally with the client's `id` and `author`.
    summaries: list[PredictionSummary]
    selection_probabilities: list[float]  # 1 for a held post.
    revocations: list[Revocation]


class ClassifiedPost(NamedTuple):
    """A post to be written to the review queue, followed by the fields of `PredictionSummary`."""

    deduplication_key: int
    created_at: float
    input: Input
    id: str | None
    author: str | None
    selection_probability: float
    is_edited: bool | None  # See the column `review_posts.is_edited`.
    action: Action
    reason: str | None
    predicted_label: str
    probability: float
    version: int
    score: float | None


@dataclass(frozen=True, slots=True)
class ReviewItem:
    """A queued or audited post with its duplicates, or a sample with a suspected label error."""

    kind: ReviewKind
    ref: str  # Identifies this item. An edited post gets a new reference.
    id: str | None
    ids: tuple[str, ...]
    copies: int
    author: str | None
    input: Input
    label: str | None
    predicted: str
    probability: float
    version: int
    created_at: float
    action: Action | None = None
    reason: str | None = None
    claimed_by: str | None = None  # Set if a moderator other than the viewer has claimed it.
    group_refs: tuple[str, ...] = ()  # In a grouped listing, its own and its near-duplicates'.
    group_posts: int = 0  # The number of posts in those items.


@dataclass(frozen=True)
class ReviewPage(Page[ReviewItem]):
    """A page of review items. `waiting` is the number of pending items across all pages."""

    waiting: int
    matched: int | None = None  # The number of items that match the filter, if there is one.


@dataclass(frozen=True, slots=True)
class ReviewFilter:
    """A pending item matches if it satisfies every condition that is not None."""

    q: str | None = None  # A substring.
    label: str | None = None  # The predicted label.
    reason: str | None = None  # "score" matches the items without a reason.
    author: str | None = None
    domain: str | None = None  # This and `word` match as a rule does.
    word: str | None = None
    group: str | None = None  # The reference of an item, which selects its near-duplicate group.


@dataclass(frozen=True, slots=True)
class ReviewMatches:
    """The references of some pending items, and the number of posts in them."""

    refs: tuple[str, ...]
    posts: int


@dataclass(frozen=True, slots=True)
class BulkDecision:
    """The numbers of items, posts and samples that a bulk decision or its undo affected."""

    id: str
    label: str | None  # None for a dismissal.
    items: int
    posts: int
    samples: int
    skipped: tuple[str, ...] = ()  # The references that were no longer pending.


@dataclass(frozen=True, slots=True)
class Decision:
    """An entry of the decision feed: the outcome for the post `id`."""

    position: int
    id: str
    label: str | None
    action: FinalAction | None
    actor: str | None
    cause: DecisionCause
    at: float


def format_item_ref(position: int) -> str:
    return f"{REVIEW_ITEM_REF_PREFIX}{position}"


def parse_item_ref(ref: str) -> int | None:
    """Return the position in a review item's reference, or None if `ref` is not one."""
    position = ref.removeprefix(REVIEW_ITEM_REF_PREFIX)
    is_valid = position != ref and position.isdecimal() and len(position) <= _MAX_POSITION_DIGITS
    return int(position) if is_valid else None


def is_label_flagged(policy: Policy | None, label: str) -> bool:
    """Return whether `policy` flags `label`. Without a policy, no label is flagged."""
    return policy is not None and policy.is_flagged(label)


def is_prediction_overturned(
    policy: Policy | None, action: Action | None, predicted_label: str, label: str
) -> bool:
    """Return whether a moderator's `label` contradicts the model's prediction.

    With a policy, `label` is compared with `action` if that is allow or block, and otherwise with
    whether `predicted_label` is flagged. Without a policy, the two labels are compared.
    """
    if policy is None:
        return to_match_key(predicted_label) not in map(to_match_key, list_members(label))
    is_predicted_flagged = action == "block" or (
        action != "allow" and policy.is_flagged(predicted_label)
    )
    return is_predicted_flagged != policy.is_flagged(label)


def estimate_input_size(item: Input) -> int:
    """Return the approximate size of `item` in characters."""
    return len(item["text"]) if "text" in item and "features" not in item else len(str(item))
