"""Search, relabelling, deletion and export of samples, and reversal of uploads."""

from typing import Annotated, Any, Literal

from fastapi import Depends, Response

from bayesgate.api.file_transfer import ResponseExitStack, build_export_response
from bayesgate.api.schemas.samples import CleanText
from bayesgate.console.decision_form import parse_label
from bayesgate.console.dependencies import AdminAccess, ConsoleSession, Cursor, Form, ModerateAccess
from bayesgate.console.routing import build_action_response, create_console_router
from bayesgate.domain.pagination import PageRequest
from bayesgate.domain.samples import SampleFilter, StoredSample
from bayesgate.services import models
from bayesgate.services.ingestion import uploads
from bayesgate.services.samples import deletion, queries, relabeling, stale_versions

router = create_console_router()

_PAGE_SIZE = 30
_RECENT_UPLOAD_COUNT = 5


async def _parse_filter(
    q: CleanText = "",
    label: CleanText = "",
    upload: CleanText = "",
    actor: CleanText = "",
    author: CleanText = "",
) -> SampleFilter:
    parameters = {"q": q, "label": label, "upload": upload, "actor": actor, "author": author}
    conditions: dict[str, Any] = {name: value.strip() or None for name, value in parameters.items()}
    return SampleFilter(**conditions)


type FilterQuery = Annotated[SampleFilter, Depends(_parse_filter)]


@router.get("/models/{name}/samples")
def show_samples_page(
    session: ModerateAccess, name: str, sample_filter: FilterQuery, cursor: Cursor = None
) -> Response:
    context = session.context
    overview = models.get_model_overview(context, name)
    return session.render_template(
        "samples/list.html",
        model=overview.model,
        overview=overview,
        labels=models.list_labels(context, name),
        query=sample_filter.conditions,
        page=queries.search_samples(context, name, sample_filter, PageRequest(_PAGE_SIZE, cursor)),
        page_size=_PAGE_SIZE,
        uploads=uploads.list_uploads(context, name, PageRequest(_RECENT_UPLOAD_COUNT)),
        stale_versions=stale_versions.list_stale_versions(context, name),
    )


@router.get("/models/{name}/samples/matches")
def count_matches(session: ModerateAccess, name: str, sample_filter: FilterQuery) -> Response:
    """Render the match count. It is a separate request because counting scans every sample."""
    context = session.context
    author = sample_filter.author or sample_filter.q  # An author's id may be in the search box.
    return session.render_template(
        "samples/matches.html",
        matches=queries.count_matches(context, name, sample_filter),
        query=sample_filter.conditions,
        author_records=queries.find_author_records(context, name, author) if author else None,
    )


@router.get("/models/{name}/samples/export")
def export_samples(
    session: ModerateAccess,
    name: str,
    sample_filter: FilterQuery,
    exit_stack: ResponseExitStack,
    format: Literal["csv", "jsonl"] = "csv",
) -> Response:
    return build_export_response(session.context, name, sample_filter, format, exit_stack)


@router.post("/models/{name}/samples/relabel")
def relabel_sample(session: ModerateAccess, name: str, form: Form) -> Response:
    """Relabel a sample, or undo that if `form` has `earlier`, and render the sample's row.

    If the sample is no longer at `revision`, render its current row with an error message.
    """
    context = session.context
    sample_id = form.get("id", "")
    revision = form.get("revision", "")
    actor = session.key.name
    try:
        if "earlier" in form:
            sample = relabeling.undo_relabel(
                context,
                name,
                sample_id,
                previous_label=form["earlier"] or None,
                previous_actor=form.get("earlier_actor") or None,
                revision=revision,
                actor=actor,
            )
            return _render_row(session, name, sample)
        result = relabeling.relabel_sample(
            context, name, sample_id, parse_label(form), revision=revision, actor=actor
        )
    except relabeling.SampleChangedError as error:
        return _render_row(session, name, error.sample, error_message=error.detail)
    return _render_row(session, name, result.sample, relabel_result=result)


@router.post("/models/{name}/samples/delete")
def delete_sample(session: AdminAccess, name: str, form: Form) -> Response:
    deletion.delete_sample(session.context, name, form.get("id", ""), actor=session.key.name)
    return build_action_response()


@router.post("/models/{name}/samples/delete-matching")
def delete_matching_samples(
    session: AdminAccess, name: str, sample_filter: FilterQuery, expected: int
) -> Response:
    deletion.delete_matching_samples(
        session.context, name, sample_filter, actor=session.key.name, expected_count=expected
    )
    return build_action_response()


@router.post("/models/{name}/samples/purge")
def purge_stale_versions(session: AdminAccess, name: str) -> Response:
    stale_versions.purge_stale_versions(session.context, name, actor=session.key.name)
    return build_action_response()


@router.get("/models/{name}/uploads")
def show_uploads_page(session: ModerateAccess, name: str, cursor: Cursor = None) -> Response:
    return session.render_template(
        "samples/uploads.html",
        model=models.get_model_overview(session.context, name).model,
        uploads=uploads.list_uploads(session.context, name, PageRequest(_PAGE_SIZE, cursor)),
    )


@router.post("/models/{name}/uploads/undo")
def undo_upload(session: AdminAccess, name: str, form: Form) -> Response:
    deletion.undo_upload(session.context, name, form.get("upload", ""), actor=session.key.name)
    return build_action_response()


def _render_row(
    session: ConsoleSession, name: str, sample: StoredSample, **variables: object
) -> Response:
    labels = models.list_labels(session.context, name)
    return session.render_template("samples/row.html", sample=sample, labels=labels, **variables)
