"""A model's history: audit log entries, setting changes and promotions, in one sequence."""

import math
from collections.abc import Iterator, Sequence
from itertools import groupby
from operator import attrgetter

from bayesgate.db.repositories import audit_log, models, promotion_history, setting_changes
from bayesgate.domain.history import AuditLogEntry, PromotionGroup
from bayesgate.domain.pagination import Page, PageRequest
from bayesgate.domain.registry import PromotionEvent
from bayesgate.domain.setting_changes import SettingChange
from bayesgate.services.context import Context
from bayesgate.services.training.jobs import AUTO_TRAIN_ACTOR

_MAX_SCANNED_ENTRIES = 2_000  # Per page. A longer promotion group continues on the next page.
# A cursor is a timestamp in ticks. This resolution represents any float time after 2004 exactly.
_TICKS_PER_SECOND = 2**22

type _Entry = PromotionEvent | AuditLogEntry | SettingChange
type HistoryItem = _Entry | PromotionGroup


def list_history(context: Context, model_name: str, page_request: PageRequest) -> Page[HistoryItem]:
    """Return the history newest first. A promotion group counts as one item of the page."""
    cursor = page_request.cursor
    end_time = math.inf if cursor is None else cursor / _TICKS_PER_SECOND
    with context.database.begin_read() as connection:
        model_id = models.get_model(connection, model_name).id
        promotions = promotion_history.list_events_before(
            connection, model_id, end_time, _MAX_SCANNED_ENTRIES + 1
        )
        audit_entries = audit_log.list_entries_before(
            connection, model_id, end_time, page_request.limit + 1
        )
        changes = setting_changes.list_changes(
            connection, model_id, PageRequest(page_request.limit + 1), end_time
        )
        entries: list[_Entry] = [*promotions, *audit_entries, *changes.items]
    entries.sort(key=attrgetter("at"), reverse=True)
    items = list(_group_automatic_promotions(entries[:_MAX_SCANNED_ENTRIES]))[: page_request.limit]
    entry_count = sum(len(item.events) if isinstance(item, PromotionGroup) else 1 for item in items)
    if entry_count == len(entries):
        return Page(items, None)
    return Page(items, str(int(entries[entry_count - 1].at * _TICKS_PER_SECOND)))


def _group_automatic_promotions(entries: Sequence[_Entry]) -> Iterator[HistoryItem]:
    """Yield `entries`, replacing two or more consecutive automatic promotions with one group."""
    for actor, group in groupby(entries, key=attrgetter("actor")):
        actor_entries = list(group)
        events = tuple(entry for entry in actor_entries if isinstance(entry, PromotionEvent))
        if actor == AUTO_TRAIN_ACTOR and len(events) == len(actor_entries) > 1:
            yield PromotionGroup(events)
        else:
            yield from actor_entries
