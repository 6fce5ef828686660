"""Locates data directories, which are inside the package in a wheel and top-level in a checkout."""

from pathlib import Path
from typing import Literal

_PACKAGE_DIRECTORY = Path(__file__).resolve().parent


def get_resource_directory(name: Literal["examples", "migrations"]) -> Path:
    """Return the directory `name` in the installed package, or else in the repository root."""
    installed_directory = _PACKAGE_DIRECTORY / name
    if installed_directory.is_dir():
        return installed_directory
    return _PACKAGE_DIRECTORY.parents[1] / name
