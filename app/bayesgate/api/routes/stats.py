"""Routes for traffic statistics and shadow version reports."""

from typing import Annotated

from fastapi import APIRouter, Query

from bayesgate.api.dependencies import ContextDep, ModerateKey
from bayesgate.api.schemas.common import ModelName
from bayesgate.domain.statistics import RETENTION_DAYS, ShadowReport, Stats
from bayesgate.services.monitoring import statistics
from bayesgate.services.monitoring.shadow_trials import get_trial

router = APIRouter(tags=["statistics"])


@router.get("/models/{name}/stats")
def get_stats(
    _key: ModerateKey,
    context: ContextDep,
    model_name: ModelName,
    days: Annotated[int, Query(ge=1, le=RETENTION_DAYS)] = 30,
) -> Stats:
    """Get traffic counts per UTC day, review queue size, audit error rates and warnings."""
    return statistics.get_statistics(context, model_name, days)


@router.get("/models/{name}/shadow", operation_id="get_shadow")
def get_shadow_report(
    _key: ModerateKey, context: ContextDep, model_name: ModelName
) -> ShadowReport:
    """Compare `shadow_version` with the live version on live traffic and moderators' decisions."""
    return get_trial(context, model_name)
