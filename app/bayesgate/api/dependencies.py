"""FastAPI dependencies for authentication and authorization.

They run before any of the request body is read.
"""

import re
from dataclasses import dataclass
from typing import Annotated

from fastapi import Depends, Request
from fastapi.openapi.utils import get_openapi
from fastapi.routing import APIRoute
from starlette.types import Scope

from bayesgate.api.headers import get_header
from bayesgate.domain.registry import ApiKey, Role
from bayesgate.domain.text import quote_value
from bayesgate.errors import InvalidError, UnauthenticatedError
from bayesgate.services.auth import api_keys
from bayesgate.services.context import Context

_BEARER_PREFIX = b"bearer "
_BEARER_PATTERN = re.compile(_BEARER_PREFIX, re.IGNORECASE)


async def _get_context(request: Request) -> Context:
    context: Context = request.app.state.context
    return context


ContextDep = Annotated[Context, Depends(_get_context)]


def get_bearer_token(scope: Scope) -> bytes:
    """Return the token in the Authorization header, or raise `UnauthenticatedError`."""
    authorization = get_header(scope, b"authorization", _BEARER_PATTERN)
    if not authorization:
        raise UnauthenticatedError(
            "missing_key", "Missing API key. Send the header 'Authorization: Bearer KEY'."
        )
    return authorization[len(_BEARER_PREFIX) :].strip()


async def authenticate_request(
    context: Context, scope: Scope, secret: bytes, role: Role = "classify"
) -> ApiKey:
    """Return the API key for `secret`, and count the request against that key's memory quota."""
    key = await api_keys.authenticate_key(context, secret, role)
    scope["caller"] = key.id
    return key


@dataclass(frozen=True)
class AccessCheck:
    """A dependency that returns the request's API key after authorizing it.

    The key must have `role` and access to the model named in the path. With `all_models`, it must
    not be scoped to specific models.
    """

    role: Role
    all_models: bool = False

    async def __call__(self, request: Request, context: ContextDep) -> ApiKey:
        secret = get_bearer_token(request.scope)
        key = await authenticate_request(context, request.scope, secret, self.role)
        key.require_access(self.role, request.path_params.get("name"), all_models=self.all_models)
        if request.scope["query_string"]:
            _reject_unknown_parameters(request)
        return key


def _reject_unknown_parameters(request: Request) -> None:
    """Raise `InvalidError` for a query parameter that the route does not declare.

    FastAPI ignores such parameters, so a misspelled filter or `dry_run` would be treated as absent.
    """
    route: APIRoute = request.scope["route"]
    names_by_endpoint = request.app.state.query_parameter_cache
    if route.endpoint not in names_by_endpoint:
        names_by_endpoint[route.endpoint] = _list_query_parameters(route)
    declared_names = names_by_endpoint[route.endpoint]
    for name in request.query_params:
        if name not in declared_names:
            raise InvalidError(
                "unknown_parameter",
                f"Unknown query parameter {quote_value(name)}. "
                f"Supported parameters: {', '.join(declared_names) or 'none'}.",
            )


def _list_query_parameters(route: APIRoute) -> list[str]:
    """Return the names of the query parameters of `route`, including those of its dependencies.

    Only this route is documented, because generating the whole OpenAPI document would block the
    event loop for much longer.
    """
    document = get_openapi(title=route.name, version="1", routes=[route])
    operation = next(iter(document["paths"][route.path_format].values()))
    parameters = operation.get("parameters", ())
    return [parameter["name"] for parameter in parameters if parameter["in"] == "query"]


ClassifyKey = Annotated[ApiKey, Depends(AccessCheck("classify"))]
FeedbackKey = Annotated[ApiKey, Depends(AccessCheck("feedback"))]
ModerateKey = Annotated[ApiKey, Depends(AccessCheck("moderate"))]
AdminKey = Annotated[ApiKey, Depends(AccessCheck("admin"))]
MetricsKey = Annotated[ApiKey, Depends(AccessCheck("metrics", all_models=True))]
ServerAdminKey = Annotated[ApiKey, Depends(AccessCheck("admin", all_models=True))]
