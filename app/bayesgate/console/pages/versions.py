"""The version list and history pages, and promotion, rollback, export, import and deletion."""

from typing import get_args

from fastapi import Request, Response
from fastapi.concurrency import run_in_threadpool

from bayesgate.api.file_transfer import spool_upload
from bayesgate.api.routes.settings import ChangeId
from bayesgate.console.dependencies import (
    AdminAccess,
    ConsoleSession,
    Cursor,
    Form,
    ModerateAccess,
    VersionPath,
)
from bayesgate.console.rendering import build_url
from bayesgate.console.routing import (
    build_action_response,
    build_attachment_headers,
    create_console_router,
)
from bayesgate.console.upload_form import parse_label_map
from bayesgate.domain.options import Algorithm
from bayesgate.domain.pagination import PageRequest
from bayesgate.errors import ConflictError
from bayesgate.services import models, setting_history
from bayesgate.services.ingestion.validation import UnknownLabelsError
from bayesgate.services.monitoring.shadow_trials import get_trial
from bayesgate.services.samples import history
from bayesgate.services.training import jobs, promotion, versions

router = create_console_router()

_PAGE_SIZE = 20
_MAX_REASON_LENGTH = 200


@router.get("/models/{name}/versions")
def show_versions_page(session: ModerateAccess, name: str, cursor: Cursor = None) -> Response:
    context = session.context
    model, page = versions.list_versions(context, name, PageRequest(_PAGE_SIZE, cursor))
    live_version = None
    if model.live_version:  # Query it separately, because `page` may not contain it.
        _, live_page = versions.list_versions(context, name, PageRequest(1, model.live_version + 1))
        live_version = next(iter(live_page.items), None)
    latest_job = next(iter(jobs.list_jobs(context, name, PageRequest(1)).items), None)
    return session.render_template(
        "versions/list.html",
        model=model,
        page=page,
        live_version=live_version,
        rollback_target=promotion.find_rollback_target(context, name),
        job=latest_job,
        shadow_report=get_trial(context, name),
        algorithms=get_args(Algorithm),
    )


@router.get("/models/{name}/history")
def show_history_page(session: ModerateAccess, name: str, cursor: Cursor = None) -> Response:
    return session.render_template(
        "models/history.html",
        model=models.get_model_overview(session.context, name).model,
        page=history.list_history(session.context, name, PageRequest(_PAGE_SIZE, cursor)),
        auto_train_actor=jobs.AUTO_TRAIN_ACTOR,
    )


@router.post("/models/{name}/changes/{id}/undo")
def undo_setting_change(session: AdminAccess, name: str, change_id: ChangeId) -> Response:
    setting_history.undo_change(session.context, name, change_id, actor=session.key.name)
    return build_action_response()


@router.post("/models/{name}/versions/{n}/promote")
def promote_version(
    session: AdminAccess, name: str, version_number: VersionPath, form: Form
) -> Response:
    promotion.promote_version(
        session.context, name, version_number, actor=session.key.name, reason=_parse_reason(form)
    )
    return build_action_response()


@router.post("/models/{name}/rollback")
def roll_back_version(session: AdminAccess, name: str, form: Form) -> Response:
    """Roll back, provided that the `to` form field is still the rollback target."""
    if form.get("to") != str(promotion.find_rollback_target(session.context, name)):
        raise ConflictError(
            "page_outdated", "The live version has changed since this page was opened. Reload it."
        )
    promotion.roll_back_version(
        session.context, name, actor=session.key.name, reason=_parse_reason(form)
    )
    return build_action_response()


@router.get("/models/{name}/versions/{n}/export")
def export_version(
    session: AdminAccess, name: str, version_number: VersionPath, settings: bool = True
) -> Response:
    content = versions.export_version(session.context, name, version_number, with_settings=settings)
    suffix = "" if settings else "-weights-only"
    headers = build_attachment_headers(f"{name}-{version_number}{suffix}.bayesgate")
    return Response(content, headers=headers, media_type="application/octet-stream")


@router.post("/models/{name}/import")
async def import_version(
    session: AdminAccess,
    name: str,
    request: Request,
    live: str = "",
    settings: versions.SettingsMode = "merge",
) -> Response:
    # Raise if the model does not exist, because the import would create it.
    await run_in_threadpool(models.get_model_overview, session.context, name)
    label_map = parse_label_map(request.query_params)
    try:
        return await import_version_file(
            session, name, request, promote=bool(live), settings_mode=settings, label_map=label_map
        )
    except UnknownLabelsError as error:
        return session.render_template(
            "versions/import_labels.html", error=error, label_map=label_map
        )


async def import_version_file(
    session: ConsoleSession,
    name: str,
    request: Request,
    *,
    promote: bool,
    settings_mode: versions.SettingsMode = "merge",
    label_map: dict[str, str] | None = None,
) -> Response:
    """Import the request body as a version of model `name`, and respond with its report's URL."""
    async with spool_upload(request, session.context) as file:
        version_number = await run_in_threadpool(
            versions.import_version,
            session.context,
            name,
            file,
            actor=session.key.name,
            promote=promote,
            settings_mode=settings_mode,
            label_map=label_map,
        )
    return build_action_response(build_url("models", name, "versions", version_number))


@router.post("/models/{name}/versions/{n}/delete")
def delete_version(session: AdminAccess, name: str, version_number: VersionPath) -> Response:
    versions.delete_version(session.context, name, version_number, actor=session.key.name)
    return build_action_response(build_url("models", name, "versions"))


def _parse_reason(form: Form) -> str | None:
    return form.get("reason", "").strip()[:_MAX_REASON_LENGTH] or None
