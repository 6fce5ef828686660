"""The Perspective API methods comments:analyze and comments:suggestscore."""

import asyncio
import re
from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import orjson
from starlette.types import Receive, Scope

from bayesgate.api.dependencies import authenticate_request
from bayesgate.api.errors import format_error, get_status_code
from bayesgate.api.headers import get_header
from bayesgate.api.middleware import AdapterRoute, RawResponse
from bayesgate.api.request_body import read_body
from bayesgate.concurrency import run_in_thread_if_large
from bayesgate.domain.inputs import Input, to_match_key
from bayesgate.domain.options import PERSPECTIVE_MODEL
from bayesgate.domain.policy import Action
from bayesgate.domain.registry import ApiKey
from bayesgate.domain.text import clean_text, quote_value
from bayesgate.errors import BayesgateError, ConflictError, InvalidError, NotFoundError
from bayesgate.integrations import feedback, languages
from bayesgate.integrations.perspective_schemas import (
    ANALYZE_PARSER,
    SUGGEST_SCORE_PARSER,
    AnalyzeRequest,
    parse_request,
)
from bayesgate.integrations.request_parsing import FormFieldParser, get_secret_from_url
from bayesgate.integrations.sentence_splitter import Sentence, count_utf16_units, split_sentences
from bayesgate.services.context import Context
from bayesgate.services.inference import predict
from bayesgate.services.inference.microbatch import submit_items
from bayesgate.services.inference.predict import InferenceTarget
from bayesgate.services.inference.results import BatchResult, ScoredPrediction

type _MethodHandler = Callable[[Context, ApiKey, bytes], Awaitable[bytes]]

KEY_PARAMETER_PARSER = FormFieldParser("key")
_EXPERIMENTAL_SUFFIX = "_experimental"  # Google used it for attributes in some languages.
_VERSION_SUFFIX_PATTERN = re.compile(r"@[0-9]+\Z")  # Google's model version, as in TOXICITY@6.
_DEFAULT_LANGUAGE = "en"
_MIN_SCORE_BY_RULE_ACTION: dict[Action | None, float] = {"review": 0.9, "block": 1.0}
_SPAN_COST_FACTOR = 16  # The worst-case cost of span scores relative to the summary score.
_ERROR_TYPE_URL = "type.googleapis.com/google.commentanalyzer.v1alpha1.Error"
_STATUS_NAMES = {400: "INVALID_ARGUMENT", 403: "PERMISSION_DENIED", 503: "UNAVAILABLE"}
_ERROR_TYPES_BY_CODE = {
    "comment_empty": "COMMENT_EMPTY",
    "post_too_long": "COMMENT_TOO_LONG",
    "body_too_large": "COMMENT_TOO_LONG",
    "no_attributes": "NO_REQUESTED_ATTRIBUTES",
    "unsupported_language": "LANGUAGE_NOT_SUPPORTED_BY_ATTRIBUTE",
}


class _UnsupportedLanguageError(InvalidError):
    """The model of `attribute` cannot score a post in `post_languages`."""

    def __init__(self, attribute: str, post_languages: list[str], *, is_requested: bool) -> None:
        language_list = ", ".join(post_languages)
        super().__init__(
            "unsupported_language",
            f"Attribute {attribute} does not support request languages: {language_list}",
        )
        # Clients read `detectedLanguages` in either case.
        self.fields: dict[str, object] = {
            "detectedLanguages": post_languages,
            "attribute": attribute,
        }
        if is_requested:
            self.fields["requestedLanguages"] = post_languages


class _SpanPrediction(NamedTuple):
    sentence: Sentence
    result: ScoredPrediction


class _PostScores(NamedTuple):
    summary: ScoredPrediction
    spans: list[_SpanPrediction]
    is_inconclusive: bool


async def _analyze_comment(context: Context, key: ApiKey, body: bytes) -> bytes:
    """Handle comments:analyze. All attributes are resolved before any is scored."""
    request = await run_in_thread_if_large(len(body), parse_request, ANALYZE_PARSER, body)
    post: Any = {"text": request.text}
    if request.client_token:
        # A suggestion with the same token can then remove the post from the review queue.
        post["id"] = request.client_token
    if not request.requested_attributes:
        raise InvalidError(
            "no_attributes", "requestedAttributes must contain at least one attribute."
        )
    targets_by_attribute = {}
    for attribute in request.requested_attributes:
        try:
            targets_by_attribute[attribute] = await _resolve_attribute(context, key, attribute)
        except InvalidError:
            if not request.drop_unsupported_attributes:
                raise
    post_languages = request.languages or await languages.detect_languages(request.text)
    attribute_scores = await _score_attributes(
        context, request, post, post_languages, targets_by_attribute
    )
    # Google always named a language, and clients read the first element.
    response_languages = post_languages or [_DEFAULT_LANGUAGE]
    response = {
        "attributeScores": attribute_scores,
        "languages": response_languages,
        "detectedLanguages": response_languages,
    }
    return _serialize_response(response, request.client_token)


async def _score_attributes(
    context: Context,
    request: AnalyzeRequest,
    post: Input,
    post_languages: list[str],
    targets_by_attribute: Mapping[str, InferenceTarget],
) -> dict[str, Any]:
    """Return the `attributeScores` object. A model shared by several attributes is run once."""
    scores_by_model: dict[str, _PostScores] = {}
    attribute_scores = {}
    for attribute, parameters in (request.requested_attributes or {}).items():
        target = targets_by_attribute.get(attribute)
        if target is None:
            continue
        model_name = target.model.name
        if model_name not in scores_by_model:
            scores_by_model[model_name] = await _score_post(context, request, post, target)
        scores = scores_by_model[model_name]
        if scores.is_inconclusive and await _is_language_unsupported(target, post_languages):
            if request.drop_unsupported_attributes:
                continue
            raise _UnsupportedLanguageError(
                attribute, post_languages, is_requested=bool(request.languages)
            )
        if formatted_scores := _format_scores(scores, attribute, parameters.score_threshold or 0):
            attribute_scores[attribute] = formatted_scores
    return attribute_scores


async def _is_language_unsupported(target: InferenceTarget, post_languages: list[str]) -> bool:
    if not post_languages:
        return False
    model_languages = await languages.list_model_languages(target.scorer.classifier)
    return not languages.has_common_language(post_languages, model_languages)


async def _score_post(
    context: Context, request: AnalyzeRequest, post: Input, target: InferenceTarget
) -> _PostScores:
    text = request.text
    may_store = not request.do_not_store
    [summary] = await submit_items(
        context, target, [post], len(text), BatchResult.build_scored_rows, may_store=may_store
    )
    if request.span_annotations:
        spans = await run_in_thread_if_large(
            len(text) * _SPAN_COST_FACTOR, _score_sentences, context, target, text, summary
        )
    else:
        spans = [_SpanPrediction(Sentence(text, 0, count_utf16_units(text)), summary)]
    return _PostScores(summary, spans, languages.is_inconclusive(summary.prediction))


def _score_sentences(
    context: Context, target: InferenceTarget, text: str, summary: ScoredPrediction
) -> list[_SpanPrediction]:
    """Score each sentence of `text`. A single sentence has the result `summary`."""
    sentences = split_sentences(text)
    if len(sentences) == 1:
        return [_SpanPrediction(sentences[0], summary)]
    items: list[Input] = [{"text": sentence.text} for sentence in sentences]
    batch = predict.predict_batch(context, feedback.disable_overrides(target), items)
    return list(map(_SpanPrediction, sentences, batch.build_scored_rows(), strict=True))


def _compute_score(result: ScoredPrediction, attribute: str) -> float:
    """Return the score of the label named `attribute`, or else the model's score.

    Clients receive no action, so a rule takes effect by raising the score to a minimum.
    """
    prediction = result.prediction
    is_rule_match = prediction.get("reason") == "rule"
    min_score = _MIN_SCORE_BY_RULE_ACTION[prediction["action"]] if is_rule_match else 0
    return max(result.label_scores.get(_to_label_key(attribute), prediction["score"]), min_score)


def _format_scores(scores: _PostScores, attribute: str, threshold: float) -> dict[str, Any]:
    """Return an `AttributeScores` object with only the scores that reach `threshold`."""
    formatted_scores: dict[str, Any] = {}
    if (summary_score := _compute_score(scores.summary, attribute)) >= threshold:
        formatted_scores["summaryScore"] = _format_probability(summary_score)
    for sentence, result in scores.spans:
        if (score := _compute_score(result, attribute)) >= threshold:
            formatted_scores.setdefault("spanScores", []).append(
                {"begin": sentence.begin, "end": sentence.end, "score": _format_probability(score)}
            )
    return formatted_scores


def _format_probability(probability: float) -> dict[str, Any]:
    return {"value": probability, "type": "PROBABILITY"}


async def _suggest_score(context: Context, key: ApiKey, body: bytes) -> bytes:
    """Handle comments:suggestscore. All attributes are resolved before any feedback is stored."""
    key.require_access("feedback")
    request = await run_in_thread_if_large(len(body), parse_request, SUGGEST_SCORE_PARSER, body)
    text = request.text
    if request.do_not_store:
        raise InvalidError(
            "invalid_request", "doNotStore must be false: a suggestion is stored as a sample."
        )
    decisions_by_model: dict[str, tuple[InferenceTarget, dict[str, bool]]] = {}
    for attribute, scores in request.attribute_scores.items():
        target = await _resolve_attribute(context, key, attribute)
        if (is_flagged := scores.is_flagged(text)) is not None:
            _, decisions = decisions_by_model.setdefault(target.model.name, (target, {}))
            label_key = _to_label_key(attribute)
            decisions[label_key] = is_flagged or decisions.get(label_key, False)
    for target, decisions in decisions_by_model.values():
        # Among attributes that share a model, a flagged one takes precedence, because a post can
        # be TOXICITY without being SEVERE_TOXICITY.
        await feedback.store_feedback(
            context,
            key,
            target,
            text,
            is_flagged=any(decisions.values()),
            client_token=request.client_token,
            decisions_by_label=decisions,
        )
    return _serialize_response({}, request.client_token)


async def _resolve_attribute(context: Context, key: ApiKey, attribute: str) -> InferenceTarget:
    """Resolve the model mapped to `attribute` in the settings, or the one named after it.

    Without either, the attribute is a label of the multi-label model `PERSPECTIVE_MODEL`.
    """
    models_by_attribute = context.settings.perspective_models
    base_name = _VERSION_SUFFIX_PATTERN.sub("", attribute)
    model_name = models_by_attribute.get(base_name.upper()) or base_name.lower()
    if model_name.endswith(_EXPERIMENTAL_SUFFIX) and model_name not in context.snapshot.models:
        model_name = model_name.removesuffix(_EXPERIMENTAL_SUFFIX)
        model_name = models_by_attribute.get(model_name.upper()) or model_name
    try:
        if model_name not in models_by_attribute.values() and (
            target := await _find_shared_target(context, key, model_name)
        ):
            return target
        return await feedback.resolve_policy_target(context, key, model_name)
    except (NotFoundError, ConflictError) as error:
        detail = f"Unsupported attribute {quote_value(attribute)}. {format_error(error)}"
        raise InvalidError("unsupported_attribute", detail) from None


async def _find_shared_target(context: Context, key: ApiKey, label: str) -> InferenceTarget | None:
    """Return `PERSPECTIVE_MODEL` if it has `label` and no model is named `label`, or None."""
    if context.snapshot.models.keys().isdisjoint((label, PERSPECTIVE_MODEL)):
        await asyncio.to_thread(context.snapshot.try_refresh)
    models = context.snapshot.models
    is_available = PERSPECTIVE_MODEL in models and key.has_model_access(PERSPECTIVE_MODEL)
    if label in models or not (is_available and models[PERSPECTIVE_MODEL].multi_label):
        return None
    target = await feedback.resolve_policy_target(context, key, PERSPECTIVE_MODEL)
    return target if label in map(to_match_key, target.scorer.flagged_labels) else None


def _to_label_key(attribute: str) -> str:
    """Return the match key of the label that `attribute` names in a multi-label model."""
    name = _VERSION_SUFFIX_PATTERN.sub("", attribute)
    return to_match_key(name).removesuffix(_EXPERIMENTAL_SUFFIX)


def _serialize_response(response: dict[str, Any], client_token: str | None) -> bytes:
    """Serialize `response` as JSON, echoing `client_token` if there is one."""
    return orjson.dumps(response | {"clientToken": client_token} if client_token else response)


async def _handle_request(
    method_path: str, context: Context, scope: Scope, receive: Receive, path_prefix: str
) -> RawResponse:
    try:
        key = await authenticate_request(context, scope, get_secret(scope, path_prefix))
        body = await read_body(scope, receive, context.settings.max_body_bytes)
    except BayesgateError as error:
        return build_failure_response(error)
    return await call_method(context, key, method_path, body)


def get_secret(scope: Scope, path_prefix: str) -> bytes:
    """Return the API key from the query, the X-Goog-Api-Key header, the path prefix or the host."""
    return (
        KEY_PARAMETER_PARSER.parse_fields(scope["query_string"]).get(b"key")
        or get_header(scope, b"x-goog-api-key")
        or get_secret_from_url(
            scope, path_prefix, "the parameter 'key' or the header X-Goog-Api-Key"
        )
    )


async def call_method(context: Context, key: ApiKey, method_path: str, body: bytes) -> RawResponse:
    """Call the handler for `method_path`, and convert a `BayesgateError` to a response."""
    try:
        return RawResponse(await METHOD_HANDLERS[method_path](context, key, body))
    except BayesgateError as error:
        return build_failure_response(error)


def build_failure_response(error: BayesgateError) -> RawResponse:
    """Build a response in Google's error format, with status 400, 403 or 503."""
    status_code = get_status_code(error)
    if status_code not in _STATUS_NAMES:
        status_code = 400
    error_object = {
        "code": status_code,
        "message": clean_text(format_error(error)),
        "status": _STATUS_NAMES[status_code],
    }
    if status_code == 400:
        error_type = _ERROR_TYPES_BY_CODE.get(error.code, "INVALID_REQUEST")
        details: dict[str, Any] = {"@type": _ERROR_TYPE_URL, "errorType": error_type}
        if isinstance(error, _UnsupportedLanguageError):
            details["languageNotSupportedByAttributeError"] = error.fields
        error_object["details"] = [details]
    return RawResponse(orjson.dumps({"error": error_object}), status_code=status_code)


METHOD_HANDLERS: dict[str, _MethodHandler] = {
    "/v1alpha1/comments:analyze": _analyze_comment,
    "/v1alpha1/comments:suggestscore": _suggest_score,
}
ADAPTER_ROUTES = tuple(
    AdapterRoute("POST", path, partial(_handle_request, path)) for path in METHOD_HANDLERS
)
