import asyncio
import json
import random

import pytest

from bayesgate.api import request_body
from bayesgate.api.memory_limiter import MemoryLimiter, reserve_memory, set_reservation
from bayesgate.errors import UnavailableError
from bayesgate.settings import MB, Settings


def build_request_scopes(*callers, **settings):
    limiter = MemoryLimiter(Settings(work_bytes=100 * MB, **settings))
    return [{"memory_limiter": limiter, "caller": caller} for caller in callers]


def test_reservation_blocks_at_half_the_limit_per_caller_and_at_the_limit_overall():
    async def run_scenario():
        first, second, small, other, third = build_request_scopes("a", "a", "a", "b", "c")
        await reserve_memory(first, 60 * MB)
        blocked_tasks = [asyncio.create_task(reserve_memory(second, MB))]
        await reserve_memory(small, 1000)
        await reserve_memory(other, 500 * MB)  # Admitted, although it exceeds the limit.
        blocked_tasks.append(asyncio.create_task(reserve_memory(third, MB)))
        for released_scope, done in (
            (None, [False, False]),
            (other, [False, True]),
            (first, [True, True]),
        ):
            if released_scope:
                set_reservation(released_scope, 0)
            await asyncio.sleep(0.01)
            assert [task.done() for task in blocked_tasks] == done

    asyncio.run(run_scenario())


def test_reservation_times_out():
    async def run_scenario():
        first, second = build_request_scopes("a", "a", work_wait_seconds=0.01)
        await reserve_memory(first, 60 * MB)
        with pytest.raises(UnavailableError, match="memory limit"):
            await reserve_memory(second, MB)

    asyncio.run(run_scenario())


def test_incremental_reservations_complete_within_the_limit():
    rng = random.Random(1)
    reserved_bytes = {}

    async def run_request(index, scope):
        for _ in range(4):
            increment = rng.randint(1, 20) * MB
            await reserve_memory(scope, increment)
            reserved_bytes[index] = reserved_bytes.get(index, 0) + increment
            assert sum(reserved_bytes.values()) <= (100 + 4 * 20) * MB
            await asyncio.sleep(0)
        del reserved_bytes[index]
        set_reservation(scope, 0)

    async def run_scenario():
        scopes = build_request_scopes(*rng.choices("abc", k=200), work_wait_seconds=10)
        await asyncio.gather(*(run_request(*pair) for pair in enumerate(scopes)))

    asyncio.run(run_scenario())


@pytest.mark.parametrize("chunk_size", [1, 2, 3, 7, 1000])
def test_json_value_count_ignores_strings_for_any_chunk_size(monkeypatch, chunk_size):
    monkeypatch.setattr(request_body, "_COUNT_CHUNK_BYTES", chunk_size)
    rng = random.Random(chunk_size)
    texts = ["".join(rng.choices('"\\,:[{\n你', k=rng.randint(0, 6))) for _ in range(300)]
    body = json.dumps({"items": [{text: text} for text in texts]}).encode()
    assert request_body._count_json_values(body) == 2 + 3 * len(texts)
