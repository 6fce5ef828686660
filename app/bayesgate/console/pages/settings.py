"""A model's settings and thresholds. Each form updates only the settings that it displays."""

from typing import Any

from fastapi import Response
from starlette.datastructures import QueryParams

from bayesgate.api.request_body import JsonBodyParser
from bayesgate.console.dependencies import AdminAccess, ConsoleSession, Form, VersionQuery
from bayesgate.console.rendering import build_url
from bayesgate.console.routing import (
    build_action_response,
    create_console_router,
    require_confirmation,
)
from bayesgate.console.settings_form import (
    build_settings_update,
    flatten_settings,
    parse_percentage,
    parse_thresholds,
)
from bayesgate.console.wording import format_count
from bayesgate.domain.review import ReviewKind
from bayesgate.errors import InvalidError
from bayesgate.services import models
from bayesgate.services.review import queue, webhooks
from bayesgate.services.training import versions

router = create_console_router()

_ORIGINAL_VALUES_PARSER = JsonBodyParser(dict[str, Any])
_LIMIT_FIELDS = ("max_wrong_blocks", "max_held", "traffic_share")


@router.get("/models/{name}/settings")
def show_settings_page(session: AdminAccess, name: str) -> Response:
    context = session.context
    overview = models.get_model_overview(context, name)
    thresholds = None
    if live_number := overview.model.live_version:
        thresholds = versions.get_version_details(context, name, live_number).threshold_report
    return session.render_template(
        "models/settings.html",
        model=overview.model,
        webhook=overview.webhook,
        sample_count=overview.sample_count,
        settings=flatten_settings(overview),
        labels=models.list_labels(context, name),
        thresholds=thresholds,
    )


@router.post("/models/{name}/settings/flags")
def update_flagged_labels(session: AdminAccess, name: str, form: Form) -> Response:
    """Set the flagged labels, and mark as known only the labels that the form displayed.

    Posts with a newer label therefore continue to get the `review` action.
    """
    flagged_labels = form.getlist("flag")
    known_labels = form.getlist("known") or None
    return _save_settings(session, name, form, flag=flagged_labels, known=known_labels)


@router.post("/models/{name}/settings/thresholds")
def update_thresholds(session: AdminAccess, name: str, form: Form) -> Response:
    return _save_settings(session, name, form, **parse_thresholds(form))


@router.post("/models/{name}/settings/promises")
def update_policy_limits(session: AdminAccess, name: str, form: Form) -> Response:
    limits = {field: parse_percentage(form, field) for field in _LIMIT_FIELDS}
    return _save_settings(session, name, form, **limits)


@router.post("/models/{name}/settings/learning")
def update_learning_settings(session: AdminAccess, name: str, form: Form) -> Response:
    return _save_settings(
        session,
        name,
        form,
        audit_share=parse_percentage(form, "audit_share") or 0,
        auto_train="auto_train" in form,
        review_queue="review_queue" in form,
    )


@router.post("/models/{name}/settings/webhook")
def update_webhook(session: AdminAccess, name: str, form: Form) -> Response:
    return _save_settings(session, name, form, webhook=form.get("webhook", "").strip() or None)


@router.post("/models/{name}/webhook/retry")
def retry_webhook(session: AdminAccess, name: str) -> Response:
    webhooks.resume_delivery(session.context, name)
    return build_action_response()


@router.post("/models/{name}/webhook/skip")
def skip_webhook_entry(session: AdminAccess, name: str, position: int) -> Response:
    webhooks.skip_entry(session.context, name, position, actor=session.key.name)
    return build_action_response()


@router.post("/models/{name}/settings/shadow")
def update_shadow_version(
    session: AdminAccess, name: str, form: Form, version: VersionQuery = None
) -> Response:
    return _save_settings(session, name, form, shadow_version=version)


@router.post("/models/{name}/delete")
def delete_model(session: AdminAccess, name: str, form: Form) -> Response:
    if form.get("confirmation", "").strip() != name:
        raise InvalidError("not_confirmed", "Type the model's name to delete it.")
    models.delete_model(session.context, name)
    return build_action_response(build_url())


def _save_settings(
    session: ConsoleSession, name: str, form: QueryParams, **submitted_values: Any
) -> Response:
    """Save the `submitted_values` that differ from the original values in the `shown` form field.

    The update is a compare-and-set: it fails if one of those settings has changed concurrently.
    """
    original_values = _ORIGINAL_VALUES_PARSER.parse_json(form.get("shown", "").encode())
    changed_values = {
        field: value
        for field, value in submitted_values.items()
        if field not in original_values or original_values[field] != value
    }
    expected_values = {
        field: original_values[field] for field in changed_values if field in original_values
    }
    _confirm_queue_erasure(session, name, form, changed_values)
    models.update_settings(
        session.context,
        name,
        build_settings_update(changed_values),
        build_settings_update(expected_values),
        actor=session.key.name,
    )
    return build_action_response()


def _confirm_queue_erasure(
    session: ConsoleSession, name: str, form: QueryParams, changed_values: dict[str, Any]
) -> None:
    """Require a confirmation if `changed_values` switch off a queue that has pending posts."""
    is_queue_disabled = changed_values.get("review_queue") is False
    model = models.get_model_overview(session.context, name).model
    is_audit_disabled = is_queue_disabled and not model.has_audit_share
    if "audit_share" in changed_values:
        is_audit_disabled = not changed_values["audit_share"]
    kinds: dict[ReviewKind, bool] = {"post": is_queue_disabled, "audit": is_audit_disabled}
    post_count = sum(
        queue.count_pending_posts(session.context, name, kind) for kind in kinds if kinds[kind]
    )
    if post_count:
        require_confirmation(
            form,
            f"This erases {format_count(post_count, 'pending post')}, neither approved nor "
            "rejected. It cannot be undone.",
        )
