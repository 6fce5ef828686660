"""Per-process metric counters. They use built-in containers because every request updates them."""

import threading
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Mapping
from typing import Any

from bayesgate.domain.policy import Action

# Upper bounds of the latency histogram's buckets, in seconds.
LATENCY_BUCKET_BOUNDS = (
    0.0001, 0.00025, 0.001, 0.0025, 0.01, 0.025, 0.1, 0.25, 1.0, 2.5, 10.0, 60.0
)  # fmt: skip


class ProcessCounters:
    """Request latencies and action counts since this process started."""

    def __init__(self) -> None:
        # (method, route, status) -> a count per bucket including +Inf, then the total seconds.
        self._request_totals: defaultdict[tuple[str, str, int], list[float]] = defaultdict(
            lambda: [0] * (len(LATENCY_BUCKET_BOUNDS) + 2)
        )
        self._action_counts: defaultdict[str, dict[str | None, int]] = defaultdict(dict)
        self._unqueued_counts: Counter[str] = Counter()
        self._counts_lock = threading.Lock()

    def record_request(self, method: str, route: str, status: int, seconds: float) -> None:
        """Add a request to its histogram. Only the event loop calls this, so it takes no lock."""
        totals = self._request_totals[method, route, status]
        totals[bisect_left(LATENCY_BUCKET_BOUNDS, seconds)] += 1
        totals[-1] += seconds

    def record_actions(self, model_name: str, action_counts: Mapping[Action | None, int]) -> None:
        with self._counts_lock:
            totals = self._action_counts[model_name]
            for action, count in action_counts.items():
                totals[action] = totals.get(action, 0) + count

    def record_unqueued_posts(self, model_name: str, post_count: int) -> None:
        with self._counts_lock:
            self._unqueued_counts[model_name] += post_count

    def export_totals(self) -> dict[str, Any]:
        """Return each metric's totals as JSON-serializable [label values, values] pairs."""
        with self._counts_lock:
            action_series = [
                [[model_name, action or "none"], [count]]
                for model_name, totals in self._action_counts.items()
                for action, count in totals.items()
            ]
            unqueued_series = [[[name], [count]] for name, count in self._unqueued_counts.items()]
        request_series = [
            [[method, route, str(status)], list(totals)]
            for (method, route, status), totals in self._request_totals.copy().items()
        ]
        return {"requests": request_series, "actions": action_series, "unqueued": unqueued_series}
