"""The last step of setting up a model: a key and example code for the site's back end."""

from itertools import chain, count

from fastapi import Response

from bayesgate.console.dependencies import AdminAccess, ServerAdminAccess
from bayesgate.console.pages.keys import is_key_name_taken
from bayesgate.console.rendering import CURRENT_ROOT_PATH
from bayesgate.console.routing import create_console_router
from bayesgate.services import models
from bayesgate.services.auth import api_keys

router = create_console_router()


@router.get("/models/{name}/connect")
def show_connect_page(session: AdminAccess, name: str) -> Response:
    return session.render_template(
        "models/connect.html",
        model=models.get_model_overview(session.context, name).model,
        root_path=CURRENT_ROOT_PATH.get(),
        secret=None,
    )


@router.post("/keys/back-end")
def create_back_end_key(session: ServerAdminAccess, model: str = "") -> Response:
    """Create a key that can classify with `model` and read its decisions, but not read posts."""
    overview = models.get_model_overview(session.context, model)
    base_name = f"{model} back end"
    names = chain([base_name], (f"{base_name} {suffix}" for suffix in count(2)))
    key_name = next(name for name in names if not is_key_name_taken(session, name))
    _, secret = api_keys.create_key(session.context, name=key_name, role="feedback", scope=[model])
    return session.render_template(
        "models/connect_steps.html",
        model=overview.model,
        model_name=model,
        root_path=CURRENT_ROOT_PATH.get(),
        secret=secret,
    )
