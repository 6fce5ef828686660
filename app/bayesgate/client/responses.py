"""Typed views of the API's JSON responses. docs/api.md and /docs describe the fields."""

from typing import TYPE_CHECKING, Any, Literal

type Action = Literal["allow", "review", "block"]
type Features = list[Any] | dict[str, Any]


class Response(dict[str, Any]):
    """A JSON object whose fields are also attributes. Times are ISO 8601 strings.

    It stays a dict, so that it serializes unchanged and keeps the fields of a newer server.
    """

    if not TYPE_CHECKING:  # Otherwise a type checker would accept any attribute.

        def __getattr__(self, name: str) -> Any:
            if name in self:
                return self[name]
            if any(name in getattr(cls, "__annotations__", ()) for cls in type(self).__mro__):
                return None  # The server omits an optional field that has no value.
            raise AttributeError(f"{type(self).__name__} has no field {name!r}")


class Prediction(Response):
    model: str
    version: int
    label: str
    labels: list[str] | None
    probabilities: dict[str, float]
    basis: Literal["evidence", "prior", "correction"]
    action: Action | None
    score: float | None
    reason: str | None
    unknown_features: list[str] | None
    id: str | int | None
    queued: Literal[False] | None
    explanation: dict[str, Any] | None


class Model(Response):
    name: str
    samples: int
    labels: dict[str, int]
    multi_label: bool
    shape: dict[str, Any] | None
    live_version: int | None
    rolled_back: bool
    policy: dict[str, Any] | None
    thresholds: dict[str, Any] | None
    auto_train: bool
    review_queue: bool
    audit_share: float
    shadow_version: int | None
    webhook: dict[str, Any] | None
    training_stopped: dict[str, Any] | None
    live_version_stale: bool
    created_at: str


class Starter(Response):
    name: str
    description: str
    languages: list[str]
    sources: list[dict[str, str]]
    figures: dict[str, float]
    weak: bool
    by_language: dict[str, dict[str, Any]]


class Job(Response):
    id: str
    model: str
    state: Literal["queued", "running", "succeeded", "failed", "cancelled"]
    progress: float
    version: int | None
    error: dict[str, str] | None
    automatic: bool
    options: dict[str, Any]
    promote: str
    created_by: str
    created_at: str
    started_at: str | None
    finished_at: str | None


class _Metrics(Response):
    model: str
    version: int
    samples: int
    labels: dict[str, int]
    metrics: dict[str, Any] | None
    warnings: list[str]


class Version(_Metrics):
    live: bool
    held_because: str | None
    algorithm: str
    starters: dict[str, Any] | None
    features: dict[str, Any] | None
    options: dict[str, Any]
    shape: dict[str, Any]
    origin: str
    size_bytes: int
    created_by: str
    created_at: str


class VersionReport(Version):
    telling_words: dict[str, list[dict[str, Any]]]
    doubtful: list[dict[str, Any]]
    bands: dict[str, Any] | None


class Evaluation(_Metrics):
    doubtful: list[dict[str, Any]]
    skipped: int
    problems: list[dict[str, Any]]
    read_as: dict[str, Any]


class PromotionEvent(Response):
    action: Literal["promote", "rollback"]
    version: int
    previous: int | None
    actor: str
    reason: str
    at: str


class UploadReceipt(Response):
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
    dry_run: bool
    preview: list[dict[str, Any]]


class Upload(UploadReceipt):
    created_at: str
    filename: str | None
    actor: str | None


class _StoredInput(Response):
    text: str | None
    tokens: list[str] | None
    features: Features | None
    author: str | None
    created_at: str


class Sample(_StoredInput):
    id: str
    label: str
    labels: list[str] | None
    weight: float
    corrected: bool
    actor: str | None
    upload: str | None


class DeletionResult(Response):
    deleted: int
    restored: int
    waiting: int
    stale_versions: list[int]


class PurgeResult(Response):
    removed: list[int]
    rewritten: bool


class ReviewItem(_StoredInput):
    kind: str
    ref: str
    id: str | None
    ids: list[str]
    copies: int
    label: str | None
    labels: list[str] | None
    predicted: str
    probability: float
    action: Action | None
    reason: str | None
    version: int
    group_refs: list[str] | None
    group_posts: int | None


class ReviewPage(Response):
    """The items are `page["items"]`, because `page.items` is the dict method."""

    next: str | None
    waiting: int
    matched: int | None


class ReviewMatches(Response):
    refs: list[str]
    posts: int


class BulkDecision(Response):
    """The item count is `decision["items"]`, because `decision.items` is the dict method."""

    id: str
    label: str | None
    posts: int
    samples: int
    skipped: list[str]


class MatchCounts(Response):
    total: int
    samples: int
    replaced: int
    pending: int
    reopened: int


class AuthorRecords(Response):
    samples: list[dict[str, Any]]
    pending: list[dict[str, Any]]
    counts: dict[str, int]


class Decision(Response):
    id: str
    label: str | None
    labels: list[str] | None
    action: Literal["allow", "block"] | None
    actor: str | None
    cause: str
    at: str


class RuleSet(Response):
    rules: list[dict[str, str]]
    revision: str


class SettingChange(Response):
    id: int
    setting: str
    actor: str | None
    at: str
    old_value: Any
    new_value: Any


class Webhook(Response):
    url: str
    secret: str | None
    pending: int
    failures: int
    disabled: bool
    next_entry: dict[str, Any] | None
    error: str | None


class Statistics(Response):
    days: list[dict[str, Any]]
    queue: dict[str, Any]
    audit: dict[str, Any]
    trend: dict[str, Any]
    warnings: list[dict[str, Any]]


class ShadowReport(Response):
    version: int | None
    live_version: int | None
    compared: int
    changed: int
    table: dict[str, dict[str, int]]
    agreement: dict[str, int]
    by_live_version: list[dict[str, Any]]


class ApiKey(Response):
    id: str
    name: str
    role: str
    models: list[str] | None
    created_at: str
    expires_at: str | None
    last_used_at: str | None


class NewApiKey(ApiKey):
    key: str
