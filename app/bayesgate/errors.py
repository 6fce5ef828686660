"""The exception hierarchy. Each front end maps an error class to its own protocol's status.

The class names are stored in `jobs.error`, and the remedy field names are JSON keys.
"""

from collections.abc import Iterable, Mapping
from typing import Any, Literal, NamedTuple


class SetOptionRemedy(NamedTuple):
    """Repeat the request with `option` set to one of `choices`, or to any value if it is empty."""

    option: str
    choices: tuple[str, ...] = ()


class RunStepRemedy(NamedTuple):
    """Run the operation `step` on `model` before repeating the request."""

    step: Literal["upload", "train", "promote", "list_versions", "set_policy"]
    model: str


# A machine-readable fix for an error. Each front end formats it for its own users.
type Remedy = SetOptionRemedy | RunStepRemedy


def encode_remedies(remedies: Iterable[Remedy]) -> list[dict[str, Any]]:
    """Convert `remedies` to the JSON objects used in API responses and in `jobs.error`."""
    return [remedy._asdict() for remedy in remedies]


def decode_remedies(json_objects: Iterable[Mapping[str, Any]]) -> tuple[Remedy, ...]:
    """Convert the JSON objects produced by `encode_remedies` back to remedies."""
    return tuple(map(_decode_remedy, json_objects))


def _decode_remedy(json_object: Mapping[str, Any]) -> Remedy:
    if "step" in json_object:
        return RunStepRemedy(json_object["step"], json_object["model"])
    return SetOptionRemedy(json_object["option"], tuple(json_object["choices"]))


class BayesgateError(Exception):
    """The base class of all expected errors.

    `code` is a stable identifier for programs. `detail` states the cause, and any fix that is the
    same in every front end. `remedies` are the fixes that each front end formats differently.
    """

    def __init__(self, code: str, detail: str, *remedies: Remedy) -> None:
        super().__init__(code, detail, *remedies)
        self.remedies = remedies
        self.code = code
        self.detail = detail

    def __str__(self) -> str:
        return self.detail

    @property
    def option_remedies(self) -> tuple[SetOptionRemedy, ...]:
        """The remedies that set an option of the request."""
        return tuple(remedy for remedy in self.remedies if isinstance(remedy, SetOptionRemedy))

    @property
    def step_remedies(self) -> tuple[RunStepRemedy, ...]:
        """The remedies that run another operation first."""
        return tuple(remedy for remedy in self.remedies if isinstance(remedy, RunStepRemedy))


class InvalidError(BayesgateError):
    """The request, file or samples failed validation."""


class TooLargeError(BayesgateError):
    """A request body, or its decompressed content, exceeds a size limit."""


class NotFoundError(BayesgateError):
    """The resource does not exist, or is outside the API key's scope."""


class ConflictError(BayesgateError):
    """The request is valid, but conflicts with the current state of the resource."""


class UnauthenticatedError(BayesgateError):
    """The API key is missing or unknown."""


class ForbiddenError(BayesgateError):
    """The API key's role or scope does not permit the operation."""


class UnavailableError(BayesgateError):
    """The service is temporarily unavailable; a retry of the same request may succeed."""


# The REST API's mapping, which the Python client inverts.
STATUS_BY_ERROR_TYPE: dict[type[BayesgateError], int] = {
    UnauthenticatedError: 401,
    ForbiddenError: 403,
    NotFoundError: 404,
    ConflictError: 409,
    TooLargeError: 413,
    InvalidError: 422,
    UnavailableError: 503,
}
