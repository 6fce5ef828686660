"""Factory for the ASGI application."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from importlib.metadata import version
from pathlib import Path

from fastapi import APIRouter, FastAPI

from bayesgate.api import columnar_json, webhook_sender
from bayesgate.api.errors import install_error_handlers
from bayesgate.api.middleware import AdapterRoute, RequestMiddleware
from bayesgate.api.openapi import install_openapi
from bayesgate.api.routes import (
    classify,
    jobs,
    keys,
    models,
    moderation,
    operations,
    samples,
    settings,
    starters,
    stats,
    uploads,
    versions,
)
from bayesgate.concurrency import run_periodically
from bayesgate.logs import RequestLog
from bayesgate.services.background_tasks import run_background_tasks
from bayesgate.services.context import Context
from bayesgate.services.monitoring.metrics import MetricsCollector

ROUTERS = (
    uploads.router,
    samples.router,
    jobs.router,
    classify.router,
    moderation.router,
    starters.router,
    stats.router,
    models.router,
    settings.router,
    versions.router,
    keys.router,
    operations.router,
)
_FLUSH_INTERVAL_SECONDS = 0.25


def create_app(
    context: Context,
    *,
    extra_routers: Sequence[APIRouter] = (),
    adapters: Sequence[AdapterRoute] = (),
    metrics_directory: Path | None = None,
) -> RequestMiddleware:
    """Create the ASGI application.

    `extra_routers` and `adapters` are injected because the console and the integrations are in a
    higher layer. HTTP workers aggregate their metrics through files in `metrics_directory`.
    """
    root_path = context.settings.root_path
    request_log = RequestLog(context.settings.log_level)
    metrics = MetricsCollector(context, metrics_directory)

    @asynccontextmanager
    async def run_lifespan(_api: FastAPI) -> AsyncIterator[None]:
        columnar_json.warm_up_kernel()
        with (
            run_background_tasks(context),
            webhook_sender.run_webhook_sender(context),
            run_periodically("Writing the request log", _FLUSH_INTERVAL_SECONDS, request_log.flush),
            run_periodically(
                "Publishing metrics", _FLUSH_INTERVAL_SECONDS, metrics.publish_snapshot
            ),
        ):
            yield
        request_log.flush()

    api = FastAPI(
        title="bayesgate",
        summary="Upload labelled samples, train Naive Bayes models, classify.",
        version=version("bayesgate"),
        lifespan=run_lifespan,
        servers=[{"url": root_path}] if root_path else None,
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,  # curl does not follow redirects, so it would print nothing.
        generate_unique_id_function=lambda route: route.name,
        # Spans and logs would include paths and error messages, which can contain keys and posts.
        telemetry={"tracing": False, "metrics": False, "logs": False},
    )
    api.state.context = context
    api.state.metrics = metrics
    api.state.query_parameter_cache = {}
    install_error_handlers(api)
    for router in (*ROUTERS, *extra_routers):
        api.include_router(router)
    install_openapi(api, classify.REQUEST_BODIES)
    return RequestMiddleware(api, context, request_log, classify.DIRECT_HANDLERS, adapters)
