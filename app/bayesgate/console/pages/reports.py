"""A version's report, with the live version's metrics as the baseline."""

from fastapi import Request, Response

from bayesgate.api.request_body import JsonBodyParser
from bayesgate.console.charts import list_slider_values, sort_labels_by_false_negatives
from bayesgate.console.dependencies import ModerateAccess, VersionPath
from bayesgate.console.routing import create_console_router
from bayesgate.console.settings_form import flatten_settings, parse_thresholds
from bayesgate.domain.policy import Policy
from bayesgate.errors import ConflictError, RunStepRemedy
from bayesgate.services import models
from bayesgate.services.training import versions

router = create_console_router()

_POLICY_PARSER = JsonBodyParser(Policy)


@router.get("/models/{name}/versions/{n}")
def show_report_page(
    session: ModerateAccess, name: str, version_number: VersionPath, label: str = ""
) -> Response:
    """Render the report. `label` is listed first, because the page shows only the first labels."""
    context = session.context
    details = versions.get_version_details(context, name, version_number)
    overview = models.get_model_overview(context, name)
    metrics = details.report["metrics"]
    thresholds = details.threshold_report
    live_number = details.model.live_version
    live_metrics = None
    if live_number and live_number != version_number:
        live_metrics = versions.get_version_details(context, name, live_number).report["metrics"]
    labels = sort_labels_by_false_negatives(metrics) if metrics else details.version.labels
    return session.render_template(
        "versions/report.html",
        model=details.model,
        version=details.version,
        report=details.report,
        metrics=metrics,
        live_metrics=live_metrics,
        labels=sorted(labels, key=lambda candidate: candidate != label),
        thresholds=thresholds,
        slider_values=list_slider_values(thresholds) if thresholds else None,
        settings=flatten_settings(overview),
    )


@router.get("/models/{name}/versions/{n}/effect")
def preview_thresholds(
    session: ModerateAccess, name: str, version_number: VersionPath, request: Request
) -> Response:
    """Render the action counts for the query's `review_at` and `block_at`, without saving them."""
    saved_policy = models.get_model_overview(session.context, name).model.policy
    if saved_policy is None:
        detail = "No label is named as unwanted."
        raise ConflictError("no_policy", detail, RunStepRemedy("set_policy", name))
    policy_fields = dict(saved_policy) | parse_thresholds(request.query_params)
    policy = _POLICY_PARSER.validate_data(policy_fields)
    thresholds = versions.preview_thresholds(session.context, name, version_number, policy)
    return session.render_template("versions/threshold_effect.html", thresholds=thresholds)
