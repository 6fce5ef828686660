"""Routes for the history of rules and policy, and for skipping a webhook entry."""

from typing import Annotated, Any

from fastapi import APIRouter, Path
from pydantic import BaseModel, ConfigDict, Field

from bayesgate.api.dependencies import AdminKey, ContextDep, ModerateKey
from bayesgate.api.request_body import depend_on_json_body
from bayesgate.api.schemas.common import ModelName, PageRequestDep, StrictModel, Timestamp
from bayesgate.domain.pagination import Page
from bayesgate.domain.setting_changes import Setting
from bayesgate.domain.webhooks import Webhook
from bayesgate.services import setting_history
from bayesgate.services.review import webhooks

router = APIRouter(tags=["models"])

ChangeId = Annotated[int, Path(alias="id", ge=1, lt=10**18)]


class SettingChangeReply(BaseModel):
    id: int
    setting: Setting
    actor: str | None
    at: Timestamp
    old_value: Any = Field(description="The removed rules, or the changed policy fields before.")
    new_value: Any = Field(description="The added rules, or the changed policy fields after.")


class SkipRequest(StrictModel):
    model_config = ConfigDict(json_schema_extra={"examples": [{"position": 5120}]})

    position: int = Field(strict=True, description="The webhook's `next_entry.position`.")


@router.get("/models/{name}/changes")
def list_setting_changes(
    _key: ModerateKey, context: ContextDep, model_name: ModelName, page_request: PageRequestDep
) -> Page[SettingChangeReply]:
    """List the changes to the rules and the policy, newest first."""
    return setting_history.list_changes(context, model_name, page_request).map_items(
        lambda change: SettingChangeReply.model_validate(change, from_attributes=True)
    )


@router.post("/models/{name}/changes/{id}/undo", status_code=204)
def undo_setting_change(
    key: AdminKey, context: ContextDep, model_name: ModelName, change_id: ChangeId
) -> None:
    """Restore the rules or policy fields that one change affected."""
    setting_history.undo_change(context, model_name, change_id, actor=key.name)


@router.post("/models/{name}/webhook/skip")
def skip_webhook_entry(
    key: AdminKey,
    context: ContextDep,
    model_name: ModelName,
    body: Annotated[SkipRequest, depend_on_json_body(SkipRequest)],
) -> Webhook:
    """Skip the webhook's next entry, so that later ones are delivered. It stays in the feed."""
    return webhooks.skip_entry(context, model_name, body.position, actor=key.name)
