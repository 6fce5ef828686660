"""Routes for API keys.

A key scoped to specific models cannot manage keys, because it could create an unscoped one.
"""

from dataclasses import asdict
from datetime import UTC, datetime
from typing import Annotated

from fastapi import APIRouter, Response
from pydantic import AwareDatetime, BaseModel, ConfigDict, Field

from bayesgate.api.dependencies import ContextDep, ServerAdminKey
from bayesgate.api.request_body import depend_on_json_body
from bayesgate.api.schemas.common import (
    PageRequestDep,
    ResourceId,
    ShortText,
    StrictModel,
    Timestamp,
)
from bayesgate.domain.pagination import Page
from bayesgate.domain.registry import Role
from bayesgate.services.auth import api_keys

router = APIRouter(tags=["keys"])


class KeyRequest(StrictModel):
    model_config = ConfigDict(
        json_schema_extra={
            "examples": [{"name": "forum", "role": "feedback", "models": ["comments"]}]
        }
    )

    name: ShortText = Field(description="Recorded as the actor in the history and on corrections.")
    role: Role
    models: list[str] | None = Field(
        None,
        min_length=1,
        max_length=1000,
        description="The models that the key can access. If omitted, all models.",
    )
    short: bool = Field(
        False,
        description="Generate a 12-character secret, as Akismet clients expect. "
        "The role must be `classify` or `feedback`.",
    )
    expires_at: AwareDatetime | None = Field(
        None,
        lt=datetime(9999, 1, 1, tzinfo=UTC),
        description="When the key stops working. If omitted, it never expires.",
    )


class KeyReply(BaseModel):
    key_id: ResourceId
    name: str
    role: Role
    models: list[str] | None
    created_at: Timestamp
    expires_at: Timestamp | None
    last_used_at: Timestamp | None = Field(description="It can lag by about 10 seconds.")


class NewKeyReply(KeyReply):
    key: str = Field(description="The secret. It cannot be retrieved again.")


@router.post("/keys", status_code=201)
def create_key(
    _key: ServerAdminKey,
    context: ContextDep,
    response: Response,
    body: Annotated[KeyRequest, depend_on_json_body(KeyRequest)],
) -> NewKeyReply:
    """Create an API key and return its secret."""
    key, secret = api_keys.create_key(
        context,
        name=body.name,
        role=body.role,
        scope=body.models,
        short=body.short,
        expires_at=body.expires_at.timestamp() if body.expires_at else None,
    )
    response.headers["Cache-Control"] = "no-store"
    return NewKeyReply(key=secret, **asdict(key))


@router.get("/keys")
def list_keys(
    _key: ServerAdminKey, context: ContextDep, page_request: PageRequestDep
) -> Page[KeyReply]:
    """List the API keys, without their secrets."""
    return api_keys.list_keys(context, page_request).map_items(lambda key: KeyReply(**asdict(key)))


@router.delete("/keys/{id}", status_code=204)
def revoke_key(_key: ServerAdminKey, context: ContextDep, key_id: ResourceId) -> None:
    """Revoke an API key."""
    api_keys.revoke_key(context, key_id)
