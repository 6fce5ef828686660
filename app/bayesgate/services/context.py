"""The dependencies of every use case: one process's settings, database and in-memory state."""

import threading
from dataclasses import dataclass, field
from typing import Any

from bayesgate.concurrency import JobNotifier
from bayesgate.db.engine import Database
from bayesgate.serving.auth_throttle import AuthFailureThrottle
from bayesgate.serving.counters import ProcessCounters
from bayesgate.serving.journal import Journal
from bayesgate.serving.model_cache import ModelCache
from bayesgate.serving.overrides import OverrideCache
from bayesgate.serving.snapshot import Snapshot
from bayesgate.serving.traffic_buffer import TrafficBuffer
from bayesgate.settings import Settings


@dataclass(frozen=True, slots=True)
class Context:
    settings: Settings
    database: Database
    job_notifier: JobNotifier
    model_cache: ModelCache
    overrides: OverrideCache
    snapshot: Snapshot
    journal: Journal
    traffic_buffer: TrafficBuffer = field(default_factory=TrafficBuffer)
    counters: ProcessCounters = field(default_factory=ProcessCounters)
    large_upload_lock: threading.Lock = field(default_factory=threading.Lock)
    auth_throttle: AuthFailureThrottle = field(default_factory=AuthFailureThrottle)
    key_use_times: dict[str, float] = field(default_factory=dict)  # Not yet stored; by key id.
    pending_microbatches: dict[object, Any] = field(default_factory=dict)  # See microbatch.py.


def build_context(settings: Settings, database: Database, job_notifier: JobNotifier) -> Context:
    """Return a context with empty caches. It makes no database call."""
    model_cache = ModelCache(database, settings.model_cache_bytes)
    overrides = OverrideCache()
    snapshot = Snapshot(database, model_cache, overrides, settings.admin_key)
    journal = Journal(database, settings)
    return Context(settings, database, job_notifier, model_cache, overrides, snapshot, journal)
