"""A process's copy of the state that classification needs: API keys, models and label overrides.

The database is the source of truth. Each process polls the change counter, loads what changed and
swaps a reference, so a request never waits for the database and succeeds during an outage.
"""

import logging
import threading
import time

from pydantic import SecretStr

from bayesgate.db.engine import Database
from bayesgate.db.repositories import (
    api_keys,
    change_counter,
    models,
    rules,
    traffic_profiles,
    versions,
)
from bayesgate.domain.credentials import hash_secret
from bayesgate.domain.registry import ApiKey, Model
from bayesgate.errors import BayesgateError, UnavailableError
from bayesgate.serving.model_cache import ModelCache
from bayesgate.serving.overrides import OverrideCache

ADMIN_KEY = ApiKey(id="admin", name="admin", role="admin")
_REFRESH_TIMEOUT_SECONDS = 1.0

logger = logging.getLogger(__name__)


class Snapshot:
    """API keys by secret digest and models by name, as of the last refresh."""

    def __init__(
        self,
        database: Database,
        model_cache: ModelCache,
        overrides: OverrideCache,
        admin_key: SecretStr | None,
    ) -> None:
        self._database = database
        self._model_cache = model_cache
        self._overrides = overrides
        self._admin_keys: dict[bytes, ApiKey] = {}
        if admin_key:
            self._admin_keys[hash_secret(admin_key.get_secret_value().encode())] = ADMIN_KEY
        self._change_number = -1
        self._refreshed_at = float("-inf")
        self._lock = threading.RLock()
        self.keys: dict[bytes, ApiKey] = self._admin_keys
        self.models: dict[str, Model] = {}

    @property
    def age_seconds(self) -> float:
        """Seconds since the last successful refresh started."""
        return time.monotonic() - self._refreshed_at

    def refresh(self) -> None:
        """Load every change that was committed before this call."""
        requested_at = time.monotonic()
        with self._lock:
            if self._refreshed_at <= requested_at:
                started_at = time.monotonic()
                self._load_changes()
                self._refreshed_at = started_at

    def try_refresh(self) -> None:
        """Refresh unless the database is slow or unavailable.

        Call it before rejecting an unknown key or model: another process may just have created it.
        """
        if self.age_seconds >= _REFRESH_TIMEOUT_SECONDS:
            return
        if self._lock.acquire(timeout=_REFRESH_TIMEOUT_SECONDS):
            try:
                self.refresh()
            except UnavailableError:
                pass  # The caller uses the current snapshot.
            finally:
                self._lock.release()

    def preload_live_version(self, model: Model) -> None:
        """Load the live version into the cache. Log a failure; requests will raise it again."""
        if model.live_version is not None:
            try:
                self._model_cache.load_scorer(model, model.live_version)
            except BayesgateError as error:
                logger.warning("Could not load a version of %s: %s", model.name, error.code)

    def _load_changes(self) -> None:
        with self._database.begin_read() as connection:
            change_number = change_counter.get_change_counter(connection)
            if change_number == self._change_number:
                return
            self.keys = api_keys.get_keys_by_digest(connection) | self._admin_keys
            self._overrides.refresh(connection)
            model_ids = models.get_model_ids(connection)
            changed_models = models.list_models_changed_since(connection, self._change_number)
            cached_versions = self._model_cache.list_cached_versions()
            existing_versions = versions.filter_existing_versions(connection, cached_versions)

        rules.prune_rule_cache(model_ids)
        traffic_profiles.prune_profile_cache(model_ids)
        for model_id, version in set(cached_versions) - existing_versions:
            self._model_cache.evict_version(model_id, version)
        models_by_name = {
            name: model for name, model in self.models.items() if model.id in model_ids
        }
        replaced_versions = []
        for model in changed_models:
            previous_model = models_by_name.get(model.name)
            previous_version = previous_model.live_version if previous_model else None
            if previous_version:
                should_preload = (model.id, previous_version) in cached_versions
            else:  # The first refresh leaves preloading to a background thread.
                should_preload = self._change_number >= 0
            if should_preload:
                self.preload_live_version(model)
            if previous_version and previous_version != model.live_version:
                replaced_versions.append((model.id, previous_version))
            models_by_name[model.name] = model
        self.models = models_by_name
        self._change_number = change_number
        for model_id, version in replaced_versions:
            self._model_cache.evict_version(model_id, version)
