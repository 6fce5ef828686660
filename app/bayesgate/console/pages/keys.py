"""Listing, creation and revocation of API keys."""

import time
from datetime import timedelta
from typing import Any

from fastapi import Response

from bayesgate.api.request_body import JsonBodyParser
from bayesgate.api.routes.keys import KeyRequest
from bayesgate.console.dependencies import ConsoleSession, Cursor, Form, ServerAdminAccess
from bayesgate.console.routing import build_action_response, create_console_router
from bayesgate.domain.inputs import to_match_key
from bayesgate.domain.pagination import PageRequest
from bayesgate.domain.text import quote_value
from bayesgate.errors import ConflictError, InvalidError
from bayesgate.services.auth import api_keys

router = create_console_router()

_PAGE_SIZE = 100
_LIFETIMES_IN_DAYS = (7, 30, 90, 365)
_KEY_REQUEST_PARSER = JsonBodyParser(KeyRequest)


@router.get("/keys")
def show_keys_page(session: ServerAdminAccess, cursor: Cursor = None) -> Response:
    return _render_keys(
        session, "access/keys.html", cursor, secret=None, lifetimes_in_days=_LIFETIMES_IN_DAYS
    )


@router.post("/keys")
def create_key(session: ServerAdminAccess, form: Form) -> Response:
    model_names = form.get("models", "").replace(",", " ").split()
    key_request = _KEY_REQUEST_PARSER.validate_data(
        {
            "name": form.get("name", "").strip(),
            "role": form.get("role"),
            "models": model_names or None,
        }
    )
    _require_unique_name(session, key_request.name)
    _, secret = api_keys.create_key(
        session.context,
        name=key_request.name,
        role=key_request.role,
        scope=key_request.models,
        short="short" in form,
        expires_at=_parse_expiry(form),
    )
    unknown_models = [name for name in model_names if name not in session.context.snapshot.models]
    return _render_keys(
        session, "access/key_list.html", cursor=None, secret=secret, unknown_models=unknown_models
    )


@router.post("/keys/{id}/revoke")
def revoke_key(session: ServerAdminAccess, id: str) -> Response:
    api_keys.revoke_key(session.context, id)
    return build_action_response()


def _parse_expiry(form: Form) -> float | None:
    """Return the timestamp that is `lifetime_days` from now, or None if that field is empty."""
    day_count = form.get("lifetime_days")
    if not day_count:
        return None
    if day_count not in map(str, _LIFETIMES_IN_DAYS):
        raise InvalidError("invalid_form", f"{quote_value(day_count)} is not a listed lifetime.")
    return time.time() + timedelta(days=int(day_count)).total_seconds()


def is_key_name_taken(session: ConsoleSession, name: str) -> bool:
    snapshot = session.context.snapshot
    snapshot.try_refresh()
    return to_match_key(name) in {to_match_key(key.name) for key in snapshot.keys.values()}


def _require_unique_name(session: ConsoleSession, name: str) -> None:
    """Raise `ConflictError` if a key has `name`, because the name is the actor of its decisions."""
    if is_key_name_taken(session, name):
        raise ConflictError(
            "name_taken",
            f"There is already a key named {quote_value(name)}. Decisions are recorded under a "
            "key's name, so choose one that tells the two apart.",
        )


def _render_keys(
    session: ConsoleSession, template: str, cursor: int | None, **variables: Any
) -> Response:
    page = api_keys.list_keys(session.context, PageRequest(_PAGE_SIZE, cursor))
    return session.render_template(template, page=page, now=time.time(), **variables)
