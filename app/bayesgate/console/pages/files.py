"""Preview, upload and evaluation of sample files.

The browser sends the file with every request, so the server keeps no state between a preview and
its upload, and any replica can handle either.
"""

import secrets
from collections.abc import Callable
from functools import partial
from typing import BinaryIO

from fastapi import Request, Response
from fastapi.concurrency import run_in_threadpool

from bayesgate.api.file_transfer import spool_upload
from bayesgate.console.dependencies import AdminAccess, ConsoleSession, ModerateAccess, VersionPath
from bayesgate.console.model_names import derive_model_name, find_available_name
from bayesgate.console.rendering import build_url
from bayesgate.console.routing import build_action_response, create_console_router
from bayesgate.console.upload_form import UploadForm
from bayesgate.domain.samples import UploadReceipt
from bayesgate.errors import (
    BayesgateError,
    ConflictError,
    InvalidError,
    NotFoundError,
    TooLargeError,
)
from bayesgate.resources import get_resource_directory
from bayesgate.services import models
from bayesgate.services.ingestion import uploads
from bayesgate.services.ingestion.pipeline import UploadRequest
from bayesgate.services.ingestion.validation import UnknownLabelsError
from bayesgate.services.training import jobs, versions

router = create_console_router()

EXAMPLE_DESCRIPTIONS = {
    "comments.csv": "English and Chinese comments: normal, abusive or spam",
    "iris.csv": "Three species of flower, told apart by four measurements",
    "outing.csv": "Six rows of weather, few enough to work by hand",
    "posts.jsonl": "Six posts that are already split into words",
}
# Errors that are displayed inside the form, where the user can change the read options.
_READ_ERRORS = (InvalidError, ConflictError, TooLargeError)
_MAX_IDEMPOTENCY_KEY_LENGTH = 64


@router.get("/models/{name}/upload")
def show_upload_page(session: AdminAccess, name: str) -> Response:
    model = models.get_model_overview(session.context, name).model
    return session.render_template("files/upload.html", model=model)


@router.get("/models/{name}/versions/{n}/evaluate")
def show_evaluation_page(
    session: ModerateAccess, name: str, version_number: VersionPath
) -> Response:
    model = versions.get_version_details(session.context, name, version_number).model
    return session.render_template(
        "files/evaluate.html", model=model, version_number=version_number
    )


@router.get("/examples/{file}")
def get_example_file(_session: AdminAccess, file: str) -> Response:
    if file not in EXAMPLE_DESCRIPTIONS:
        raise NotFoundError("example_not_found", "There is no such example.")
    path = get_resource_directory("examples") / file
    return Response(path.read_bytes(), media_type="text/plain")


@router.post("/new/reading")
async def preview_new_model(
    session: AdminAccess, request: Request, model: str = "", file: str = ""
) -> Response:
    """Preview an upload that creates `model`, whose name defaults to one derived from `file`."""
    name = model.strip()
    if not name:
        name = await run_in_threadpool(find_available_name, session, derive_model_name(file))
    session.key.require_access("admin", name)
    handler = partial(_render_preview, session, name, is_new_model=True)
    return await _process_file(session, request, handler)


@router.post("/models/{name}/reading")
async def preview_upload(session: AdminAccess, name: str, request: Request) -> Response:
    """Render a dry run of the upload, with the form for its read options."""
    handler = partial(_render_preview, session, name, is_new_model=False)
    return await _process_file(session, request, handler)


@router.post("/models/{name}/upload")
async def upload_samples(session: AdminAccess, name: str, request: Request) -> Response:
    return await _process_file(session, request, partial(_store_samples, session, name))


@router.post("/models/{name}/versions/{n}/evaluate")
async def evaluate_version(
    session: ModerateAccess, name: str, version_number: VersionPath, request: Request
) -> Response:
    handler = partial(_render_evaluation, session, name, version_number)
    return await _process_file(session, request, handler)


async def _process_file(
    session: ConsoleSession, request: Request, handler: Callable[[BinaryIO, UploadForm], Response]
) -> Response:
    """Spool the request body, and call `handler` in a thread with that file and the parsed form."""

    def call_handler(file: BinaryIO) -> Response:
        form = UploadForm.from_query(file, request.query_params, session.context.settings)
        return handler(file, form)

    async with spool_upload(request, session.context) as file:
        return await run_in_threadpool(call_handler, file)


def _render_preview(
    session: ConsoleSession, name: str, file: BinaryIO, form: UploadForm, *, is_new_model: bool
) -> Response:
    try:
        receipt = _ingest_file(session, name, file, form, is_new_model=is_new_model, dry_run=True)
    except _READ_ERRORS as error:
        return _render_read_error(session, name, form, error)
    # The upload URL repeats the previewed options. `attempt` is its idempotency key.
    upload_query = form.fields | {
        "attempt": secrets.token_hex(16),
        "new": "yes" if is_new_model else "",
    }
    model_labels = []
    if form.label_map and not is_new_model:
        model_labels = models.list_labels(session.context, name)
    return session.render_template(
        "files/preview.html",
        model_name=name,
        form=form,
        is_new_model=is_new_model,
        receipt=receipt,
        upload_url=build_url("models", name, "upload", **upload_query),
        model_labels=model_labels,
    )


def _store_samples(
    session: ConsoleSession, name: str, file: BinaryIO, form: UploadForm
) -> Response:
    _ingest_file(session, name, file, form, is_new_model="new" in form.fields, dry_run=False)
    if "train" not in form.fields:
        return build_action_response(build_url("models", name, "samples"))
    job = jobs.submit_job(
        session.context, name, options={}, promote="if_safe", actor=session.key.name
    )
    return build_action_response(build_url("models", name, "jobs", job.id))


def _ingest_file(
    session: ConsoleSession,
    name: str,
    file: BinaryIO,
    form: UploadForm,
    *,
    is_new_model: bool,
    dry_run: bool,
) -> UploadReceipt:
    if not is_new_model:  # Raise if the model was deleted, because the upload would recreate it.
        models.get_model_overview(session.context, name)
    upload_request = UploadRequest(
        name,
        form.build_read_options(),
        dry_run,
        idempotency_key=form.fields.get("attempt", "")[:_MAX_IDEMPOTENCY_KEY_LENGTH] or None,
        file_name=form.fields.get("file"),
        actor=session.key.name,
        require_new_model=is_new_model,
        min_labels=2,
        require_known_labels=not is_new_model,
    )
    return uploads.upload_samples(session.context, upload_request, file)


def _render_evaluation(
    session: ConsoleSession, name: str, version_number: int, file: BinaryIO, form: UploadForm
) -> Response:
    try:
        options = form.build_read_options()
        report = versions.evaluate_version(
            session.context, name, version_number, file, options, require_known_labels=True
        )
    except _READ_ERRORS as error:
        return _render_read_error(session, name, form, error)
    details = versions.get_version_details(session.context, name, version_number)
    return session.render_template(
        "files/evaluation.html",
        model=details.model,
        form=form,
        report=report,
        baseline=details.report["metrics"],
        model_labels=details.version.labels,
    )


def _render_read_error(
    session: ConsoleSession, name: str, form: UploadForm, error: BayesgateError
) -> Response:
    label_error = error if isinstance(error, UnknownLabelsError) else None
    return session.render_template(
        "files/read_error.html",
        model_name=name,
        form=form,
        error=error,
        available_name=find_available_name(session, name) if error.code == "model_exists" else None,
        file_labels=label_error.file_labels if label_error else (),
        model_labels=label_error.model_labels if label_error else (),
    )
