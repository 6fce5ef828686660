"""The /classify and /classify/batch routes. The middleware calls `DIRECT_HANDLERS` directly."""

from collections.abc import Iterator
from io import BytesIO
from typing import Annotated, Any, Required, TypedDict

import orjson
from fastapi import APIRouter, Request, Response
from pydantic import AfterValidator, ConfigDict, Field, SkipValidation, with_config
from starlette.types import Receive, Scope

from bayesgate.api.dependencies import (
    ClassifyKey,
    ContextDep,
    authenticate_request,
    get_bearer_token,
)
from bayesgate.api.memory_limiter import reserve_memory
from bayesgate.api.middleware import DirectHandler
from bayesgate.api.prediction_json import serialize_array_items, serialize_rows
from bayesgate.api.request_body import JsonBodyParser, read_body
from bayesgate.concurrency import MAX_INLINE_BYTES, run_in_thread, run_in_thread_if_large
from bayesgate.domain.inputs import MAX_NAME_LENGTH, Features, to_string
from bayesgate.domain.predictions import Prediction
from bayesgate.domain.registry import MAX_VERSION_NUMBER
from bayesgate.domain.text import clean_text, parse_json
from bayesgate.errors import BayesgateError, TooLargeError
from bayesgate.services.context import Context
from bayesgate.services.inference import predict
from bayesgate.services.inference.microbatch import submit_items
from bayesgate.services.inference.predict import InferenceTarget
from bayesgate.services.inference.results import BatchResult

_EXPLAIN_COST_FACTOR = 8  # The cost of explaining a post relative to scoring it.
_MAX_INLINE_RESPONSE_BYTES = 2**16  # About 1 ms of work, which may run on the event loop.
_PREDICTION_BASE_BYTES = 300  # The JSON size of a prediction, excluding its per-label objects.
_PROBABILITY_BYTES = 28  # The JSON size of one probability with punctuation, excluding its label.
_EXPLAINED_LABEL_OBJECT_COUNT = 4  # `probabilities`, and up to three more in the explanation.

router = APIRouter(tags=["classifying"])


def _normalize_author(value: str | int) -> str | None:
    """Return `value` as a storable string, or None if it is blank."""
    author = clean_text(to_string(value))
    if len(author) > MAX_NAME_LENGTH:
        raise ValueError(f"should have at most {MAX_NAME_LENGTH} characters")
    return author or None


# Not a `type` statement, which would add a named schema to the OpenAPI document.
_Author = Annotated[str | int, AfterValidator(_normalize_author)]


def _build_strict_config(*examples: Any) -> ConfigDict:
    """Return a pydantic configuration that rejects unknown fields and type coercion."""
    schema_extra: Any = {"examples": list(examples)} if examples else None
    return ConfigDict(extra="forbid", strict=True, json_schema_extra=schema_extra)


@with_config(_build_strict_config())
class Item(TypedDict, total=False):
    """A post (`text` or `tokens`), `features`, or both."""

    text: str | None
    tokens: list[str] | None
    features: SkipValidation[Features | None]  # `validate_inputs` gives more specific errors.
    id: Annotated[
        str | int | None, Field(description="Your id for the post, stored in the review queue.")
    ]
    author: Annotated[
        _Author | None, Field(description="Your id for the author, stored in the review queue.")
    ]


class _RequestOptions(TypedDict, total=False):
    model: Annotated[str, Field(description='The model name. Defaults to "default".')]
    version: Annotated[
        int | None, Field(ge=1, le=MAX_VERSION_NUMBER, description="Defaults to the live version.")
    ]
    explain: bool | None


@with_config(
    _build_strict_config({"model": "comments", "text": "stop posting garbage", "explain": True})
)
class ClassifyRequest(Item, _RequestOptions):
    pass


@with_config(
    _build_strict_config({"model": "comments", "items": [{"text": "thanks!"}, {"text": "你真蠢"}]})
)
class BatchRequest(_RequestOptions):
    items: Required[list[Item]]


class BatchReply(TypedDict):
    model: str
    version: int
    results: list[Prediction]


_CLASSIFY_PARSER: JsonBodyParser[Any] = JsonBodyParser(ClassifyRequest)
_BATCH_PARSER: JsonBodyParser[Any] = JsonBodyParser(BatchRequest)


async def handle_classify(context: Context, scope: Scope, receive: Receive) -> bytes:
    """Process a POST /classify request and return the JSON response body."""
    key = await authenticate_request(context, scope, get_bearer_token(scope))
    body = await read_body(scope, receive, context.settings.max_body_bytes)
    item = await run_in_thread_if_large(len(body), _CLASSIFY_PARSER.parse_json, body)
    model_name = item.pop("model", "default")
    version = item.pop("version", None)
    explain = bool(item.pop("explain", False))
    target = await predict.resolve_target(context, key, model_name, version)
    cost_bytes = len(body) * (_EXPLAIN_COST_FACTOR if explain else 1)
    rows = await submit_items(context, target, [item], cost_bytes, serialize_rows, explain=explain)
    return rows[0]


async def handle_classify_batch(context: Context, scope: Scope, receive: Receive) -> bytes:
    """Process a POST /classify/batch request and return the JSON response body."""
    settings = context.settings
    key = await authenticate_request(context, scope, get_bearer_token(scope))
    body = await read_body(scope, receive, settings.max_batch_bytes)
    batch = await run_in_thread_if_large(len(body), _parse_batch, body, settings.max_batch_items)
    model_name = batch.get("model", "default")
    items = batch["items"]
    explain = bool(batch.get("explain"))
    target = await predict.resolve_target(context, key, model_name, batch.get("version"))

    max_bytes = settings.max_reply_bytes
    prediction_bytes = _estimate_prediction_bytes(target, explain)
    estimated_bytes = len(items) * prediction_bytes
    if estimated_bytes > max_bytes:
        raise _build_response_size_error(max_bytes, max_bytes // prediction_bytes)
    cost_bytes = len(body) * (_EXPLAIN_COST_FACTOR if explain else 1)
    if items and cost_bytes <= MAX_INLINE_BYTES and estimated_bytes <= _MAX_INLINE_RESPONSE_BYTES:
        try:
            rows = await submit_items(
                context, target, items, cost_bytes, serialize_rows, explain=explain
            )
        except BayesgateError:
            predict.raise_first_item_error(context, target, items)
            raise
        return _build_batch_body(target, b",".join(rows))

    results = predict.classify_in_slices(context, target, items, len(body), explain=explain)
    await reserve_memory(scope, estimated_bytes)
    output = BytesIO()
    written_count = 0
    while written_count < len(items):  # One slice for each call, so other requests get a thread.
        previous_size = output.tell()
        written_count += await run_in_thread(_write_next_slice, results, output)
        if output.tell() > max_bytes:  # The estimate excludes evidence, which depends on the posts.
            raise _build_response_size_error(max_bytes, written_count * max_bytes // output.tell())
        await reserve_memory(scope, output.tell() - previous_size)
    return _build_batch_body(target, output.getbuffer()[1:])


def _estimate_prediction_bytes(target: InferenceTarget, explain: bool) -> int:
    """Return the approximate maximum JSON size of one prediction, excluding evidence."""
    labels = target.scorer.classifier.labels
    label_object_bytes = len("".join(labels).encode()) + len(labels) * _PROBABILITY_BYTES
    label_object_count = _EXPLAINED_LABEL_OBJECT_COUNT if explain else 1
    return _PREDICTION_BASE_BYTES + label_object_bytes * label_object_count


def _write_next_slice(results: Iterator[BatchResult], output: BytesIO) -> int:
    """Write a comma and the next of `results` to `output`, and return its row count."""
    result = next(results)
    output.write(b"," + serialize_array_items(result))
    return len(result)


def _build_batch_body(target: InferenceTarget, serialized_rows: bytes | memoryview) -> bytes:
    """Return the JSON of a `BatchReply` whose `results` are the comma-separated rows."""
    metadata = orjson.dumps({"model": target.model.name, "version": target.scorer.version})
    return b"".join([metadata[:-1], b',"results":[', serialized_rows, b"]}"])


def _build_response_size_error(max_bytes: int, max_items: int) -> TooLargeError:
    return TooLargeError(
        "reply_too_large",
        f"The response would exceed the limit of {max_bytes:,} bytes. "
        f"Send at most {max(max_items, 1):,} of these items at a time.",
    )


def _parse_batch(body: bytes, max_items: int) -> Any:
    """Parse and validate a `BatchRequest`. The item count is checked first, since it is cheap."""
    document = parse_json(body)
    items = document.get("items") if isinstance(document, dict) else None
    if isinstance(items, list) and len(items) > max_items:
        raise TooLargeError(
            "too_many_items",
            f"`items` has {len(items):,} elements, and a batch allows at most {max_items:,} items. "
            "Split it into several requests.",
        )
    return _BATCH_PARSER.validate_data(document, body)


@router.post("/classify", response_model=Prediction)
async def classify(_key: ClassifyKey, context: ContextDep, request: Request) -> Response:
    """Classify one post or feature vector."""
    body = await handle_classify(context, request.scope, request.receive)
    return Response(body, media_type="application/json")


@router.post("/classify/batch", response_model=BatchReply)
async def classify_batch(_key: ClassifyKey, context: ContextDep, request: Request) -> Response:
    """Classify many inputs with one version. The results are in the order of `items`."""
    body = await handle_classify_batch(context, request.scope, request.receive)
    return Response(body, media_type="application/json")


DIRECT_HANDLERS: dict[str, DirectHandler] = {
    "/classify": handle_classify,
    "/classify/batch": handle_classify_batch,
}
REQUEST_BODIES = {"/classify": _CLASSIFY_PARSER, "/classify/batch": _BATCH_PARSER}
