"""The OpenAPI document, extended from each route's dependencies, and the Swagger UI at /docs."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from fastapi import FastAPI
from fastapi.openapi.docs import get_swagger_ui_html
from fastapi.responses import HTMLResponse, RedirectResponse
from fastapi.routing import iter_route_contexts
from fastapi.staticfiles import StaticFiles

from bayesgate.api.dependencies import AccessCheck, ContextDep
from bayesgate.api.errors import PROBLEM_MEDIA_TYPE, Problem
from bayesgate.api.request_body import JsonBodyParser

_REFERENCE_PREFIX = "#/components/schemas/"
_ERROR_DESCRIPTIONS = {
    "401": "The API key is missing or invalid.",
    "403": "The API key's role is insufficient.",
    "404": "The resource does not exist, or is outside the API key's scope.",
    "409": "The request conflicts with the resource's current state.",
    "413": "The request body exceeds a size limit.",
    "422": "The request failed validation.",
    "503": "The server is overloaded, or the database is unavailable or full. "
    "Retry after `Retry-After` seconds.",
}
# Generated clients use schema names as type names, so these do not follow the class names.
_SCHEMA_NAMES_BY_CLASS = {
    "AuditRates": "Audit",
    "DailyStats": "Day",
    "DeletionResult": "Deletion",
    "ErrorRate": "Rate",
    "InputSchema": "Shape",
    "Prediction": "Answer",
    "PurgeResult": "Purge",
    "ShadowAgreement": "Agreement",
    "ShadowReport": "Trial",
    "UploadReceipt": "Receipt",
    "WebhookEndpoint": "Endpoint",
}


def find_dependencies[T](endpoint: Callable[..., Any], dependency_type: type[T]) -> Iterator[T]:
    """Yield each `dependency_type` instance in an `Annotated[..., Depends(...)]` parameter."""
    for parameter in inspect.signature(endpoint).parameters.values():
        for metadata in getattr(parameter.annotation, "__metadata__", ()):
            dependency = getattr(metadata, "dependency", None)
            if isinstance(dependency, dependency_type):
                yield dependency


def install_openapi(app: FastAPI, direct_body_parsers: Mapping[str, JsonBodyParser[Any]]) -> None:
    """Extend the OpenAPI document of `app`, and add the routes that serve Swagger UI.

    `direct_body_parsers` maps the path of each route that reads its own body to the body's parser.
    """
    generate_base_document = app.openapi

    def get_document() -> dict[str, Any]:
        if not app.openapi_schema:
            document = generate_base_document()
            _extend_document(document, app, direct_body_parsers)
            _apply_public_schema_names(document)
            app.openapi_schema = document
        return app.openapi_schema

    app.openapi = get_document  # type: ignore[method-assign]
    app.mount("/docs/assets", StaticFiles(packages=[("fastapi_swagger", "resources")]))

    @app.get("/", include_in_schema=False)
    async def redirect_to_docs(context: ContextDep) -> RedirectResponse:
        root_path = context.settings.root_path
        return RedirectResponse(f"{root_path}/docs" if root_path else "docs")

    @app.get("/docs", include_in_schema=False)
    async def render_docs() -> HTMLResponse:
        return get_swagger_ui_html(
            title="bayesgate API",
            openapi_url="openapi.json",
            swagger_js_url="docs/assets/swagger-ui-bundle.js",
            swagger_css_url="docs/assets/swagger-ui.css",
            swagger_favicon_url="docs/assets/favicon-32x32.png",
            swagger_ui_parameters={"validatorUrl": None},  # The default validator is at swagger.io.
        )


def _extend_document(
    document: dict[str, Any], app: FastAPI, direct_body_parsers: Mapping[str, JsonBodyParser[Any]]
) -> None:
    """Add the request bodies, roles and error responses that FastAPI cannot infer."""
    schemas = document["components"]["schemas"]
    schemas["Problem"] = Problem.model_json_schema()
    document["components"]["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
    for route in iter_route_contexts(app.routes):
        operations = document["paths"].get(route.path_format, {})
        for method in route.methods or ():
            operation = operations.get(method.lower())
            if not operation or not route.endpoint:
                continue
            direct_parser = direct_body_parsers.get(route.path or "")
            if parser := next(find_dependencies(route.endpoint, JsonBodyParser), direct_parser):
                _document_request_body(operation, parser, schemas)
            if access_check := next(find_dependencies(route.endpoint, AccessCheck), None):
                _document_access_check(operation, access_check)


def _document_request_body(
    operation: dict[str, Any], parser: JsonBodyParser[Any], schemas: dict[str, Any]
) -> None:
    schema = parser.adapter.json_schema(ref_template=_REFERENCE_PREFIX + "{model}")
    definitions = schema.pop("$defs", {})
    # Generated clients send every documented default, which would reset the settings that a PATCH
    # omits and the options that a training inherits.
    for object_schema in (schema, *definitions.values()):
        for field_schema in object_schema.get("properties", {}).values():
            field_schema.pop("default", None)
    schemas.update(definitions)
    content = {"schema": schema}
    if examples := schema.get("examples"):
        content["example"] = examples[0]
    operation["requestBody"] = {
        "required": "required" in schema,
        "content": {"application/json": content},
    }


def _document_access_check(operation: dict[str, Any], access_check: AccessCheck) -> None:
    operation["security"] = [{"key": []}]
    scope_requirement = ", not scoped to specific models" if access_check.all_models else ""
    operation["description"] = (
        f"{operation.get('description', '')}\n\nRole: `{access_check.role}`{scope_requirement}."
    )
    for status_code, description in _ERROR_DESCRIPTIONS.items():
        if status_code != "413" or "requestBody" in operation:
            content = {PROBLEM_MEDIA_TYPE: {"schema": {"$ref": _REFERENCE_PREFIX + "Problem"}}}
            operation["responses"][status_code] = {"description": description, "content": content}
    for parameter in operation.get("parameters", ()):
        if parameter["in"] == "path" and parameter["name"] == "name":
            parameter["example"] = "comments"


def _apply_public_schema_names(document: dict[str, Any]) -> None:
    """Rename the schemas in `_SCHEMA_NAMES_BY_CLASS`, and the references to them, in place."""
    schemas = document["components"]["schemas"]
    for class_name, schema_name in _SCHEMA_NAMES_BY_CLASS.items():
        schemas[schema_name] = schemas.pop(class_name)
    for schema_name, schema in schemas.items():
        schema["title"] = schema_name  # Generators need unique titles; every page has "Page".
    document["components"]["schemas"] = dict(sorted(schemas.items()))
    _rename_references(document)


def _rename_references(node: object) -> None:
    if isinstance(node, dict):
        class_name = node.get("$ref", "").removeprefix(_REFERENCE_PREFIX)
        if class_name in _SCHEMA_NAMES_BY_CLASS:
            node["$ref"] = _REFERENCE_PREFIX + _SCHEMA_NAMES_BY_CLASS[class_name]
        node = list(node.values())
    if isinstance(node, list):
        for child in node:
            _rename_references(child)
