"""Label overrides from corrections, cached so that classification makes no database call."""

import threading
from collections import defaultdict
from collections.abc import Sequence
from itertools import compress, count
from typing import NamedTuple

from sqlalchemy import Connection

from bayesgate.db.repositories import label_overrides, models
from bayesgate.domain.fingerprints import compute_post_key, is_short_post
from bayesgate.domain.inputs import Input
from bayesgate.serving.prefilter import compute_prefilter_hashes


class LabelOverride(NamedTuple):
    label: str
    is_short: bool  # Unrelated authors may write this post, so the override must not block it.


class ModelOverrides:
    """One model's override labels by post key."""

    def __init__(self) -> None:
        self.labels: dict[int | None, str] = {}
        self.prefilter_hashes: set[int] = set()  # Includes the hashes of removed overrides.

    def find_override(self, item: Input) -> LabelOverride | None:
        label = self.labels.get(compute_post_key(item))
        return None if label is None else LabelOverride(label, is_short_post(item))

    def find_overrides(self, items: Sequence[Input]) -> list[tuple[int, LabelOverride]]:
        """Return (index in `items`, override) for each item that has an override."""
        hashes = compute_prefilter_hashes(items)
        candidate_indices = compress(count(), map(self.prefilter_hashes.__contains__, hashes))
        return [
            (index, override)
            for index in candidate_indices
            if (override := self.find_override(items[index]))
        ]


class OverrideCache:
    """The overrides of all models. Reads take no lock: each update is one atomic dict operation."""

    def __init__(self) -> None:
        self._overrides_by_model: dict[int, ModelOverrides] = {}
        self._change_number = 0
        self._refresh_lock = threading.Lock()

    def get_model_overrides(self, model_id: int) -> ModelOverrides | None:
        """Return the model's overrides, or None if it has none."""
        overrides = self._overrides_by_model.get(model_id)
        return overrides if overrides and overrides.labels else None

    def refresh(self, connection: Connection) -> None:
        """Apply the changes since the last refresh, and drop the overrides of deleted models."""
        with self._refresh_lock:
            latest_change_number = self._change_number
            changes = list(label_overrides.list_changes_since(connection, self._change_number))
            self._add_prefilter_hashes(connection, changes)
            for change in changes:
                labels = self._get_or_create_overrides(change.model_id).labels
                if change.label is None:
                    labels.pop(change.deduplication_key, None)
                else:
                    labels[change.deduplication_key] = change.label
                latest_change_number = max(latest_change_number, change.change_number)
            self._change_number = latest_change_number
            for model_id in self._overrides_by_model.keys() - models.get_model_ids(connection):
                del self._overrides_by_model[model_id]

    def _get_or_create_overrides(self, model_id: int) -> ModelOverrides:
        return self._overrides_by_model.setdefault(model_id, ModelOverrides())

    def _add_prefilter_hashes(
        self, connection: Connection, changes: Sequence[label_overrides.OverrideChange]
    ) -> None:
        keys_by_model: dict[int, list[int]] = defaultdict(list)
        for change in changes:
            if change.label is not None:
                keys_by_model[change.model_id].append(change.deduplication_key)
        for model_id, keys in keys_by_model.items():
            hashes = self._get_or_create_overrides(model_id).prefilter_hashes
            for items in label_overrides.iter_override_inputs(connection, model_id, keys):
                hashes.update(compute_prefilter_hashes(items))
