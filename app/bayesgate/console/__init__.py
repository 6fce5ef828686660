"""The web console: server-rendered pages that call the same services as the REST API."""

from fastapi import APIRouter

from bayesgate.console import assets
from bayesgate.console.pages import (
    connect,
    create_model,
    files,
    keys,
    models,
    playground,
    reports,
    review,
    rules,
    samples,
    settings,
    sign_in,
    training,
    versions,
)

router = APIRouter(include_in_schema=False)
# `assets` must be last, because its catch-all route matches every path.
for _module in (
    sign_in,
    models,
    connect,
    create_model,
    files,
    training,
    playground,
    reports,
    versions,
    review,
    rules,
    samples,
    settings,
    keys,
    assets,
):
    router.include_router(_module.router)
