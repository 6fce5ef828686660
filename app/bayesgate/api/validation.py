"""Validation whose memory use is independent of the number of errors.

pydantic collects every error, at about 1 KB each, and one body can contain a million errors. That
would exceed the memory reserved for the request.
"""

from itertools import islice
from typing import Any

from pydantic import TypeAdapter
from pydantic_core import SchemaValidator, core_schema

# More fields than any schema has, so an object truncated to this size still fails validation.
_MAX_OBJECT_FIELDS = 100
_MIN_KEYS_FOR_TRUNCATION = 32_000
_NON_SCHEMA_KEYS = ("metadata", "default", "config")
_COLLECTION_TYPES = ("list", "tuple", "set", "frozenset", "dict")


class FailFastValidator:
    """Stops at the first error in each collection, and limits the unknown fields it reports."""

    def __init__(self, adapter: TypeAdapter[Any]) -> None:
        self._default_validator = _build_validator(adapter, truncate_objects=False)
        self._truncating_validator = _build_validator(adapter, truncate_objects=True)

    def select_validator(self, source_json: bytes | None) -> SchemaValidator:
        """Return the truncating validator, unless `source_json` is known to have few keys.

        Truncation costs one Python call per object.
        """
        has_few_keys = source_json is not None and (
            len(source_json) < _MIN_KEYS_FOR_TRUNCATION
            or source_json.count(b":") < _MIN_KEYS_FOR_TRUNCATION
        )
        return self._default_validator if has_few_keys else self._truncating_validator


def _build_validator(adapter: TypeAdapter[Any], *, truncate_objects: bool) -> SchemaValidator:
    schema = _rewrite_schema(adapter.core_schema, truncate_objects)
    # By default, pydantic-core ignores the schema of a nested model and reuses the model's own
    # validator, which collects every error. Only this private parameter disables that.
    return SchemaValidator(schema, _use_prebuilt=False)


def _rewrite_schema(node: Any, truncate_objects: bool) -> Any:
    """Return a copy of the core schema `node` with `fail_fast` set on every collection.

    With `truncate_objects`, an object that forbids extra fields is truncated before validation.
    """
    if type(node) in (list, tuple):
        return type(node)(_rewrite_schema(child, truncate_objects) for child in node)
    if not isinstance(node, dict):
        return node
    node = {
        key: child if key in _NON_SCHEMA_KEYS else _rewrite_schema(child, truncate_objects)
        for key, child in node.items()
    }
    schema_type = node.get("type")
    if schema_type in _COLLECTION_TYPES:
        return node | {"fail_fast": True}
    if truncate_objects and schema_type in ("model", "typed-dict") and _is_extra_forbidden(node):
        reference = node.pop("ref", None)
        return core_schema.no_info_before_validator_function(_truncate_object, node, ref=reference)
    return node


def _is_extra_forbidden(node: dict[str, Any]) -> bool:
    return bool(node.get("config", {}).get("extra_fields_behavior") == "forbid")


def _truncate_object(value: object) -> object:
    if type(value) is dict and len(value) > _MAX_OBJECT_FIELDS:
        return dict(islice(value.items(), _MAX_OBJECT_FIELDS))
    return value
