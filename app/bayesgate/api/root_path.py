"""Support for a reverse proxy that serves the application under a path prefix."""

from starlette.types import Scope


def strip_root_path(scope: Scope, root_path: str) -> None:
    """Remove `root_path` from the request's path in place, unless the proxy already removed it."""
    path = scope["path"]
    if path == root_path or path.startswith(f"{root_path}/"):
        scope["path"] = path.removeprefix(root_path) or "/"
        scope["raw_path"] = scope["raw_path"].removeprefix(root_path.encode()) or b"/"
