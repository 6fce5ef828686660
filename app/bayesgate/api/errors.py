"""Error responses in RFC 9457 problem+json format, and the mapping of errors to status codes."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from http import HTTPStatus
from typing import Any

import orjson
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.routing import iter_route_contexts
from pydantic import BaseModel, Field
from starlette.exceptions import HTTPException

from bayesgate import errors
from bayesgate.domain.text import clean_text

type _ErrorDetails = Mapping[str, Any]  # One item of pydantic's `ValidationError.errors()`.

PROBLEM_MEDIA_TYPE = "application/problem+json"
RETRY_AFTER_SECONDS = 5
_MAX_REPORTED_ERRORS = 5
_MAX_FIELD_NAME_LENGTH = 100
_HEADERS_BY_STATUS = {
    401: {"WWW-Authenticate": "Bearer"},
    503: {"Retry-After": str(RETRY_AFTER_SECONDS)},
}
_REMEDY_TEMPLATES = {
    "upload": "POST samples to /models/{}/samples first.",
    "train": "POST /models/{}/train to create a version.",
    "promote": "PUT /models/{}/live to promote a stored version.",
    "list_versions": "GET /models/{}/versions to list the stored versions.",
    "set_policy": 'PATCH /models/{} with {{"policy": {{"flag": [LABEL]}}}}.',
}
_ROUTING_ERRORS = {
    404: ("route_not_found", "No route matches the request path. See /docs for the routes."),
    405: ("method_not_allowed", "This route does not support the request method. See /docs."),
}


class Problem(BaseModel):
    type: str = "about:blank"
    title: str
    status: int
    code: str = Field(description="Stable, machine-readable error code.")
    detail: str = Field(description="Human-readable cause and suggested fix.")
    cause: str = Field(description="`detail` without the text generated from `remedies`.")
    remedies: list[dict[str, Any]] = Field([], description="Machine-readable suggested fixes.")


def build_problem_response(
    status_code: int,
    code: str,
    cause: str,
    headers: Mapping[str, str] | None = None,
    remedies: Sequence[errors.Remedy] = (),
) -> Response:
    """Build a problem+json response. `headers` replace the defaults for `status_code`."""
    problem = Problem(
        title=HTTPStatus(status_code).phrase,
        status=status_code,
        code=code,
        detail=clean_text(format_error(errors.BayesgateError(code, cause, *remedies))),
        cause=clean_text(cause),
        remedies=errors.encode_remedies(remedies),
    )
    body = orjson.dumps(problem.model_dump())
    headers = headers or _HEADERS_BY_STATUS.get(status_code)
    return Response(body, status_code, headers, PROBLEM_MEDIA_TYPE)


def build_error_response(error: errors.BayesgateError) -> Response:
    return build_problem_response(
        get_status_code(error), error.code, error.detail, remedies=error.remedies
    )


def build_internal_error_response() -> Response:
    detail = "Internal server error. Search the server log for this response's X-Request-ID."
    return build_problem_response(500, "internal_error", detail)


def get_status_code(error: errors.BayesgateError) -> int:
    """Return the HTTP status code for the type of `error`, or 500 if the type has none."""
    for error_type, status_code in errors.STATUS_BY_ERROR_TYPE.items():
        if isinstance(error, error_type):
            return status_code
    return 500


def format_error(error: errors.BayesgateError) -> str:
    """Return `error.detail` followed by its remedies, as instructions for an HTTP client."""
    sentences = [error.detail]
    assignments = [
        f"{remedy.option}={choice}"
        for remedy in error.option_remedies
        for choice in remedy.choices or ["NAME"]
    ]
    if assignments:
        sentences.append(f"Add {' or '.join(assignments)}.")
    for remedy in error.step_remedies:
        sentences.append(_REMEDY_TEMPLATES[remedy.step].format(remedy.model))
    return " ".join(sentences)


def build_parameter_error(validation_errors: Sequence[_ErrorDetails]) -> errors.InvalidError:
    """Combine parameter errors, identifying each by source and name, as in `query.limit`."""
    return _combine_errors(validation_errors, lambda details: details["loc"][:2])


def build_body_error(
    validation_errors: Sequence[_ErrorDetails], body: object
) -> errors.InvalidError:
    """Combine validation errors, identifying each by its path in the parsed JSON `body`."""
    return _combine_errors(validation_errors, lambda details: _iter_body_path(body, details))


def _combine_errors(
    validation_errors: Sequence[_ErrorDetails],
    get_path: Callable[[_ErrorDetails], Iterable[str | int]],
) -> errors.InvalidError:
    """Join the first errors into one message. Input values are untrusted, so none is echoed."""
    unique_messages = dict.fromkeys(
        _format_validation_error(details, get_path(details))
        for details in validation_errors[:_MAX_REPORTED_ERRORS]
    )
    return errors.InvalidError("invalid_request", " ".join(unique_messages))


def _iter_body_path(value: Any, details: _ErrorDetails) -> Iterator[str | int]:
    """Yield the keys and indices that lead from `value` to the invalid input.

    pydantic's `loc` also contains union member names. They are skipped because they do not exist
    in `value`.
    """
    for segment in details["loc"]:
        if value is details["input"]:
            break
        if isinstance(value, dict):
            is_present = segment in value
        else:
            is_present = (
                isinstance(value, list) and isinstance(segment, int) and segment < len(value)
            )
        if is_present:
            value = value[segment]
            yield segment
    if details["type"] == "missing":
        yield details["loc"][-1]


def _format_validation_error(details: _ErrorDetails, segments: Iterable[str | int]) -> str:
    path = "".join(
        f"[{segment}]" if isinstance(segment, int) else f".{segment[:_MAX_FIELD_NAME_LENGTH]}"
        for segment in segments
    )
    location = path.removeprefix(".") or "The body"
    if details["type"] == "extra_forbidden":
        return f"{location}: unknown field; check its spelling in /docs."
    if details["type"] in ("model_type", "dict_type"):
        return f"{location}: should be a JSON object."
    return f"{location}: {details['msg'].removeprefix('Value error, ').rstrip('.')}."


def install_error_handlers(app: FastAPI) -> None:
    """Register handlers that convert every exception to a problem+json response."""

    @app.exception_handler(errors.BayesgateError)
    async def handle_application_error(_request: Request, error: errors.BayesgateError) -> Response:
        return build_error_response(error)

    @app.exception_handler(RequestValidationError)
    async def handle_parameter_error(_request: Request, error: RequestValidationError) -> Response:
        return build_error_response(build_parameter_error(error.errors()))

    @app.exception_handler(HTTPException)
    async def handle_routing_error(request: Request, error: HTTPException) -> Response:
        code, detail = _ROUTING_ERRORS.get(error.status_code, ("bad_request", str(error.detail)))
        headers = error.headers
        if error.status_code == 405:
            headers = {"Allow": _format_allow_header(app, request)}
        return build_problem_response(error.status_code, code, detail, headers)

    @app.exception_handler(Exception)
    async def handle_unexpected_error(_request: Request, _error: Exception) -> Response:
        return build_internal_error_response()


def _format_allow_header(app: FastAPI, request: Request) -> str:
    """List the methods of all routes with the request's path. Starlette lists only the first's."""
    path = getattr(request.scope.get("route"), "path", None)
    routes = (route for route in iter_route_contexts(app.routes) if route.path == path)
    return ", ".join(sorted({method for route in routes for method in route.methods or ()}))
