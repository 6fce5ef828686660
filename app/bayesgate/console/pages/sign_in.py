"""Sign-in with an API key, and sign-out."""

from typing import Annotated

from fastapi import Query, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import RedirectResponse

from bayesgate.api.dependencies import ContextDep
from bayesgate.console.dependencies import SESSION_COOKIE, ClassifyAccess, read_form
from bayesgate.console.rendering import build_url, render_template
from bayesgate.console.routing import build_action_response, create_console_router
from bayesgate.errors import ForbiddenError, UnauthenticatedError
from bayesgate.services.auth import api_keys, sessions

router = create_console_router()

_MAX_FORM_BYTES = 16_384


@router.get("/sign-in")
async def show_sign_in_page(return_url: Annotated[str, Query(alias="then")] = "") -> Response:
    return render_template("access/sign_in.html", return_url=return_url, error_message=None)


@router.post("/sign-in")
async def sign_in(request: Request, context: ContextDep) -> Response:
    form = await read_form(request, _MAX_FORM_BYTES)
    return_url = form.get("then", "")
    try:
        key = await api_keys.authenticate_key(context, form.get("key", "").strip().encode())
    except (UnauthenticatedError, ForbiddenError) as error:
        return render_template(
            "access/sign_in.html", 401, return_url=return_url, error_message=error.detail
        )
    if not return_url.startswith(f"{build_url()}/"):  # Prevent an open redirect.
        return_url = build_url()
    token = await run_in_threadpool(sessions.create_session, context, key)
    response = RedirectResponse(return_url, 303)
    response.set_cookie(
        SESSION_COOKIE,
        token,
        max_age=sessions.SESSION_LIFETIME_SECONDS,
        path=build_url(),
        # `Origin` has the browser's scheme, so a TLS-terminating proxy needs no configuration.
        secure=request.headers.get("origin", "").startswith("https://"),
        httponly=True,
        samesite="lax",
    )
    return response


@router.post("/sign-out")
def sign_out(session: ClassifyAccess, request: Request) -> Response:
    sessions.delete_session(session.context, request.cookies[SESSION_COOKIE])
    response = build_action_response(build_url("sign-in"))
    response.delete_cookie(SESSION_COOKIE, path=build_url())
    return response
