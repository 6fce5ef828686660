"""Conversion between a model's settings and form values: one flat dict with the policy's fields."""

from contextlib import suppress
from typing import Any, cast

from starlette.datastructures import QueryParams

from bayesgate.api.request_body import JsonBodyParser
from bayesgate.console.wording import SETTING_TITLES
from bayesgate.domain.policy import Policy
from bayesgate.domain.text import quote_value
from bayesgate.domain.webhooks import WebhookEndpoint
from bayesgate.errors import InvalidError
from bayesgate.services.models import ModelOverview, ModelSettingsUpdate

_ENDPOINT_PARSER = JsonBodyParser(WebhookEndpoint)
_PERCENTAGE_RANGES = {"max_wrong_blocks": (0.0001, 50), "traffic_share": (0.0001, 99.99)}


def flatten_settings(overview: ModelOverview) -> dict[str, Any]:
    """Return the model's settings as one dict. Without a policy, every policy field is None."""
    model = overview.model
    policy = model.stored_policy
    policy_fields = policy.model_dump() if policy else dict.fromkeys(Policy.model_fields)
    return policy_fields | {
        "auto_train": model.auto_train,
        "review_queue": model.review_queue,
        "audit_share": model.audit_share,
        "shadow_version": model.shadow_version,
        "webhook": overview.webhook and overview.webhook.url,
    }


def build_settings_update(values: dict[str, Any]) -> ModelSettingsUpdate:
    """Convert a subset of the values that `flatten_settings` returns to a settings update."""
    update = {field: value for field, value in values.items() if field not in Policy.model_fields}
    if webhook_url := values.get("webhook"):
        update["webhook"] = _ENDPOINT_PARSER.validate_data({"url": webhook_url})
    if policy_patch := {field: values[field] for field in Policy.model_fields if field in values}:
        update["policy"] = policy_patch
    return cast(ModelSettingsUpdate, update)


def parse_thresholds(form: QueryParams) -> dict[str, Any]:
    """Return `review_at` and `block_at` from `form`. An empty field is None, meaning automatic."""
    is_blocking_disabled = form.get("block_at") == "never"
    return {
        "review_at": _parse_number(form, "review_at", 0, 1),
        "block_at": "never" if is_blocking_disabled else _parse_number(form, "block_at", 0, 1),
    }


def parse_percentage(form: QueryParams, field: str) -> float | None:
    """Return the percentage in `field` as a fraction, or None if the field is empty."""
    minimum, maximum = _PERCENTAGE_RANGES.get(field, (0, 100))
    percentage = _parse_number(form, field, minimum, maximum, unit="%")
    return None if percentage is None else round(percentage / 100, 12)


def _parse_number(
    form: QueryParams, field: str, minimum: float, maximum: float, unit: str = ""
) -> float | None:
    text = form.get(field, "").strip()
    if not text:
        return None
    with suppress(ValueError):
        number = float(text)
        if minimum <= number <= maximum:
            return number
    raise InvalidError(
        "invalid_form",
        f"“{SETTING_TITLES[field]}” must be from {minimum:g}{unit} to {maximum:g}{unit}, "
        f"got {quote_value(text)}.",
    )
