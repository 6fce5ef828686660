"""Traffic in which every post is held, with a record of the ids reported as queued."""

from collections import Counter
from contextlib import contextmanager, suppress
from functools import partial
from itertools import count

import httpx2

from tests.faults.cluster import create_client
from tests.faults.helpers import repeat_in_threads
from tests.support.api import assert_success
from tests.support.processes import wait_until
from tests.support.review import MODEL_PATH, create_review_model, update_settings

_BATCH_SIZE = 20


class HeldTraffic:
    def __init__(self, server):
        policy = {"flag": ["spam"], "review_at": 0, "block_at": "never"}
        create_review_model(server.client, policy=policy)
        self.queued_ids = []
        self.unqueued_ids = []
        self._sequence = count()

    @contextmanager
    def send_posts(self, server):
        """Send single posts and batches during the block, which starts once some are queued."""
        with create_client(server) as first_client, create_client(server) as second_client:
            tasks = (
                partial(self._classify_posts, first_client, 1),
                partial(self._classify_posts, second_client, _BATCH_SIZE),
            )
            with repeat_in_threads(*tasks, interval_seconds=0.01):
                self.wait_for_queued_posts()
                yield

    def wait_for_queued_posts(self):
        expected_count = len(self.queued_ids) + 2 * _BATCH_SIZE
        wait_until(lambda: len(self.queued_ids) > expected_count, timeout_seconds=180)

    def check_feed(self, server):
        """Empty the queue, assert that each queued id has one entry, and return the counts."""
        entries = []
        page = {"next": "0"}
        with create_client(server) as client:
            update_settings(client, review_queue=False)
            while True:
                parameters = {"limit": 1000, "cursor": page["next"]}
                page = assert_success(client.get(f"{MODEL_PATH}/decisions", params=parameters))
                if not page["items"]:
                    break
                entries += page["items"]
        entry_counts = Counter(entry["id"] for entry in entries)
        assert [post_id for post_id in self.queued_ids if entry_counts[post_id] != 1] == []
        assert not entry_counts.keys() & self.unqueued_ids
        return {"queued": len(self.queued_ids), "unqueued": len(self.unqueued_ids)}

    def _classify_posts(self, client, post_count):
        post_ids = [f"post-{next(self._sequence)}" for _ in range(post_count)]
        items = [{"id": post_id, "text": f"hello from {post_id}"} for post_id in post_ids]
        path = "/classify/batch" if post_count > 1 else "/classify"
        body = {"model": "m"} | ({"items": items} if post_count > 1 else items[0])
        with suppress(httpx2.TransportError):  # The server was stopped, so no id was acknowledged.
            response = assert_success(client.post(path, json=body))
            for result in response.get("results", [response]):
                assert result["action"] == "review"
                is_queued = result.get("queued", True)
                (self.queued_ids if is_queued else self.unqueued_ids).append(result["id"])
