"""The log of each model's promotions and rollbacks."""

from dataclasses import asdict, fields

from sqlalchemy import Connection, insert, select

from bayesgate.db.bulk import AnyRow, read_page
from bayesgate.db.tables.registry import promotion_events
from bayesgate.domain.pagination import Page, PageRequest
from bayesgate.domain.registry import PromotionEvent

_EVENT_FIELD_NAMES = [field.name for field in fields(PromotionEvent)]


def add_event(connection: Connection, model_id: int, event: PromotionEvent) -> None:
    """Append `event` to the model's promotion history."""
    connection.execute(insert(promotion_events).values(model_id=model_id, **asdict(event)))


def list_events(
    connection: Connection, model_id: int, page_request: PageRequest
) -> Page[PromotionEvent]:
    """Return a page of the model's events, newest first."""
    query = select(promotion_events).where(promotion_events.c.model_id == model_id)
    return read_page(
        connection, query, promotion_events.c.id, page_request, _to_event, newest_first=True
    )


def list_events_before(
    connection: Connection, model_id: int, timestamp: float, limit: int
) -> list[PromotionEvent]:
    """Return up to `limit` events before `timestamp`, newest first."""
    query = (
        select(promotion_events)
        .where(promotion_events.c.model_id == model_id, promotion_events.c.at < timestamp)
        .order_by(promotion_events.c.id.desc())
        .limit(limit)
    )
    return [_to_event(row) for row in connection.execute(query)]


def _to_event(row: AnyRow) -> PromotionEvent:
    return PromotionEvent(**{name: getattr(row, name) for name in _EVENT_FIELD_NAMES})
