"""Routes for models and their settings."""

from dataclasses import replace
from typing import Annotated, Any

from fastapi import APIRouter
from pydantic import BaseModel, ConfigDict, Field

from bayesgate.api.dependencies import AdminKey, ContextDep, ModerateKey
from bayesgate.api.request_body import depend_on_json_body
from bayesgate.api.schemas.common import (
    ModelName,
    PageRequestDep,
    StrictModel,
    Timestamp,
)
from bayesgate.domain.inputs import InputSchema
from bayesgate.domain.pagination import Page
from bayesgate.domain.policy import (
    DEFAULT_AUDIT_SHARE,
    Policy,
    PolicyPatch,
    Proportion,
)
from bayesgate.domain.registry import MAX_VERSION_NUMBER, ApiKey
from bayesgate.domain.statistics import ActiveThresholds, Alert
from bayesgate.domain.webhooks import Webhook, WebhookEndpoint
from bayesgate.services import models
from bayesgate.services.context import Context
from bayesgate.services.monitoring.threshold_status import get_active_thresholds

router = APIRouter(tags=["models"])


class ModelSettings(StrictModel):
    policy: PolicyPatch | None = Field(None, description="Merged into the policy; null removes it.")
    auto_train: bool = Field(True, strict=True)
    review_queue: bool = Field(
        False, strict=True, description="Store posts whose action is `review` in the queue."
    )
    audit_share: Proportion = Field(
        0,
        description="Fraction of allowed and blocked posts stored for audit. Until it is set, it "
        f"is {DEFAULT_AUDIT_SHARE} while `review_queue` is on.",
    )
    shadow_version: int | None = Field(
        None,
        ge=1,
        le=MAX_VERSION_NUMBER,
        strict=True,
        description="A version to evaluate on live traffic without affecting responses.",
    )
    webhook: WebhookEndpoint | None = None

    def get_explicit_settings(self) -> Any:
        """Return the settings that the request specified, keyed by field name."""
        field_names = self.model_fields_set & ModelSettings.model_fields.keys()
        settings = {field_name: getattr(self, field_name) for field_name in field_names}
        if self.policy:
            settings["policy"] = self.policy.model_dump(mode="json", exclude_unset=True)
        return settings


class ModelChanges(ModelSettings):
    """A partial update. Omitted settings are unchanged."""

    model_config = ConfigDict(json_schema_extra={"examples": [{"policy": {"flag": ["abusive"]}}]})

    based_on: ModelSettings | None = Field(
        None, description="Expected current settings. If any differs, the request fails with 409."
    )


class ModelReply(BaseModel):
    name: str
    samples: int
    labels: dict[str, int]
    multi_label: bool
    shape: InputSchema | None
    live_version: int | None
    rolled_back: bool = Field(description="Whether a rollback has suspended automatic promotion.")
    policy: Policy | None
    thresholds: ActiveThresholds | None = Field(
        description="The thresholds in force. Null without a policy or a live version, and in the "
        "list of models, which loads no version."
    )
    auto_train: bool
    review_queue: bool
    audit_share: float
    shadow_version: int | None
    webhook: Webhook | None = Field(description="`secret` is returned only to admin keys.")
    training_stopped: Alert | None = Field(
        description="The reason that automatic training has no effect."
    )
    live_version_stale: bool = Field(
        description="Whether the live version was trained on samples that have since been deleted."
    )
    created_at: Timestamp


def build_model_response(
    key: ApiKey, overview: models.ModelOverview, context: Context | None = None
) -> ModelReply:
    """Convert `overview` to a response, omitting the webhook secret unless `key` is an admin.

    With `context`, the live version is loaded for its thresholds.
    """
    model = overview.model
    webhook = overview.webhook
    if webhook and not key.has_role("admin"):
        webhook = replace(webhook, secret=None)
    return ModelReply(
        name=model.name,
        samples=overview.sample_count,
        labels=overview.label_counts,
        multi_label=model.multi_label,
        shape=overview.shape,
        live_version=model.live_version,
        rolled_back=model.rolled_back,
        policy=model.stored_policy,
        thresholds=context and get_active_thresholds(context, model),
        auto_train=model.auto_train,
        review_queue=model.review_queue,
        audit_share=model.audit_share,
        shadow_version=model.shadow_version,
        webhook=webhook,
        training_stopped=overview.training_stopped,
        live_version_stale=overview.live_version_stale,
        created_at=model.created_at,
    )


@router.get("/models")
def list_models(
    key: ModerateKey, context: ContextDep, page_request: PageRequestDep
) -> Page[ModelReply]:
    """List the models that the API key can access."""
    return models.list_models(context, key, page_request).map_items(
        lambda overview: build_model_response(key, overview)
    )


@router.get("/models/{name}")
def get_model(key: ModerateKey, context: ContextDep, model_name: ModelName) -> ModelReply:
    """Get a model's sample counts, live version, settings and thresholds in force."""
    return build_model_response(key, models.get_model_overview(context, model_name), context)


@router.patch("/models/{name}", operation_id="change_model")
def update_model(
    key: AdminKey,
    context: ContextDep,
    model_name: ModelName,
    body: Annotated[ModelChanges, depend_on_json_body(ModelChanges)],
) -> ModelReply:
    """Update the policy, automatic training, review queue, audits, shadow version or webhook."""
    expected_settings = body.based_on.get_explicit_settings() if body.based_on else None
    overview = models.update_settings(
        context, model_name, body.get_explicit_settings(), expected_settings, actor=key.name
    )
    return build_model_response(key, overview, context)


@router.delete("/models/{name}", status_code=204)
def delete_model(_key: AdminKey, context: ContextDep, model_name: ModelName) -> None:
    """Delete a model with its samples, versions, jobs and history. This cannot be undone."""
    models.delete_model(context, model_name)
