"""The model list and each model's overview page."""

from typing import Annotated

from fastapi import Query, Response
from fastapi.responses import RedirectResponse

from bayesgate.console.dependencies import ClassifyAccess, Cursor
from bayesgate.console.rendering import build_url
from bayesgate.console.routing import create_console_router
from bayesgate.domain.pagination import PageRequest
from bayesgate.services import models
from bayesgate.services.monitoring import statistics
from bayesgate.services.monitoring.link_bursts import find_burst_domains
from bayesgate.services.monitoring.threshold_status import get_active_thresholds

router = create_console_router()

_PAGE_SIZE = 24


@router.get("")
def show_home_page(session: ClassifyAccess, cursor: Cursor = None, model: str = "") -> Response:
    if model_name := model.strip():
        return RedirectResponse(build_url("models", model_name), 303)
    if not session.key.has_role("moderate"):  # Lower roles cannot list models, so ask for a name.
        return session.render_template("access/choose_model.html")
    page = models.list_models(session.context, session.key, PageRequest(_PAGE_SIZE, cursor))
    if not page.items and cursor is None and session.key.has_role("admin"):
        return RedirectResponse(build_url("new"), 303)
    return session.render_template("models/list.html", page=page)


@router.get("/models/{name}")
def show_overview_page(
    session: ClassifyAccess, name: str, days: Annotated[int, Query(ge=2, le=400)] = 30
) -> Response:
    if not session.key.has_role("moderate"):
        return RedirectResponse(build_url("models", name, "try"), 303)
    overview = models.get_model_overview(session.context, name)
    stats = statistics.get_statistics(session.context, name, days)
    has_link_burst = any(alert.code == "link_burst" for alert in stats.warnings)
    return session.render_template(
        "models/overview.html",
        model=overview.model,
        overview=overview,
        thresholds=get_active_thresholds(session.context, overview.model),
        stats=stats,
        burst_domains=find_burst_domains(session.context, name) if has_link_burst else [],
    )
