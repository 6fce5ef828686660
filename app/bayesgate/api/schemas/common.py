"""Field types and parameters shared by several routes."""

from datetime import UTC, datetime
from typing import Annotated, Any

from fastapi import Depends, Path, Query
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, PlainSerializer

from bayesgate.domain.pagination import PageRequest
from bayesgate.domain.text import clean_text


class StrictModel(BaseModel):
    """Base class of request schemas. It rejects unknown fields and non-finite numbers."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


def _convert_to_datetime(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds, UTC)


def omit_if_null() -> Any:
    """Return a field that defaults to None and is omitted from the output when it is None."""
    return Field(None, exclude_if=lambda value: value is None)


# These are not `type` aliases, because pydantic would add each to the OpenAPI schemas.
ModelName = Annotated[str, Path(alias="name")]
ResourceId = Annotated[str, Path(alias="id")]
Timestamp = Annotated[float, PlainSerializer(_convert_to_datetime, when_used="json")]
ShortText = Annotated[str, Field(min_length=1, max_length=200), AfterValidator(clean_text)]


async def _parse_page_request(
    limit: Annotated[int, Query(ge=1, le=1000)] = 100,
    cursor: Annotated[
        str | None,
        Query(pattern=r"^[0-9]{1,18}$", description="The `next` value of the previous page."),
    ] = None,
) -> PageRequest:
    return PageRequest(limit, None if cursor is None else int(cursor))


PageRequestDep = Annotated[PageRequest, Depends(_parse_page_request)]
