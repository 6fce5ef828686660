"""Routes for listing starters and creating a model from them."""

from typing import Annotated
from urllib.parse import quote

from fastapi import APIRouter, Response
from pydantic import ConfigDict, Field

from bayesgate.api.dependencies import AdminKey, ClassifyKey, ContextDep
from bayesgate.api.request_body import depend_on_json_body
from bayesgate.api.routes.models import ModelReply, build_model_response
from bayesgate.api.schemas.common import StrictModel
from bayesgate.domain.options import StarterName
from bayesgate.domain.pagination import Page
from bayesgate.domain.registry import StarterInfo
from bayesgate.services import models
from bayesgate.services.training import base_models

router = APIRouter(tags=["models"])


class NewModel(StrictModel):
    model_config = ConfigDict(
        json_schema_extra={"examples": [{"name": "forum", "starters": ["toxicity", "spam"]}]}
    )

    name: str = Field(max_length=1000)
    starters: list[StarterName] = Field(
        [], max_length=20, description="Starters to build on. If empty, the model is untrained."
    )
    review_queue: bool = Field(
        False, strict=True, description="Store posts whose action is `review` in the queue."
    )
    multi_label: bool | None = Field(
        None,
        strict=True,
        description="Whether a sample has any number of labels. The default is true with two or "
        "more starters other than `spam`.",
    )


@router.get("/starters")
def list_starters(_key: ClassifyKey) -> Page[StarterInfo]:
    """List the bundled pretrained models with their languages, data sources and metrics."""
    return Page(base_models.list_starters(), None)


@router.post("/models", status_code=201)
def create_model(
    key: AdminKey,
    context: ContextDep,
    response: Response,
    body: Annotated[NewModel, depend_on_json_body(NewModel)],
) -> ModelReply:
    """Create a model.

    With `starters`, it has a live version immediately, and a policy that flags their labels.
    """
    key.require_access("admin", body.name)
    base_models.create_model(
        context,
        body.name,
        body.starters,
        actor=key.name,
        review_queue=body.review_queue,
        multi_label=body.multi_label,
    )
    response.headers["Location"] = f"{context.settings.root_path}/models/{quote(body.name)}"
    return build_model_response(key, models.get_model_overview(context, body.name), context)
