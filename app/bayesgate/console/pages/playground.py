"""The playground: classification of one input, and correction of its prediction."""

from typing import Any, cast

from fastapi import Response
from fastapi.concurrency import run_in_threadpool

from bayesgate.api.request_body import JsonBodyParser
from bayesgate.api.schemas.samples import SampleBody
from bayesgate.concurrency import run_in_thread
from bayesgate.console.decision_form import build_correction_response, parse_label
from bayesgate.console.dependencies import (
    ClassifyAccess,
    ConsoleSession,
    FeedbackAccess,
    Form,
    VersionQuery,
)
from bayesgate.console.input_form import list_feature_fields, parse_input
from bayesgate.console.routing import create_console_router
from bayesgate.domain.inputs import Input
from bayesgate.domain.text import parse_json, quote_value
from bayesgate.errors import ConflictError, InvalidError
from bayesgate.services import models
from bayesgate.services.inference import predict
from bayesgate.services.inference.ignore_rules import find_ignore_rules
from bayesgate.services.inference.predict import InferenceTarget
from bayesgate.services.samples import corrections

router = create_console_router()

_SAMPLE_PARSER = JsonBodyParser(SampleBody)


@router.get("/models/{name}/try")
async def show_playground_page(
    session: ClassifyAccess, name: str, version: VersionQuery = None
) -> Response:
    try:
        target = await predict.resolve_target(session.context, session.key, name, version)
    except ConflictError:  # The model has no live version.
        overview = await run_in_threadpool(models.get_model_overview, session.context, name)
        return session.render_template(
            "playground/untrained.html", model=overview.model, overview=overview
        )
    classifier = target.scorer.classifier
    return session.render_template(
        "playground/form.html",
        model=target.model,
        version=version,
        input_schema=classifier.input_schema,
        fields=list_feature_fields(classifier),
    )


@router.post("/models/{name}/try")
async def classify_input(
    session: ClassifyAccess, name: str, form: Form, version: VersionQuery = None
) -> Response:
    target = await predict.resolve_target(session.context, session.key, name, version)
    item = parse_input(form, target.scorer.classifier)
    return await run_in_thread(_render_prediction, session, target, item)


@router.post("/models/{name}/corrections")
async def submit_correction(session: FeedbackAccess, name: str, form: Form) -> Response:
    item = parse_json(form.get("input", "").encode())
    if not isinstance(item, dict):
        raise InvalidError("invalid_form", "The form holds nothing to label.")
    record = _SAMPLE_PARSER.validate_data(item | {"label": parse_label(form)}).to_record()
    target = await predict.resolve_target(session.context, session.key, name)
    return await run_in_thread(_store_correction, session, target, record, form.get("pinned", ""))


def _store_correction(
    session: ConsoleSession, target: InferenceTarget, record: dict[str, Any], expected_override: str
) -> Response:
    """Store `record` as a correction, unless it would replace an override that was not displayed.

    `expected_override` is the override label that the page displayed, or empty if there was none.
    """
    context = session.context
    item = cast(Input, {field: value for field, value in record.items() if field != "label"})
    context.snapshot.try_refresh()
    [prediction] = predict.predict_batch(context, target, [item])
    if prediction["basis"] == "correction" and prediction["label"] != expected_override:
        raise ConflictError(
            "already_decided",
            f"A moderator has already labelled this post {quote_value(prediction['label'])}. "
            "Classify it again to change that.",
        )
    sample = corrections.submit_correction(
        context, target.model.name, record, actor=session.key.name
    )
    return build_correction_response(target.model, sample, is_post=False)


def _render_prediction(session: ConsoleSession, target: InferenceTarget, item: Input) -> Response:
    prediction = predict.predict_with_explanation(session.context, target, item)
    probabilities = prediction["probabilities"]
    return session.render_template(
        "playground/prediction.html",
        model=target.model,
        item=item,
        prediction=prediction,
        evidence=prediction["explanation"]["evidence"],
        ranked_labels=sorted(probabilities, key=lambda label: -probabilities[label]),
        flagged_labels=target.scorer.flagged_labels,
        thresholds=target.scorer.thresholds,
        is_live=target.is_live,
        ignore_rules=find_ignore_rules(target, item) if "text" in item else [],
    )
