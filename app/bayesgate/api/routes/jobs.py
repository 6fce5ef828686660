"""Routes for training and training jobs."""

from typing import Annotated, Any

from fastapi import APIRouter, Query, Request, Response
from fastapi.concurrency import run_in_threadpool
from pydantic import BaseModel, ConfigDict, Field

from bayesgate.api.dependencies import AdminKey, ContextDep, ModerateKey
from bayesgate.api.request_body import depend_on_json_body
from bayesgate.api.routes.versions import VersionReport, build_version_report, mark_version_created
from bayesgate.api.schemas.common import ModelName, PageRequestDep, ResourceId, Timestamp
from bayesgate.domain.options import TrainOptions
from bayesgate.domain.pagination import Page
from bayesgate.domain.registry import Job, JobState, PromotionMode
from bayesgate.services.training import jobs

router = APIRouter(tags=["training"])


class TrainRequest(TrainOptions):
    """Omitted options are inherited from the live version, unless the algorithm changes."""

    model_config = ConfigDict(
        str_max_length=1000,  # With a length limit, pydantic also rejects lone surrogates.
        json_schema_extra={"examples": [{"algorithm": "auto"}]},
    )

    promote: PromotionMode = Field(
        "if_safe", description="When to make the new version live. Never inherited."
    )


class JobError(BaseModel):
    code: str
    detail: str


class JobReply(BaseModel):
    job_id: ResourceId
    model: str
    state: JobState
    progress: float
    version: int | None
    error: JobError | None
    automatic: bool
    options: dict[str, Any] = Field(description="The options specified in the request.")
    promote: PromotionMode
    created_by: str
    created_at: Timestamp
    started_at: Timestamp | None
    finished_at: Timestamp | None


def _build_job_response(job: Job) -> JobReply:
    return JobReply.model_validate(job, from_attributes=True)


@router.post(
    "/models/{name}/train",
    operation_id="train",
    status_code=202,
    response_model=None,
    responses={202: {"model": JobReply}, 201: {"model": VersionReport}},
)
async def train_model(
    key: AdminKey,
    context: ContextDep,
    request: Request,
    response: Response,
    model_name: ModelName,
    body: Annotated[TrainRequest, depend_on_json_body(TrainRequest)],
    wait: Annotated[
        bool, Query(description="Wait for the job and return the new version.")
    ] = False,
) -> JobReply | Response:
    """Train a new version on the model's samples."""
    options = body.model_dump(exclude_unset=True, exclude={"promote"})
    job = await run_in_threadpool(
        jobs.submit_job, context, model_name, options=options, promote=body.promote, actor=key.name
    )
    if not wait:
        response.headers["Location"] = f"{context.settings.root_path}/jobs/{job.id}"
        return _build_job_response(job)
    version_number = await jobs.wait_for_job(context, key, job, request.is_disconnected)
    mark_version_created(context, response, model_name, version_number)
    report_json = await run_in_threadpool(
        lambda: build_version_report(context, model_name, version_number).model_dump_json()
    )
    # The report is large, so it is serialized above, off the event loop and bypassing FastAPI.
    return Response(report_json, 201, response.headers, "application/json")


@router.get("/models/{name}/jobs")
def list_jobs(
    _key: ModerateKey, context: ContextDep, model_name: ModelName, page_request: PageRequestDep
) -> Page[JobReply]:
    """List the model's recent jobs, including automatic ones, newest first."""
    return jobs.list_jobs(context, model_name, page_request).map_items(_build_job_response)


@router.get("/jobs/{id}")
def get_job(key: ModerateKey, context: ContextDep, job_id: ResourceId) -> JobReply:
    """Get a job's state and progress and, once it has finished, its version or error."""
    return _build_job_response(jobs.get_job(context, key, job_id))


@router.delete("/jobs/{id}")
def cancel_job(key: AdminKey, context: ContextDep, job_id: ResourceId) -> JobReply:
    """Cancel a queued or running job. A cancelled job creates no version."""
    return _build_job_response(jobs.cancel_job(context, key, job_id))
