"""The history of changes to each model's rules and policy."""

import time

from sqlalchemy import Connection, delete, insert, select

from bayesgate.db.bulk import AnyRow, read_page
from bayesgate.db.tables.registry import setting_changes
from bayesgate.domain.pagination import Page, PageRequest
from bayesgate.domain.setting_changes import Setting, SettingChange

MAX_CHANGES_PER_MODEL = 1000


def add_change(
    connection: Connection,
    model_id: int,
    setting: Setting,
    *,
    actor: str | None,
    old_value: object,
    new_value: object,
) -> None:
    """Append a change, and delete those beyond the newest `MAX_CHANGES_PER_MODEL`."""
    connection.execute(
        insert(setting_changes).values(
            model_id=model_id,
            setting=setting,
            actor=actor,
            at=time.time(),
            old_value=old_value,
            new_value=new_value,
        )
    )
    is_of_model = setting_changes.c.model_id == model_id
    newest_excess_id = (
        select(setting_changes.c.id)
        .where(is_of_model)
        .order_by(setting_changes.c.id.desc())
        .offset(MAX_CHANGES_PER_MODEL)
        .limit(1)
        .scalar_subquery()
    )
    is_excess = setting_changes.c.id <= newest_excess_id
    connection.execute(delete(setting_changes).where(is_of_model, is_excess))


def find_change(connection: Connection, model_id: int, change_id: int) -> SettingChange | None:
    """Return the model's change `change_id`, or None."""
    query = select(setting_changes).filter_by(model_id=model_id, id=change_id)
    row = connection.execute(query).first()
    return _to_change(row) if row else None


def list_changes(
    connection: Connection, model_id: int, page_request: PageRequest, end_time: float | None = None
) -> Page[SettingChange]:
    """Return a page of changes, newest first. With `end_time`, only those before that timestamp."""
    query = select(setting_changes).filter_by(model_id=model_id)
    if end_time is not None:
        query = query.where(setting_changes.c.at < end_time)
    return read_page(
        connection, query, setting_changes.c.id, page_request, _to_change, newest_first=True
    )


def _to_change(row: AnyRow) -> SettingChange:
    return SettingChange(row.id, row.setting, row.actor, row.at, row.old_value, row.new_value)
