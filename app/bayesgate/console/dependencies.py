"""FastAPI dependencies for sessions, forms and shared parameters.

A route declares its session before its form, so the key is checked before the body is read.
"""

from dataclasses import dataclass
from typing import Annotated, Any

from fastapi import Depends, Path, Query, Request, Response
from starlette.datastructures import QueryParams

from bayesgate.api.dependencies import ContextDep
from bayesgate.api.request_body import read_body
from bayesgate.console.rendering import render_template
from bayesgate.domain.credentials import hash_secret
from bayesgate.domain.registry import MAX_VERSION_NUMBER, ApiKey, Role
from bayesgate.domain.text import clean_text, quote_value
from bayesgate.errors import ConflictError, InvalidError
from bayesgate.services.auth import sessions
from bayesgate.services.context import Context

SESSION_COOKIE = "bayesgate_session"
KEY_ID_HEADER = "x-console-key"  # Scripts send the ID of the key that the page was rendered for.
_MAX_ENCODING_EXPANSION = 3  # Percent-encoding writes one byte as up to three.
_MAX_FORM_FIELDS = 20_000


@dataclass(frozen=True, slots=True)
class ConsoleSession:
    """The authenticated session of one console request."""

    context: Context
    key: ApiKey
    model_name: str | None  # The `name` path parameter, if the route has one.
    id: str  # A hash of the session token. It identifies the browser and is not a credential.

    def render_template(self, template: str, **variables: Any) -> Response:
        """Render `template`, with this session's `key` and `model_name` as default variables."""
        defaults: dict[str, Any] = {"key": self.key, "model_name": self.model_name}
        return render_template(template, **(defaults | variables))


@dataclass(frozen=True)
class _SessionAuthenticator:
    """A dependency that validates the session cookie and requires `role` on the route's model."""

    role: Role
    all_models: bool = False

    def __call__(self, request: Request, context: ContextDep) -> ConsoleSession:
        token = request.cookies.get(SESSION_COOKIE, "")
        key = sessions.authenticate_session(context, token)
        request.state.key = key  # Error pages are rendered for this key.
        request.scope["caller"] = key.id  # The memory limiter accounts per caller.
        if request.headers.get(KEY_ID_HEADER, key.id) != key.id:
            raise ConflictError(
                "signed_in_as_another",
                f"This browser has since signed in as {quote_value(key.name)}, so nothing was "
                "changed. Reload the page to go on under that name.",
            )
        model_name = request.path_params.get("name")
        key.require_access(self.role, model_name, all_models=self.all_models)
        session_id = hash_secret(token.encode()).hex()[:16]
        return ConsoleSession(context, key, model_name, session_id)


async def read_form(request: Request, max_bytes: int) -> QueryParams:
    """Read and parse a URL-encoded body of at most `max_bytes` bytes."""
    body = await read_body(request.scope, request.receive, max_bytes)
    if body.count(b"&") > _MAX_FORM_FIELDS:
        raise InvalidError("invalid_form", "The form has too many fields.")
    fields = QueryParams(body.decode(errors="replace")).multi_items()
    return QueryParams([(name, clean_text(value)) for name, value in fields])


async def _read_form_with_default_limit(request: Request, context: ContextDep) -> QueryParams:
    return await read_form(request, _MAX_ENCODING_EXPANSION * context.settings.max_body_bytes)


type ClassifyAccess = Annotated[ConsoleSession, Depends(_SessionAuthenticator("classify"))]
type FeedbackAccess = Annotated[ConsoleSession, Depends(_SessionAuthenticator("feedback"))]
type ModerateAccess = Annotated[ConsoleSession, Depends(_SessionAuthenticator("moderate"))]
type AdminAccess = Annotated[ConsoleSession, Depends(_SessionAuthenticator("admin"))]
type ServerAdminAccess = Annotated[
    ConsoleSession, Depends(_SessionAuthenticator("admin", all_models=True))
]
type Form = Annotated[QueryParams, Depends(_read_form_with_default_limit)]
type VersionPath = Annotated[int, Path(alias="n", ge=1, le=MAX_VERSION_NUMBER)]
type VersionQuery = Annotated[int | None, Query(ge=1, le=MAX_VERSION_NUMBER)]
type Cursor = Annotated[int | None, Query(ge=0, lt=10**18)]
