"""Behaviour shared by all console routes: CSRF checks, error responses and security headers."""

from collections.abc import Callable, Coroutine
from http import HTTPStatus
from typing import Any
from urllib.parse import quote

from fastapi import APIRouter, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse, RedirectResponse
from fastapi.routing import APIRoute
from starlette.datastructures import QueryParams

from bayesgate.api.errors import build_parameter_error, get_status_code
from bayesgate.console.dependencies import KEY_ID_HEADER
from bayesgate.console.errors import build_remedy_links, format_error_detail
from bayesgate.console.rendering import CONSOLE_PATH, CURRENT_ROOT_PATH, build_url, render_template
from bayesgate.errors import BayesgateError, ConflictError, ForbiddenError, UnauthenticatedError

_DEFAULT_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "Cache-Control": "no-store",
    "Referrer-Policy": "same-origin",  # With no-referrer, forms would send `Origin: null`.
}


class _ConsoleRoute(APIRoute):
    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        route_handler = super().get_route_handler()

        async def handle_request(request: Request) -> Response:
            CURRENT_ROOT_PATH.set(request.app.state.context.settings.root_path)
            try:
                if request.method != "GET":
                    _require_same_origin(request)
                response = await route_handler(request)
            except RequestValidationError as error:
                response = _build_error_response(request, build_parameter_error(error.errors()))
            except BayesgateError as error:
                response = _build_error_response(request, error)
            for name, value in _DEFAULT_HEADERS.items():
                response.headers.setdefault(name, value)
            return response

        return handle_request


def create_console_router() -> APIRouter:
    return APIRouter(prefix=CONSOLE_PATH, route_class=_ConsoleRoute)


def build_action_response(location: str | None = None) -> Response:
    """Return a 204 response, on which `page.js` opens `location`, or reloads if it is None."""
    return Response(status_code=204, headers={"Location": location} if location else None)


def require_confirmation(form: QueryParams, question: str) -> None:
    """Raise ConflictError unless `form` is confirmed. `page.js` asks `question` and resubmits."""
    if "confirmed" not in form:
        raise ConflictError("confirmation_required", question)


def build_attachment_headers(file_name: str) -> dict[str, str]:
    """Return the headers that make a response a download.

    Links omit the `download` attribute, so that an error response opens as a page.
    """
    return {"Content-Disposition": f"attachment; filename*=UTF-8''{quote(file_name)}"}


def _require_same_origin(request: Request) -> None:
    """Raise `ForbiddenError` for a cross-origin request.

    Prefer `Sec-Fetch-Site`, which browsers send over HTTPS, because a proxy may rewrite `Host`.
    """
    headers = request.headers
    if "sec-fetch-site" in headers:
        is_same_origin = headers["sec-fetch-site"] == "same-origin"
    else:
        host = headers.get("x-forwarded-host") or headers.get("host", "")
        is_same_origin = headers.get("origin") in (f"http://{host}", f"https://{host}")
    if not is_same_origin:
        raise ForbiddenError(
            "cross_site",
            "This request did not come from the console's own pages. "
            "If it did, have the reverse proxy pass on the Host header.",
        )


def _build_error_response(request: Request, error: BayesgateError) -> Response:
    """Return JSON to a script, and a sign-in redirect or an error page to a browser navigation."""
    status_code = get_status_code(error)
    key = getattr(request.state, "key", None)
    detail = format_error_detail(error)
    links = build_remedy_links(error, key)
    if KEY_ID_HEADER in request.headers:
        return JSONResponse({"code": error.code, "detail": detail, "links": links}, status_code)
    if isinstance(error, UnauthenticatedError):
        return RedirectResponse(build_url("sign-in", then=_get_return_url(request)), 303)
    title = HTTPStatus(status_code).phrase
    return render_template(
        "error.html", status_code, key=key, title=title, detail=detail, links=links
    )


def _get_return_url(request: Request) -> str | None:
    """Return the URL to open after sign-in. For an export, that is the page that links to it."""
    path: str = request.scope["raw_path"].decode("latin-1")
    if request.method != "GET" or path == CONSOLE_PATH:
        return None
    query = request.scope["query_string"].decode("latin-1")
    return CURRENT_ROOT_PATH.get() + path.removesuffix("/export") + (f"?{query}" if query else "")
