"""Static files and the catch-all route."""

from pathlib import PurePath
from typing import Annotated

from fastapi import Path, Response
from fastapi.responses import RedirectResponse

from bayesgate.console.rendering import STATIC_FILES, STATIC_HASH, build_url
from bayesgate.console.routing import create_console_router
from bayesgate.errors import NotFoundError

router = create_console_router()

_MEDIA_TYPES = {".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_CACHE_IMMUTABLE = "public, max-age=31536000, immutable"


@router.get("/static/{edition}/{file:path}")
async def get_static_file(
    static_hash: Annotated[str, Path(alias="edition")], file: str
) -> Response:
    """Return a static file. `static_hash` comes from the replica that rendered the page.

    The response is cacheable only if that hash is this replica's; during an upgrade they differ.
    """
    if file not in STATIC_FILES:
        raise _build_not_found_error()
    headers = {"Cache-Control": _CACHE_IMMUTABLE if static_hash == STATIC_HASH else "no-store"}
    media_type = _MEDIA_TYPES[PurePath(file).suffix]
    return Response(STATIC_FILES[file], headers=headers, media_type=media_type)


@router.get("/{rest:path}")
async def handle_unknown_path(rest: str) -> Response:
    if rest in ("", "models"):
        return RedirectResponse(build_url(), 303)
    raise _build_not_found_error()


def _build_not_found_error() -> NotFoundError:
    return NotFoundError("page_not_found", "There is no such page.")
