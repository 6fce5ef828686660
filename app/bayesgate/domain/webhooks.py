"""Records of a model's webhook."""

from dataclasses import dataclass
from typing import NamedTuple

from pydantic import BaseModel, Field, HttpUrl, field_validator


class WebhookEndpoint(BaseModel, frozen=True, extra="forbid"):
    """The URL that receives the decision feed, and the secret that signs each request."""

    url: str = Field(max_length=2000)
    secret: str | None = Field(
        None,
        pattern=r"^whsec_(?:[A-Za-z0-9+/]{4}){8,21}(?:[A-Za-z0-9+/]{2}==|[A-Za-z0-9+/]{3}=)?$",
        description="`whsec_` followed by 24 to 64 bytes in Base64. If omitted, the current secret "
        "is kept, or a new one is generated.",
    )

    @field_validator("url")
    @classmethod
    def _validate_url(cls, text: str) -> str:
        try:
            url = HttpUrl(text)
        except ValueError:
            raise ValueError("must be an absolute http:// or https:// URL") from None
        if url.username or url.password:
            raise ValueError("must not contain a username or password; every request is signed")
        return str(url)


@dataclass(frozen=True, slots=True)
class WebhookEntry:
    """An entry of the decision feed: its position, and the id of its post."""

    position: int
    id: str


@dataclass(frozen=True, slots=True)
class Webhook:
    """A webhook's endpoint and delivery status."""

    url: str
    secret: str | None  # None if redacted.
    pending: int  # The number of undelivered decisions.
    failures: int  # The number of consecutive failed deliveries.
    error: str | None
    disabled: bool  # Whether the receiver responded with 410 Gone.
    next_entry: WebhookEntry | None  # The oldest undelivered decision.


class DeliveryFailure(NamedTuple):
    """The cause of a failed delivery, and the lower bound that it sets on the retry delay."""

    message: str
    min_delay_seconds: float = 0  # Infinity disables the webhook.
