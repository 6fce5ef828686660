"""Submission, progress and cancellation of training jobs."""

from fastapi import Response
from fastapi.responses import JSONResponse, RedirectResponse

from bayesgate.api.request_body import JsonBodyParser
from bayesgate.api.routes.jobs import TrainRequest
from bayesgate.console.dependencies import AdminAccess, Form, ModerateAccess
from bayesgate.console.errors import build_remedy_links
from bayesgate.console.rendering import build_url
from bayesgate.console.routing import build_action_response, create_console_router
from bayesgate.services import models
from bayesgate.services.training import jobs

router = create_console_router()

_TRAIN_REQUEST_PARSER = JsonBodyParser(TrainRequest)


@router.post("/models/{name}/train")
def submit_training_job(session: AdminAccess, name: str, form: Form) -> Response:
    non_empty_fields = {field: value for field, value in form.items() if value}
    train_request = _TRAIN_REQUEST_PARSER.validate_data(non_empty_fields)
    job = jobs.submit_job(
        session.context,
        name,
        options=train_request.model_dump(exclude_unset=True, exclude={"promote"}),
        promote=train_request.promote,
        actor=session.key.name,
    )
    return build_action_response(build_url("models", name, "jobs", job.id))


@router.get("/models/{name}/jobs/{id}")
def show_job_page(session: ModerateAccess, name: str, id: str) -> Response:
    """Render the job's progress or error.

    If it produced a version, redirect to the playground if that is live, or else to its report.
    """
    job = jobs.get_job(session.context, session.key, id)
    model = models.get_model_overview(session.context, name).model
    if job.version is None:
        error = jobs.deserialize_job_error(job)
        links = build_remedy_links(error, session.key) if error else []
        return session.render_template("versions/job.html", model=model, job=job, links=links)
    if job.version == model.live_version:
        return RedirectResponse(build_url("models", job.model, "try"), 303)
    return RedirectResponse(build_url("models", job.model, "versions", job.version), 303)


@router.get("/jobs/{id}")
def get_job_progress(session: ModerateAccess, id: str) -> Response:
    job = jobs.get_job(session.context, session.key, id)
    message = ""
    if job.version is not None:
        model = models.get_model_overview(session.context, job.model).model
        status = "is live" if job.version == model.live_version else "was not made live"
        message = f"Training has finished. Version {job.version} {status}."
    return JSONResponse(
        {
            "state": job.state,
            "progress": job.progress,
            "finished": job.is_finished,
            "message": message,
        }
    )


@router.post("/jobs/{id}/cancel")
def cancel_job(session: AdminAccess, id: str) -> Response:
    jobs.cancel_job(session.context, session.key, id)
    return build_action_response()
