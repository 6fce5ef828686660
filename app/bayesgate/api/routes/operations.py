"""Routes for health checks and metrics."""

from typing import Literal

from fastapi import APIRouter, Request, Response
from prometheus_client import CONTENT_TYPE_LATEST
from pydantic import BaseModel, Field

from bayesgate.api.dependencies import ContextDep, MetricsKey
from bayesgate.services.monitoring.metrics import MetricsCollector

router = APIRouter(tags=["operations"])


class Health(BaseModel):
    status: Literal["ok"] = "ok"


class Readiness(Health):
    view_age_seconds: float = Field(
        description="Seconds since this process last read the database."
    )


@router.get("/healthz", operation_id="health")
async def get_health() -> Health:
    """Check that the process is running (liveness probe)."""
    return Health()


@router.get("/readyz", operation_id="readiness")
async def get_readiness(context: ContextDep) -> Readiness:
    """Check that the process can classify (readiness probe), even during a database outage."""
    return Readiness(view_age_seconds=round(context.snapshot.age_seconds, 3))


@router.get("/metrics", response_class=Response, responses={200: {"content": {"text/plain": {}}}})
def scrape_metrics(_key: MetricsKey, request: Request) -> Response:
    """Get Prometheus metrics, summed over this server's processes."""
    metrics: MetricsCollector = request.app.state.metrics
    return Response(metrics.render_metrics(), media_type=CONTENT_TYPE_LATEST)
