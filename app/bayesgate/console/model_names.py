"""Default names for new models."""

from itertools import chain, count
from pathlib import PurePath

import regex

from bayesgate.console.dependencies import ConsoleSession

_MAX_DERIVED_NAME_LENGTH = 40
_MAX_PREFIX_LENGTH = 90  # Leaves 10 characters of a model name for the numeric suffix.


def derive_model_name(file_name: str) -> str:
    """Return the words in the stem of `file_name`, joined by hyphens."""
    words = regex.findall(r"[\p{L}\p{N}_]+", PurePath(file_name).stem)
    return "-".join(words)[:_MAX_DERIVED_NAME_LENGTH] or "model"


def find_available_name(session: ConsoleSession, preferred_name: str) -> str:
    """Return `preferred_name`, with a numeric suffix if a model of that name exists.

    For a key that is scoped to specific models, return the first unused name in its scope.
    """
    snapshot = session.context.snapshot
    snapshot.try_refresh()
    suffixed_names = (f"{preferred_name[:_MAX_PREFIX_LENGTH]}-{suffix}" for suffix in count(2))
    candidates = session.key.models or chain([preferred_name], suffixed_names)
    return next((name for name in candidates if name not in snapshot.models), preferred_name)
