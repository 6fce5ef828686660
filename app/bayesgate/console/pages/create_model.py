"""Model creation from starters or an exported version. `files.py` handles creation from samples."""

from fastapi import Request, Response
from fastapi.concurrency import run_in_threadpool

from bayesgate.console.dependencies import AdminAccess, Form
from bayesgate.console.model_names import find_available_name
from bayesgate.console.pages.files import EXAMPLE_DESCRIPTIONS
from bayesgate.console.pages.versions import import_version_file
from bayesgate.console.rendering import build_url
from bayesgate.console.routing import build_action_response, create_console_router
from bayesgate.errors import InvalidError
from bayesgate.services.ingestion.validation import build_model_exists_error
from bayesgate.services.training import base_models

router = create_console_router()


@router.get("/new")
def show_create_model_page(session: AdminAccess) -> Response:
    return session.render_template(
        "models/create.html",
        starters=base_models.list_starters(),
        available_name=find_available_name(session, "forum"),
        examples=EXAMPLE_DESCRIPTIONS,
    )


@router.post("/new/starters")
def create_model_from_starters(session: AdminAccess, form: Form) -> Response:
    name = form.get("model", "").strip()
    session.key.require_access("admin", name)
    requested_names = form.getlist("starter")
    starter_names = [
        starter.name for starter in base_models.list_starters() if starter.name in requested_names
    ]
    if not starter_names:
        raise InvalidError("invalid_form", "Tick at least one starter.")
    base_models.create_model(
        session.context,
        name,
        starter_names,
        actor=session.key.name,
        review_queue="review_queue" in form,
    )
    return build_action_response(build_url("models", name, "connect"))


@router.post("/new/import")
async def import_model(session: AdminAccess, request: Request, model: str = "") -> Response:
    name = model.strip()
    session.key.require_access("admin", name)
    await run_in_threadpool(session.context.snapshot.try_refresh)
    if name in session.context.snapshot.models:
        raise build_model_exists_error(name)
    return await import_version_file(session, name, request, promote=True)
