"""The Akismet API. Clients compare response bodies exactly, and expect 200 even for an error."""

import re
import secrets
from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from typing import Any

import orjson
from starlette.types import Receive, Scope

from bayesgate.api.dependencies import authenticate_request
from bayesgate.api.errors import format_error
from bayesgate.api.middleware import AdapterRoute, RawResponse
from bayesgate.api.request_body import read_body
from bayesgate.concurrency import run_in_thread_if_large
from bayesgate.domain.policy import Action
from bayesgate.domain.predictions import Prediction
from bayesgate.domain.registry import ApiKey
from bayesgate.errors import BayesgateError, UnauthenticatedError, UnavailableError
from bayesgate.integrations import feedback, languages
from bayesgate.integrations.request_parsing import FormFieldParser, decode_text, get_secret_from_url
from bayesgate.services.context import Context
from bayesgate.services.inference.microbatch import classify_item
from bayesgate.services.inference.predict import InferenceTarget

type _Form = Mapping[bytes, bytes]
type _Handler = Callable[[Context, ApiKey, _Form], Awaitable[RawResponse]]

# The author's name and email address are used only for comparison with Akismet's test values.
_FORM_PARSER = FormFieldParser(
    "api_key",
    "key",
    "comment_content",
    "comment_author",
    "comment_author_email",
    "user_role",
    "is_test",
    "blog_charset",
)
_TEST_SPAM_AUTHORS = (b"akismet-guaranteed-spam", b"viagra-test-123")
_TEST_SPAM_EMAIL = b"akismet-guaranteed-spam@example.com"
# WordPress sends all of a user's roles as a comma-separated list.
_ADMIN_ROLE_PATTERN = re.compile(rb"(?<![^, ])(?:administrator|super_admin)(?![^, ])")
_FALSE_VALUES = (b"0", b"false", b"no", b"off")
_TEXT_CONTENT_TYPE = (b"content-type", b"text/plain; charset=utf-8")
_SUBMIT_RESPONSE = RawResponse(b"Thanks for making the web a better place.", (_TEXT_CONTENT_TYPE,))
# WordPress saves a key only if its subscription is active.
_SUBSCRIPTION = {
    "status": "active",
    "account_name": "bayesgate",
    "account_type": "self-hosted",
    "next_billing_date": False,
    "limit_reached": False,
}


async def _check_comment(context: Context, key: ApiKey, form: _Form) -> RawResponse:
    """Handle comment-check, whose response body is `true` for spam and `false` otherwise."""
    action: Action | None
    if _ADMIN_ROLE_PATTERN.search(form.get(b"user_role", b"")):
        action = "allow"
    elif _is_guaranteed_spam(form):
        action = "block"
    else:
        target = await _resolve_target(context, key)
        text = _decode_comment(form)
        prediction = await classify_item(
            context, target, {"text": text}, len(text), may_store=not _is_test(form)
        )
        action = _select_action(target, prediction)
    # WordPress matches a response to its comment by GUID, and ignores a response without one.
    guid_header = (b"x-akismet-guid", secrets.token_hex(16).encode())
    is_spam = action in ("block", context.settings.akismet_spam_from)
    return RawResponse(b"true" if is_spam else b"false", (_TEXT_CONTENT_TYPE, guid_header))


def _select_action(target: InferenceTarget, prediction: Prediction) -> Action | None:
    """Return the prediction's action, or `allow` if the post was held only for being unreadable.

    A score that reaches an explicit `review_at` of the policy is a further reason to hold it.
    """
    review_at = target.model.policy.review_at if target.model.policy else None
    is_held_by_policy = review_at is not None and prediction["score"] >= review_at
    if languages.is_inconclusive(prediction) and not is_held_by_policy:
        return "allow"
    return prediction["action"]


async def _submit_comment(
    context: Context, key: ApiKey, form: _Form, *, is_spam: bool
) -> RawResponse:
    """Handle submit-spam or submit-ham. Blank comments and test submissions are not stored."""
    key.require_access("feedback")
    target = await _resolve_target(context, key)
    text = _decode_comment(form)
    if text.strip() and not _is_test(form) and not _is_guaranteed_spam(form):
        await feedback.store_feedback(
            context, key, target, text, is_flagged=is_spam, client_token=None
        )
    return _SUBMIT_RESPONSE


def _resolve_target(context: Context, key: ApiKey) -> Awaitable[InferenceTarget]:
    """Resolve the model that `key` is scoped to if there is exactly one, or else "spam"."""
    model_name = key.models[0] if key.models and len(key.models) == 1 else "spam"
    return feedback.resolve_policy_target(context, key, model_name)


def _decode_comment(form: _Form) -> str:
    return decode_text(form.get(b"comment_content", b""), form.get(b"blog_charset", b""))


def _is_test(form: _Form) -> bool:
    return form.get(b"is_test", b"0").lower() not in _FALSE_VALUES


def _is_guaranteed_spam(form: _Form) -> bool:
    return (
        form.get(b"comment_author") in _TEST_SPAM_AUTHORS
        or form.get(b"comment_author_email") == _TEST_SPAM_EMAIL
    )


def _build_constant_handler(content: bytes | dict[str, Any]) -> _Handler:
    """Build a handler that always returns `content`: bytes as plain text, a dict as JSON."""
    if isinstance(content, bytes):
        response = RawResponse(content, (_TEXT_CONTENT_TYPE,))
    else:
        response = RawResponse(orjson.dumps(content))

    async def get_response(_context: Context, _key: ApiKey, _form: _Form) -> RawResponse:
        return response

    return get_response


async def _handle_request(
    handler: _Handler, context: Context, scope: Scope, receive: Receive, path_prefix: str
) -> RawResponse:
    """Parse the form from the query and the body, authenticate the request and call `handler`."""
    try:
        body = await read_body(scope, receive, context.settings.max_body_bytes)
        form = await run_in_thread_if_large(
            len(body), _FORM_PARSER.parse_fields, scope["query_string"] + b"&" + body
        )
        secret = (
            form.get(b"api_key")
            or form.get(b"key")
            or get_secret_from_url(scope, path_prefix, "the URL-encoded field api_key")
        )
        key = await authenticate_request(context, scope, secret)
        return await handler(context, key, form)
    except BayesgateError as error:
        return _build_failure_response(error)


def _build_failure_response(error: BayesgateError) -> RawResponse:
    """Build the response for `error`, with its message in X-akismet-debug-help.

    Without that header, some clients treat any body other than `false` as spam.
    """
    message = format_error(error).encode("unicode_escape")
    body = b"invalid" if isinstance(error, UnauthenticatedError) else message
    # Some clients ignore the body of a submit response, so only the status reports a lost one.
    status_code = 503 if isinstance(error, UnavailableError) else 200
    return RawResponse(body, (_TEXT_CONTENT_TYPE, (b"x-akismet-debug-help", message)), status_code)


_HANDLERS: dict[tuple[str, str], _Handler] = {
    ("POST", "/1.1/verify-key"): _build_constant_handler(b"valid"),
    ("POST", "/1.1/comment-check"): _check_comment,
    ("POST", "/1.1/submit-spam"): partial(_submit_comment, is_spam=True),
    ("POST", "/1.1/submit-ham"): partial(_submit_comment, is_spam=False),
    # Account endpoints. bayesgate has no plans, quotas or usage counts per key or site.
    ("POST", "/1.1/get-subscription"): _build_constant_handler(_SUBSCRIPTION),
    # The body is empty because zero counts would overwrite WordPress's own statistics.
    ("POST", "/1.1/get-stats"): _build_constant_handler(b""),
    ("POST", "/1.1/token"): _build_constant_handler(b""),
    ("POST", "/1.1/deactivate"): _build_constant_handler(b"deactivated"),
    ("GET", "/1.2/usage-limit"): _build_constant_handler(
        {"limit": "none", "usage": 0, "percentage": "0.00", "throttled": False}
    ),
    ("GET", "/1.2/key-sites"): _build_constant_handler({"limit": 500, "offset": 0, "total": 0}),
}
ADAPTER_ROUTES = tuple(
    AdapterRoute(method, path, partial(_handle_request, handler))
    for (method, path), handler in _HANDLERS.items()
)
