"""Classify a stream of batches with pipelined requests, isolating the errors of invalid items."""

from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

from bayesgate.cli.inputs import Item, Row
from bayesgate.client import Client
from bayesgate.errors import BayesgateError, InvalidError, TooLargeError

type Outcome = dict[str, Any] | BayesgateError  # A prediction, or the error for its row.


class ClassifiedBatch(NamedTuple):
    rows: list[Row]
    outcomes: list[Outcome]


def classify_batches(
    client: Client,
    request_fields: dict[str, Any],
    batches: Iterable[list[Row]],
    prefetch_count: int,
) -> Iterator[ClassifiedBatch]:
    """Yield the results in input order, with up to `prefetch_count` later batches in flight.

    `request_fields`, such as `model`, are added to every request body.
    """
    futures: deque[Future[ClassifiedBatch]] = deque()
    with ThreadPoolExecutor(max(1, prefetch_count)) as executor:
        for rows in batches:
            futures.append(executor.submit(_classify_rows, client, request_fields, rows))
            if len(futures) > prefetch_count:
                yield futures.popleft().result()
        for future in futures:
            yield future.result()


def _classify_rows(
    client: Client, request_fields: dict[str, Any], rows: list[Row]
) -> ClassifiedBatch:
    """Classify the rows that have an item. The outcome of any other row is its parse error."""
    items = [item for _, item in rows if isinstance(item, dict)]
    item_outcomes = iter(_classify_items(client, request_fields, items))
    outcomes = [next(item_outcomes) if isinstance(item, dict) else item for _, item in rows]
    return ClassifiedBatch(rows, outcomes)


def _classify_items(
    client: Client, request_fields: dict[str, Any], items: list[Item]
) -> list[Outcome]:
    """Return one outcome per item, bisecting a batch that is too large or has an invalid item."""
    if not items:
        return []
    try:
        if len(items) == 1:
            return [client.classify(**request_fields, **items[0])]
        return [*client.classify_batch(items=items, batch_size=len(items), **request_fields)]
    except (InvalidError, TooLargeError) as error:
        if len(items) == 1:
            return [error]
        midpoint = len(items) // 2
        return [
            *_classify_items(client, request_fields, items[:midpoint]),
            *_classify_items(client, request_fields, items[midpoint:]),
        ]
