"""The entries of a model's history other than single promotion events."""

import time
from dataclasses import dataclass, field
from typing import Literal

from bayesgate.domain.registry import PromotionEvent


@dataclass(frozen=True, slots=True)
class AuditLogEntry:
    """An operation on samples, posts or versions. It outlives their erasure, so it has no text."""

    action: Literal[
        "upload",
        "undo_upload",
        "delete",
        "purge",
        "bulk_decision",
        "undo_bulk_decision",
        "clear_queue",
        "skip_delivery",
        "delete_version",
    ]
    actor: str | None
    count: int  # The number of samples, or of versions for `purge` and `delete_version`.
    file_name: str | None = None
    filters: tuple[str, ...] = ()  # The names of the filters, without their values.
    posts: int = 0  # The number of queued posts.
    at: float = field(default_factory=time.time)


@dataclass(frozen=True, slots=True)
class PromotionGroup:
    """Consecutive automatic promotions, newest first."""

    events: tuple[PromotionEvent, ...]
    action: Literal["retrain"] = "retrain"

    @property
    def at(self) -> float:
        """The timestamp of the newest event."""
        return self.events[0].at
