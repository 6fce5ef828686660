"""Micro-batching: concurrent small requests are scored together to share the fixed cost."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from functools import partial

from bayesgate.concurrency import MAX_INLINE_BYTES, run_in_thread
from bayesgate.domain.inputs import Input
from bayesgate.domain.predictions import Prediction
from bayesgate.services.context import Context
from bayesgate.services.inference.predict import InferenceTarget, classify_and_record
from bayesgate.services.inference.results import BatchResult

_MAX_BATCH_ITEMS = 500  # A micro-batch with this many items accepts no more requests.
# The number of event loop iterations that one request takes. With a shorter wait, concurrent
# callers stay split into small batches indefinitely. An idle iteration takes microseconds.
_MAX_WAIT_ITERATIONS = 4


@dataclass(slots=True)
class _Request[T]:
    items: Sequence[Input]
    future: asyncio.Future[list[T]]


@dataclass(slots=True)
class _MicroBatch[T]:
    process_items: Callable[[Sequence[Input]], list[T]]
    requests: list[_Request[T]] = field(default_factory=list)
    item_count: int = 0


def submit_items[T](
    context: Context,
    target: InferenceTarget,
    items: Sequence[Input],
    cost_bytes: int,
    convert_result: Callable[[BatchResult], list[T]],
    *,
    explain: bool = False,
    may_store: bool = True,
) -> Awaitable[list[T]]:
    """Classify `items` together with concurrent requests that have the same parameters.

    `convert_result` runs once for each micro-batch and returns one value for each row. The
    awaitable yields the values for `items`. A request with no concurrent ones waits only for the
    current event loop iteration. One whose `cost_bytes` is large runs alone in a thread.
    """

    def process_items(batch_items: Sequence[Input]) -> list[T]:
        return convert_result(
            classify_and_record(context, target, batch_items, explain=explain, may_store=may_store)
        )

    if cost_bytes > MAX_INLINE_BYTES:
        return run_in_thread(process_items, items)
    loop = asyncio.get_running_loop()
    pending_batches = context.pending_microbatches
    batch_key = (
        loop,
        id(target.model),
        id(target.scorer),
        target.is_live,
        convert_result,
        explain,
        may_store,
    )
    batch: _MicroBatch[T] | None = pending_batches.get(batch_key)
    if batch is None or batch.item_count >= _MAX_BATCH_ITEMS:
        batch = _MicroBatch(process_items)
        pending_batches[batch_key] = batch
        close_batch = partial(pending_batches.pop, batch_key, None)
        loop.call_soon(_flush_when_ready, batch, close_batch, _MAX_WAIT_ITERATIONS)
    future: asyncio.Future[list[T]] = loop.create_future()
    batch.requests.append(_Request(items, future))
    batch.item_count += len(items)
    return future


async def classify_item(
    context: Context,
    target: InferenceTarget,
    item: Input,
    cost_bytes: int,
    *,
    may_store: bool = True,
) -> Prediction:
    """Classify one item in a micro-batch and return its prediction."""
    predictions = await submit_items(
        context, target, [item], cost_bytes, BatchResult.build_rows, may_store=may_store
    )
    return predictions[0]


def _flush_when_ready[T](
    batch: _MicroBatch[T], close_batch: Callable[[], object], remaining_iterations: int
) -> None:
    """Process `batch`, or reschedule this call if more requests are likely to join it."""
    if remaining_iterations and len(batch.requests) > 1 and batch.item_count < _MAX_BATCH_ITEMS:
        loop = asyncio.get_running_loop()
        loop.call_soon(_flush_when_ready, batch, close_batch, remaining_iterations - 1)
    else:
        close_batch()
        _resolve_requests(batch.process_items, batch.requests)


def _resolve_requests[T](
    process_items: Callable[[Sequence[Input]], list[T]], requests: list[_Request[T]]
) -> None:
    """Process the items of all `requests` in one call and set the result of each future."""
    requests = [request for request in requests if not request.future.cancelled()]
    try:
        values = process_items([item for request in requests for item in request.items])
    except Exception as error:
        if len(requests) == 1:
            requests[0].future.set_exception(error)
        else:  # Retry each request alone, so that an invalid input fails only its own request.
            for request in requests:
                _resolve_requests(process_items, [request])
    else:
        start = 0
        for request in requests:
            stop = start + len(request.items)
            request.future.set_result(values[start:stop])
            start = stop
