"""Simulate a forum's back end and moderators. Requests go to the replicas round-robin."""

import re
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import batched, cycle
from typing import Any, NamedTuple

from benchmarks.forum.clock import SimulatedClock
from benchmarks.forum.posts import Post, PostGenerator
from benchmarks.service import Service

_MODEL = "forum"
_INTERVALS_PER_DAY = 4
_BATCH_SIZE = 10
_STATISTICS_TIMEOUT_SECONDS = 5


class ClassifiedPost(NamedTuple):
    post: Post
    action: str


@dataclass
class DayResult:
    classified_posts: list[ClassifiedPost] = field(default_factory=list)
    # Maps a warning code to the index of the first interval in which it was reported.
    warning_intervals: dict[str, int] = field(default_factory=dict)

    @property
    def action_counts(self) -> Counter[str]:
        return Counter(entry.action for entry in self.classified_posts)


class ForumSimulation:
    """A back end that classifies posts, and moderators who always assign the true label."""

    def __init__(
        self, replicas: Sequence[Service], generator: PostGenerator, clock: SimulatedClock
    ) -> None:
        self._replicas = cycle(replicas)
        self._generator = generator
        self._clock = clock
        self._posts_by_id: dict[str, Post] = {}
        self._labeled_example_ids: set[str] = set()

    def request_json(self, method: str, subpath: str, body: Any = None, **params: Any) -> Any:
        """Send a request to `subpath` under the model's path, on the next replica."""
        replica = next(self._replicas)
        path = f"/models/{_MODEL}{subpath}"
        return replica.send_request(method, path, json=body, params=params).json()

    def create_model(self, audit_share: float, *, use_starters: bool) -> None:
        posts = self._generator.generate_training_posts()
        samples = [{"text": post.text, "label": post.label} for post in posts]
        self.request_json("POST", "/samples", samples)
        self.request_json("POST", "/train", {} if use_starters else {"starters": []}, wait=True)
        policy = {"flag": ["toxic", "spam"]}
        settings = {"policy": policy, "review_queue": True, "audit_share": audit_share}
        self.request_json("PATCH", "", settings)
        self._wait_for_training()

    def simulate_day(self, day_index: int) -> DayResult:
        result = DayResult()
        for interval_index in range(_INTERVALS_PER_DAY):
            self._clock.set_time(day_index + (interval_index + 0.5) / _INTERVALS_PER_DAY)
            posts = self._generator.generate_interval_posts(day_index)
            result.classified_posts += self._classify_posts(posts)
            statistics = self._wait_for_statistics(len(result.classified_posts))
            for warning in statistics["warnings"]:
                result.warning_intervals.setdefault(warning["code"], interval_index)
                self._label_warning_example(warning["detail"])
            self._decide_pending_items("post")
            self._decide_pending_items("audit")
            self._wait_for_training()
        return result

    def iterate_items(self, subpath: str, **params: Any) -> Iterator[Any]:
        """Yield the items of every page of a list route."""
        while (page := self.request_json("GET", subpath, limit=1000, **params))["items"]:
            yield from page["items"]
            if page["next"] is None:
                return
            params["cursor"] = page["next"]

    def _classify_posts(self, posts: list[Post]) -> Iterator[ClassifiedPost]:
        self._posts_by_id |= {post.id: post for post in posts}
        for batch in batched(posts, _BATCH_SIZE, strict=False):
            items = [{"id": post.id, "text": post.text} for post in batch]
            predictions = next(self._replicas).classify_items(_MODEL, items)
            for post, prediction in zip(batch, predictions, strict=True):
                yield ClassifiedPost(post, prediction["action"])

    def _wait_for_statistics(self, expected_count: int) -> Any:
        """Return today's statistics once they count at least `expected_count` posts."""
        deadline = time.monotonic() + _STATISTICS_TIMEOUT_SECONDS
        while True:
            statistics = self.request_json("GET", "/stats", days=1)
            post_count = statistics["days"][0]["posts"]
            if post_count >= expected_count:
                return statistics
            if time.monotonic() > deadline:
                raise TimeoutError(
                    f"Today's statistics count {post_count} posts, expected {expected_count}."
                )
            time.sleep(0.25)

    def _label_warning_example(self, warning_detail: str) -> None:
        """Submit the true label of the example post that a warning names. No rule is added."""
        for post_id in set(re.findall(r"post-\d+", warning_detail)) - self._labeled_example_ids:
            post = self._posts_by_id[post_id]
            body = {"id": post.id, "text": post.text, "label": post.label}
            self.request_json("POST", "/feedback", body)
            self._labeled_example_ids.add(post_id)

    def _decide_pending_items(self, kind: str) -> None:
        for item in list(self.iterate_items("/review", kind=kind)):
            label = self._posts_by_id[item["id"]].label
            self.request_json("POST", "/feedback", {"id": item["ref"], "label": label})

    def _wait_for_training(self) -> None:
        """Wait for unfinished jobs, which would complete within a real six-hour interval."""
        while self._has_unfinished_jobs():
            time.sleep(0.2)
        time.sleep(0.5)  # Lets every process load the new version.

    def _has_unfinished_jobs(self) -> bool:
        jobs = self.request_json("GET", "/jobs", limit=5)["items"]
        return any(not job["finished_at"] for job in jobs)
