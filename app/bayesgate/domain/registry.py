"""Records of models, versions, jobs and API keys. Times are Unix timestamps."""

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from bayesgate.domain.inputs import InputSchema
from bayesgate.domain.policy import Policy
from bayesgate.domain.rules import Rule
from bayesgate.domain.text import quote_value
from bayesgate.errors import ForbiddenError, NotFoundError

Role = Literal["classify", "feedback", "moderate", "admin", "metrics"]
VersionOrigin = Literal["manual", "automatic", "imported"]
PromotionMode = Literal["if_safe", "always", "never"]
# `checked` is a manual promotion that passed the promotion checks; `forced` skipped them.
PromotionMethod = Literal["automatic", "checked", "forced"]
JobState = Literal["queued", "running", "succeeded", "failed", "cancelled"]

MAX_VERSION_NUMBER = 2**31 - 1  # The maximum of the INTEGER column.

_INCLUDED_ROLES: dict[Role, set[Role]] = {
    "metrics": {"metrics"},
    "classify": {"classify"},
    "feedback": {"classify", "feedback"},
    "moderate": {"classify", "feedback", "moderate", "metrics"},
    "admin": {"classify", "feedback", "moderate", "metrics", "admin"},
}


class StoredTrafficProfile(NamedTuple):
    """A serialized `ml.TrafficProfile`, with the fields that are needed without parsing it."""

    revision: str
    version: int
    good_count: int
    data: bytes


@dataclass(frozen=True, slots=True)
class Model:
    """A named model: its settings, its rules and the number of its live version."""

    id: int  # Never reused, so a model recreated under the same name inherits no data.
    name: str
    created_at: float
    policy: Policy | None  # The policy in effect: `stored_policy`, if that flags a label.
    stored_policy: Policy | None
    auto_train: bool
    review_queue: bool
    live_version: int | None
    rolled_back: bool
    change_number: int  # The value of the change counter at the model's latest change.
    audit_share: float = 0
    shadow_version: int | None = None
    rules: tuple[Rule, ...] = ()  # Its identity is stable until the rules change.
    traffic_profile: StoredTrafficProfile | None = None  # Likewise stable until it changes.
    multi_label: bool = False  # Whether a sample has any number of labels.
    has_audit_share: bool = False  # If false, `audit_share` is the default for `review_queue`.

    @property
    def block_audit_share(self) -> float:
        """The share of blocked posts to audit: enough to verify an automatic `block_at`."""
        policy = self.policy
        if not (self.review_queue and self.audit_share and policy and policy.block_at is None):
            return self.audit_share
        good_count = self.traffic_profile.good_count if self.traffic_profile else 0
        audited_count = policy.audited_post_count
        return max(audited_count / max(good_count, audited_count), self.audit_share)


class UploadRange(NamedTuple):
    """The uploads that a version was trained on: those created no later than `latest_at`."""

    latest_at: float
    upload_count: int  # At the time of training. It is higher than now if one has been undone.


NO_UPLOADS = UploadRange(0, 0)


@dataclass(frozen=True, slots=True)
class Version:
    """The metadata of one trained or imported version of a model."""

    number: int
    origin: VersionOrigin
    created_at: float
    created_by: str
    held_because: str | None  # The reason that promotion was rejected, if it was.
    options: dict[str, Any]
    summary: dict[str, Any]
    size_bytes: int

    @property
    def labels(self) -> list[str]:
        return list(self.summary["labels"])

    @property
    def uploads(self) -> UploadRange:
        """The version's uploads. One from release 0.2.0 or earlier has all that preceded it."""
        stored_range = self.summary.get("uploads")
        return UploadRange(**stored_range) if stored_range else UploadRange(self.created_at, 0)

    @property
    def input_schema(self) -> InputSchema:
        return InputSchema.parse_json(self.summary["shape"])


@dataclass(frozen=True, slots=True)
class LanguageQuality:
    """A starter's ROC AUC in one language, with no training samples."""

    status: Literal["measured", "weak", "unmeasured"]
    auc: float | None
    test_set: str | None


@dataclass(frozen=True, slots=True)
class StarterInfo:
    """The description, data sources and measured quality of a pretrained starter."""

    name: str
    description: str
    languages: list[str]
    sources: list[dict[str, str]]  # Each has a name, authors and a licence.
    figures: dict[str, float]  # ROC AUC by test set.
    weak: bool
    by_language: dict[str, LanguageQuality]


@dataclass(frozen=True, slots=True)
class PromotionEvent:
    """A change of a model's live version."""

    action: Literal["promote", "rollback"]
    version: int
    previous: int | None
    actor: str
    reason: str
    at: float


@dataclass(frozen=True, slots=True)
class Job:
    """A training job."""

    id: str
    model_id: int
    model: str
    automatic: bool
    options: dict[str, Any]
    promote: PromotionMode
    created_by: str
    state: JobState
    attempt: int
    crashes: int
    progress: float
    version: int | None
    error: dict[str, Any] | None
    created_at: float
    started_at: float | None
    finished_at: float | None

    @property
    def is_finished(self) -> bool:
        return self.state not in ("queued", "running")


@dataclass(frozen=True, slots=True)
class ApiKey:
    """An API key's identity and permissions. `models` is None if it can access every model."""

    id: str
    name: str
    role: Role
    models: tuple[str, ...] | None = None
    created_at: float = 0
    expires_at: float | None = None
    last_used_at: float | None = None

    def has_role(self, role: Role) -> bool:
        """Return whether the key's role is `role` or includes it."""
        return role in _INCLUDED_ROLES[self.role]

    def has_model_access(self, model_name: str) -> bool:
        """Return whether `model_name` is within the key's scope."""
        return self.models is None or model_name in self.models

    def require_access(
        self, role: Role, model_name: str | None = None, *, all_models: bool = False
    ) -> None:
        """Raise an error unless the key has `role` and can access `model_name`.

        A model outside the key's scope raises NotFoundError, so its existence is not disclosed.
        `all_models` requires an unscoped key, for operations that span models.
        """
        if not self.has_role(role):
            raise ForbiddenError(
                "role_too_small",
                f"This operation requires a key with the role {role}; this key has {self.role}.",
            )
        if model_name is not None and not self.has_model_access(model_name):
            raise build_model_not_found_error(model_name)
        if all_models and self.models is not None:
            raise ForbiddenError(
                "key_is_scoped",
                "This operation requires a key that is not limited to specific models.",
            )


def build_model_not_found_error(name: str) -> NotFoundError:
    """Return the error for a model that does not exist or is outside the key's scope."""
    return NotFoundError(
        "model_not_found",
        f"There is no model {quote_value(name)}. Check the name; "
        "uploading samples creates a model.",
    )
