"""Models: their names, settings and live version numbers."""

import re
import time
from collections.abc import Collection
from functools import partial
from typing import Any

from sqlalchemy import Connection, delete, func, select, update

from bayesgate.db.bulk import AnyRow, build_upsert, read_page
from bayesgate.db.repositories import base_models, change_counter, rules, traffic_profiles
from bayesgate.db.tables.registry import models
from bayesgate.domain.pagination import Page, PageRequest
from bayesgate.domain.policy import DEFAULT_AUDIT_SHARE, Policy
from bayesgate.domain.registry import Model, build_model_not_found_error
from bayesgate.domain.text import quote_value
from bayesgate.errors import InvalidError

_MODEL_NAME_PATTERN = re.compile(r"\w[\w.-]{0,99}")


def find_model(connection: Connection, name: str, *, lock: bool = False) -> Model | None:
    """Return the model `name`, or None.

    With `lock`, other writers of this model are blocked until the transaction ends.
    """
    if not _MODEL_NAME_PATTERN.fullmatch(name):
        return None
    query = select(models).where(models.c.name == name)
    if lock:
        query = query.with_for_update(key_share=True)
    row = connection.execute(query).first()
    return _to_model(connection, row) if row else None


def get_model(connection: Connection, name: str, *, lock: bool = False) -> Model:
    """Return the result of `find_model`, or raise NotFoundError."""
    if model := find_model(connection, name, lock=lock):
        return model
    raise build_model_not_found_error(name)


def get_or_create_model(connection: Connection, name: str) -> Model:
    """Lock and return the model `name`, creating it if necessary."""
    validate_model_name(name)
    if model := find_model(connection, name, lock=True):
        return model
    add_model(connection, name)
    return get_model(connection, name, lock=True)


def add_model(connection: Connection, name: str) -> bool:
    """Insert a model with default settings. Returns False if `name` already exists."""
    model_id = connection.scalar(
        build_upsert(connection, models)
        .values(name=name, created_at=time.time())
        .on_conflict_do_nothing()
        .returning(models.c.id)
    )
    if model_id is None:
        return False
    change_counter.increment_change_counter(connection, model_id)
    return True


def validate_model_name(name: str) -> None:
    """Raise InvalidError unless `name` is a valid model name."""
    if not _MODEL_NAME_PATTERN.fullmatch(name):
        raise InvalidError(
            "invalid_model_name",
            f"{quote_value(name)} is not a valid model name. Use up to 100 letters, digits, '_', "
            "'-' and '.', not starting with '-' or '.'.",
        )


def update_model(connection: Connection, model_id: int, **values: Any) -> int:
    """Set the columns in `values`, increment the change counter, and return its new value."""
    if "live_version" in values:  # Promoting the shadow version ends its shadow trial.
        values["shadow_version"] = func.nullif(models.c.shadow_version, values["live_version"])
    if "audit_share" in values:
        values["has_audit_share"] = True
    connection.execute(update(models).where(models.c.id == model_id).values(values))
    return change_counter.increment_change_counter(connection, model_id)


def list_models(
    connection: Connection, page_request: PageRequest, names: Collection[str] | None
) -> Page[Model]:
    """Return a page of models, oldest first, restricted to `names` unless that is None."""
    query = select(models)
    if names is not None:
        query = query.where(models.c.name.in_(names))
    return read_page(connection, query, models.c.id, page_request, partial(_to_model, connection))


def list_models_changed_since(connection: Connection, change_number: int) -> list[Model]:
    """Return the models that were changed after `change_number`."""
    rows = connection.execute(select(models).where(models.c.changed > change_number)).all()
    return [_to_model(connection, row) for row in rows]


def get_model_ids(connection: Connection) -> set[int]:
    """Return the ids of all models."""
    return set(connection.scalars(select(models.c.id)))


def delete_model(connection: Connection, model_id: int) -> None:
    """Delete the model and its dependent rows, except samples, which are purged separately."""
    connection.execute(delete(models).where(models.c.id == model_id))
    base_models.delete_unused_base_models(connection)
    change_counter.increment_change_counter(connection)


def _to_model(connection: Connection, row: AnyRow) -> Model:
    stored_policy = row.policy and Policy.model_validate(row.policy)
    default_audit_share = DEFAULT_AUDIT_SHARE if row.review_queue else 0.0
    return Model(
        id=row.id,
        name=row.name,
        created_at=row.created_at,
        policy=stored_policy if stored_policy and stored_policy.flag else None,
        stored_policy=stored_policy,
        auto_train=row.auto_train,
        review_queue=row.review_queue,
        live_version=row.live_version,
        rolled_back=row.rolled_back,
        change_number=row.changed,
        audit_share=row.audit_share if row.has_audit_share else default_audit_share,
        has_audit_share=bool(row.has_audit_share),
        shadow_version=row.shadow_version,
        multi_label=bool(row.multi_label),
        rules=rules.get_rules(connection, row.id, row.rules_revision),
        traffic_profile=traffic_profiles.get_profile(connection, row.id, row.traffic_revision),
    )
