"""The discovery document from which Google's libraries generate a Perspective client."""

from typing import Any
from urllib.parse import quote

import orjson
from starlette.types import Receive, Scope

from bayesgate.api.headers import get_header
from bayesgate.api.middleware import JSON_CONTENT_TYPE, AdapterRoute, RawResponse
from bayesgate.integrations import perspective
from bayesgate.services.context import Context
from bayesgate.settings import Settings

# Without a response schema, Google's Python client returns bytes instead of parsed JSON.
_MESSAGE_REFERENCE = {"$ref": "Message"}


async def _get_discovery_document(
    context: Context, scope: Scope, _receive: Receive, path_prefix: str
) -> RawResponse:
    """Return the discovery document without authentication.

    It contains no private data, and some clients fetch it without an API key.
    """
    root_url = _get_base_url(context.settings, scope)
    root_url += f"/{quote(path_prefix)}/" if path_prefix else "/"
    document = {
        "kind": "discovery#restDescription",
        "discoveryVersion": "v1",
        "id": "commentanalyzer:v1alpha1",
        "name": "commentanalyzer",
        "version": "v1alpha1",
        "protocol": "rest",
        "rootUrl": root_url,
        "baseUrl": root_url,
        "servicePath": "",
        "batchPath": "batch",
        "parameters": {"key": {"type": "string", "location": "query"}},
        "schemas": {"Message": {"id": "Message", "type": "object"}},
        "resources": {
            "comments": {"methods": dict(map(_describe_method, perspective.ADAPTER_ROUTES))}
        },
    }
    # Clients send their keys to `root_url`, which depends on Host, so it must not be cached.
    return RawResponse(orjson.dumps(document), (JSON_CONTENT_TYPE, (b"cache-control", b"no-store")))


def _get_base_url(settings: Settings, scope: Scope) -> str:
    """Return the server's public URL, including its root path and without a trailing slash."""
    if not settings.public_url:
        scheme = "https" if get_header(scope, b"x-forwarded-proto").startswith(b"https") else "http"
        return f"{scheme}://{get_header(scope, b'host').decode('latin-1')}{settings.root_path}"
    public_url = settings.public_url.rstrip("/")
    has_path = public_url.count("/") > len("//")
    return public_url if has_path else public_url + settings.root_path


def _describe_method(adapter: AdapterRoute) -> tuple[str, dict[str, Any]]:
    method_name = adapter.path.partition(":")[2]
    return method_name, {
        "id": f"commentanalyzer.comments.{method_name}",
        "path": adapter.path.removeprefix("/"),
        "httpMethod": adapter.method,
        "parameters": {},
        "parameterOrder": [],
        "request": _MESSAGE_REFERENCE,
        "response": _MESSAGE_REFERENCE,
    }


ADAPTER_ROUTES = (AdapterRoute("GET", "/$discovery/rest", _get_discovery_document),)
