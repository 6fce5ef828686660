import asyncio
import json

import pytest

from bayesgate.api.prediction_json import serialize_rows
from bayesgate.errors import InvalidError
from bayesgate.services.inference import predict
from bayesgate.services.inference.microbatch import classify_item, submit_items
from bayesgate.serving.snapshot import ADMIN_KEY
from tests.support.api import HAM, SPAM, upload_and_train

pytestmark = pytest.mark.parametrize("database_url", [None])


def test_invalid_or_cancelled_request_does_not_affect_concurrent_requests(client, context):
    upload_and_train(client)
    items = [{"text": SPAM}, {"features": [1]}, {"text": "gone"}, {"text": HAM}]

    async def classify_concurrently():
        target = await predict.resolve_target(context, ADMIN_KEY, "m")
        tasks = [asyncio.create_task(classify_item(context, target, item, 10)) for item in items]
        await asyncio.sleep(0)
        tasks[2].cancel()
        return await asyncio.gather(*tasks, return_exceptions=True)

    spam, error, _, ham = asyncio.run(classify_concurrently())
    assert (spam["label"], type(error), ham["label"]) == ("spam", InvalidError, "ham")
    assert not context.pending_microbatches


def test_explanation_is_independent_of_batching_and_returned_only_on_request(client, context):
    upload_and_train(client)
    all_requests = [(SPAM, True), (HAM, False), (HAM, True)]

    async def classify_concurrently(requests):
        target = await predict.resolve_target(context, ADMIN_KEY, "m")
        futures = [
            submit_items(context, target, [{"text": text}], 10, serialize_rows, explain=explain)
            for text, explain in requests
        ]
        return [json.loads(row) for [row] in await asyncio.gather(*futures)]

    predictions = asyncio.run(classify_concurrently(all_requests))
    assert ["explanation" in prediction for prediction in predictions] == [True, False, True]
    assert predictions == [
        asyncio.run(classify_concurrently([request]))[0] for request in all_requests
    ]


def test_small_requests_share_bounded_microbatches_and_receive_their_own_rows(client, context):
    upload_and_train(client)
    requests = [
        [
            {"text": (HAM, SPAM)[request_index % 2], "id": f"{request_index}\\n{item_index},"}
            for item_index in range(request_index % 7 + 1)
        ]
        for request_index in range(400)
    ]
    batch_sizes = []

    def record_and_serialize(result):
        batch_sizes.append(len(result))
        return serialize_rows(result)

    async def classify_concurrently():
        target = await predict.resolve_target(context, ADMIN_KEY, "m")
        return await asyncio.gather(
            *(submit_items(context, target, items, 10, record_and_serialize) for items in requests)
        )

    rows_by_request = asyncio.run(classify_concurrently())
    assert 1 < len(batch_sizes) < 5
    for items, rows in zip(requests, rows_by_request, strict=True):
        predictions = map(json.loads, rows)
        assert [(prediction["id"], prediction["label"]) for prediction in predictions] == [
            (item["id"], "ham" if item["text"] == HAM else "spam") for item in items
        ]
    assert not context.pending_microbatches
