"""Routes for uploading samples and for listing and undoing uploads."""

from dataclasses import asdict, dataclass
from typing import Annotated

from fastapi import APIRouter, Header, Query, Request, Response
from fastapi.concurrency import run_in_threadpool
from pydantic import Field

from bayesgate.api.dependencies import AdminKey, ContextDep, ModerateKey
from bayesgate.api.file_transfer import spool_upload
from bayesgate.api.request_body import FILE_BODY_OPENAPI
from bayesgate.api.schemas.common import ModelName, PageRequestDep, Timestamp
from bayesgate.api.schemas.samples import CleanText
from bayesgate.domain.pagination import Page
from bayesgate.domain.samples import DeletionResult, UploadReceipt
from bayesgate.files import ReadOptions
from bayesgate.services.ingestion import uploads
from bayesgate.services.ingestion.pipeline import UploadRequest
from bayesgate.services.samples import deletion

router = APIRouter(tags=["samples"])


class UploadParameters(ReadOptions):
    dry_run: bool = Field(
        False, description="Return the receipt and a preview without storing samples."
    )
    create: bool = Field(False, description="Fail if the model already exists.")
    filename: CleanText | None = Field(
        None, description="The file name to show in the list of uploads."
    )


@dataclass(frozen=True, slots=True, kw_only=True)
class PastUpload(UploadReceipt):
    created_at: Timestamp
    filename: str | None
    actor: str | None


@router.post(
    "/models/{name}/samples",
    status_code=201,
    responses={200: {"model": UploadReceipt, "description": "A dry run"}},
    openapi_extra=FILE_BODY_OPENAPI,
)
async def upload_samples(
    key: AdminKey,
    context: ContextDep,
    model_name: ModelName,
    parameters: Annotated[UploadParameters, Query()],
    request: Request,
    response: Response,
    idempotency_key: Annotated[CleanText | None, Header(min_length=1, max_length=255)] = None,
) -> UploadReceipt:
    """Store a file of labelled samples atomically, creating the model if it does not exist."""
    options = ReadOptions(**parameters.model_dump(include=set(ReadOptions.model_fields)))
    if parameters.dry_run:
        response.status_code = 200
    async with spool_upload(request, context) as file:
        upload_request = UploadRequest(
            model_name,
            options,
            parameters.dry_run,
            idempotency_key,
            file_name=parameters.filename or request.state.file_name,
            actor=key.name,
            require_new_model=parameters.create,
        )
        return await run_in_threadpool(uploads.upload_samples, context, upload_request, file)


@router.get("/models/{name}/uploads")
def list_uploads(
    _key: ModerateKey, context: ContextDep, model_name: ModelName, page_request: PageRequestDep
) -> Page[PastUpload]:
    """List the receipts of previous uploads, newest first."""
    return uploads.list_uploads(context, model_name, page_request).map_items(
        lambda upload: PastUpload(
            **asdict(upload.receipt),
            created_at=upload.created_at,
            filename=upload.file_name,
            actor=upload.actor,
        )
    )


@router.delete("/models/{name}/uploads/{upload}")
def undo_upload(
    key: AdminKey, context: ContextDep, model_name: ModelName, upload: CleanText
) -> DeletionResult:
    """Delete an upload's samples, and restore the samples that they replaced."""
    return deletion.undo_upload(context, model_name, upload, actor=key.name)
