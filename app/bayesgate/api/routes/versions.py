"""Routes for model versions: reports, import and export, promotion and rollback."""

from typing import Annotated, Any, Literal
from urllib.parse import quote

from fastapi import APIRouter, Path, Query, Request, Response
from fastapi.concurrency import run_in_threadpool
from pydantic import BaseModel, ConfigDict, Field

from bayesgate.api.dependencies import AdminKey, ContextDep, ModerateKey
from bayesgate.api.file_transfer import format_content_disposition, spool_upload
from bayesgate.api.request_body import FILE_BODY_OPENAPI, depend_on_json_body
from bayesgate.api.schemas.common import (
    ModelName,
    PageRequestDep,
    ShortText,
    StrictModel,
    Timestamp,
)
from bayesgate.domain.inputs import InputSchema
from bayesgate.domain.pagination import Page
from bayesgate.domain.registry import MAX_VERSION_NUMBER, Model, Version, VersionOrigin
from bayesgate.domain.reports import FeatureSummary, StarterGain
from bayesgate.files import ReadOptions
from bayesgate.services.context import Context
from bayesgate.services.training import promotion, versions

router = APIRouter(tags=["versions"])

VersionNumber = Annotated[int, Path(alias="n", ge=1, le=MAX_VERSION_NUMBER, examples=[1])]


class _VersionIdentity(BaseModel):
    model: str
    version: int


class _VersionStatus(_VersionIdentity):
    live: bool
    held_because: str | None = Field(
        description="The reason that the version was not promoted after training."
    )
    algorithm: str


class _EvaluationSummary(BaseModel):
    samples: int
    labels: dict[str, int]
    metrics: dict[str, Any] | None = Field(
        description="Measured on held-out samples; null if there are too few."
    )
    warnings: list[str]


# pydantic serializes the fields of the last base class first.
class VersionReply(_EvaluationSummary, _VersionStatus):
    starters: StarterGain | None = Field(
        None, description="The starters used, and the improvement that they provide."
    )
    features: FeatureSummary | None = Field(None, description="How training read the features.")
    options: dict[str, Any]
    shape: InputSchema
    origin: VersionOrigin
    size_bytes: int
    created_by: str
    created_at: Timestamp


class VersionReport(VersionReply):
    telling_words: dict[str, list[dict[str, Any]]] = {}
    doubtful: list[dict[str, Any]] = Field([], description="Samples with suspected label errors.")
    bands: dict[str, Any] | None = Field(
        description="The policy's thresholds and their measured rates."
    )


class EvaluationReply(_EvaluationSummary, _VersionIdentity):
    doubtful: list[dict[str, Any]] = []
    skipped: int
    problems: list[dict[str, Any]]
    read_as: dict[str, Any]


class RollbackRequest(StrictModel):
    model_config = ConfigDict(json_schema_extra={"examples": [{"reason": "Blocks too much"}]})

    reason: ShortText | None = Field(None, description="Recorded in the promotion history.")


class PromoteRequest(RollbackRequest):
    model_config = ConfigDict(json_schema_extra={"examples": [{"version": 1}]})

    version: int = Field(ge=1, le=MAX_VERSION_NUMBER, strict=True)


class EventReply(BaseModel):
    action: Literal["promote", "rollback"]
    version: int
    previous: int | None
    actor: str
    reason: str
    at: Timestamp


def _build_version_fields(model: Model, version: Version) -> dict[str, Any]:
    is_live = version.number == model.live_version
    return version.summary | {
        "model": model.name,
        "version": version.number,
        "live": is_live,
        "held_because": None if is_live else version.held_because,
        "algorithm": version.options["algorithm"],
        "options": version.options,
        "origin": version.origin,
        "size_bytes": version.size_bytes,
        "created_by": version.created_by,
        "created_at": version.created_at,
    }


def build_version_report(context: Context, model_name: str, version_number: int) -> VersionReport:
    details = versions.get_version_details(context, model_name, version_number)
    fields = {**details.report, **_build_version_fields(details.model, details.version)}
    fields["metrics"] = details.report["metrics"]  # The summary has only the headline metrics.
    fields["bands"] = details.threshold_report
    return VersionReport(**fields)


def mark_version_created(
    context: Context, response: Response, model_name: str, version_number: int
) -> None:
    """Set status 201 and the Location header of the new version on `response`."""
    response.status_code = 201
    path = f"/models/{quote(model_name)}/versions/{version_number}"
    response.headers["Location"] = context.settings.root_path + path


@router.get("/models/{name}/versions")
def list_versions(
    _key: ModerateKey, context: ContextDep, model_name: ModelName, page_request: PageRequestDep
) -> Page[VersionReply]:
    """List the stored versions with their summary metrics, newest first."""
    model, page = versions.list_versions(context, model_name, page_request)
    return page.map_items(lambda version: VersionReply(**_build_version_fields(model, version)))


@router.post("/models/{name}/versions", status_code=201, openapi_extra=FILE_BODY_OPENAPI)
async def import_version(
    key: AdminKey,
    context: ContextDep,
    request: Request,
    response: Response,
    model_name: ModelName,
    promote: Literal["always", "never"] = "always",
    settings: Annotated[
        versions.SettingsMode, Query(description="How the file's policy and rules are applied.")
    ] = "merge",
) -> VersionReport:
    """Import an exported version, creating the model if it does not exist."""
    async with spool_upload(request, context) as file:
        version_number = await run_in_threadpool(
            versions.import_version,
            context,
            model_name,
            file,
            actor=key.name,
            promote=promote == "always",
            settings_mode=settings,
        )
    mark_version_created(context, response, model_name, version_number)
    return await run_in_threadpool(build_version_report, context, model_name, version_number)


@router.get("/models/{name}/versions/{n}")
def get_version(
    _key: ModerateKey, context: ContextDep, model_name: ModelName, version_number: VersionNumber
) -> VersionReport:
    """Get a version's full report."""
    return build_version_report(context, model_name, version_number)


@router.delete("/models/{name}/versions/{n}", status_code=204)
def delete_version(
    key: AdminKey, context: ContextDep, model_name: ModelName, version_number: VersionNumber
) -> None:
    """Delete a version that is not live, including its learned vocabulary."""
    versions.delete_version(context, model_name, version_number, actor=key.name)


@router.get(
    "/models/{name}/versions/{n}/export",
    response_class=Response,
    responses={200: {"content": {"application/octet-stream": {}}}},
)
def export_version(
    _key: AdminKey,
    context: ContextDep,
    model_name: ModelName,
    version_number: VersionNumber,
    settings: Annotated[bool, Query(description="Include the policy and the rules.")] = False,
) -> Response:
    """Download the version as a model file, which contains no executable code."""
    model_bytes = versions.export_version(
        context, model_name, version_number, with_settings=settings
    )
    headers = {
        "Content-Disposition": format_content_disposition(
            f"{model_name}-{version_number}.bayesgate"
        )
    }
    return Response(model_bytes, headers=headers, media_type="application/octet-stream")


@router.post("/models/{name}/versions/{n}/evaluate", openapi_extra=FILE_BODY_OPENAPI)
async def evaluate_version(
    _key: ModerateKey,
    context: ContextDep,
    request: Request,
    model_name: ModelName,
    version_number: VersionNumber,
    options: Annotated[ReadOptions, Query()],
) -> EvaluationReply:
    """Evaluate the version on a labelled file, which is parsed like an upload but not stored."""
    async with spool_upload(request, context) as file:
        evaluation = await run_in_threadpool(
            versions.evaluate_version, context, model_name, version_number, file, options
        )
    return EvaluationReply(**evaluation | {"model": model_name, "version": version_number})


@router.put("/models/{name}/live")
def promote_version(
    key: AdminKey,
    context: ContextDep,
    model_name: ModelName,
    body: Annotated[PromoteRequest, depend_on_json_body(PromoteRequest)],
) -> VersionReport:
    """Make a stored version the live version."""
    promotion.promote_version(context, model_name, body.version, actor=key.name, reason=body.reason)
    return build_version_report(context, model_name, body.version)


@router.post("/models/{name}/rollback", operation_id="roll_back")
def roll_back_version(
    key: AdminKey,
    context: ContextDep,
    model_name: ModelName,
    body: Annotated[RollbackRequest, depend_on_json_body(RollbackRequest)],
) -> VersionReport:
    """Restore the previous live version.

    Automatic promotion is suspended until the next manual promotion or training.
    """
    version_number = promotion.roll_back_version(
        context, model_name, actor=key.name, reason=body.reason
    )
    return build_version_report(context, model_name, version_number)


@router.get("/models/{name}/history")
def list_history(
    _key: ModerateKey, context: ContextDep, model_name: ModelName, page_request: PageRequestDep
) -> Page[EventReply]:
    """List promotions and rollbacks with their actor, time and reason, newest first."""
    events = promotion.list_promotion_events(context, model_name, page_request)
    return events.map_items(lambda event: EventReply.model_validate(event, from_attributes=True))
