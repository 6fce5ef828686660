"""A size-bounded LRU cache of loaded model versions."""

import copy
import threading
from dataclasses import dataclass
from itertools import count
from weakref import WeakValueDictionary

from bayesgate.db.engine import Database
from bayesgate.db.repositories import base_models, versions
from bayesgate.domain.registry import Model
from bayesgate.domain.text import quote_value
from bayesgate.errors import InvalidError, UnavailableError
lazy from bayesgate import ml, starters
lazy from bayesgate.features.rule_compiler import CompiledRules

_RULE_PRIORITIES = {"ignore": 0, "review": 1, "block": 2}


def adapt_to_traffic(
    thresholds: ml.Thresholds | None, model: Model, version: int
) -> ml.Thresholds | None:
    """Return the `thresholds` of `version`, adapted to the model's live traffic."""
    if thresholds is None or model.traffic_profile is None:
        return thresholds
    profile = ml.TrafficProfile.from_bytes(model.traffic_profile.data)
    return ml.adapt_thresholds(thresholds, version, profile)


class Scorer:
    """A version's classifier with the thresholds and compiled rules for the model's settings."""

    def __init__(self, version: int, classifier: ml.Classifier, model: Model) -> None:
        self.version = version
        self.classifier = classifier
        self._settings = (model.policy, model.rules)
        # None if the model has no policy, or if the version lacks a flagged label.
        policy = model.policy
        self.sample_thresholds = ml.select_thresholds(classifier, policy) if policy else None
        self._traffic_profile = model.traffic_profile
        self.thresholds = adapt_to_traffic(self.sample_thresholds, model, version)
        self.flagged_labels = self.thresholds.flagged_labels if self.thresholds else ()
        self.rules = sorted(model.rules, key=lambda rule: _RULE_PRIORITIES[rule.action])
        self.first_block_rule_index = sum(rule.action != "block" for rule in self.rules)
        options = self.thresholds.scoring_options if self.thresholds else ml.ScoringOptions()
        if self.rules and classifier.unicode_tables:
            rule_specs = [
                (rule.word or rule.domain or "", rule.word is None, rule.action)
                for rule in self.rules
            ]
            options = options._replace(rules=CompiledRules(classifier.unicode_tables, rule_specs))
        self.scoring_options = options

    def is_current(self, model: Model) -> bool:
        """Return whether this scorer was built for the settings and traffic profile of `model`."""
        return self._traffic_profile == model.traffic_profile and self.has_current_settings(model)

    def replace_traffic_profile(self, model: Model) -> Scorer:
        """Return a copy with thresholds for the traffic profile of `model`."""
        scorer = copy.copy(self)
        scorer._traffic_profile = model.traffic_profile
        scorer.thresholds = adapt_to_traffic(self.sample_thresholds, model, self.version)
        return scorer

    def has_current_settings(self, model: Model) -> bool:
        """Return whether this scorer was built for the policy and rules of `model`."""
        settings = (model.policy, model.rules)
        if settings != self._settings:
            return False
        self._settings = settings  # The next comparison then short-circuits on identity.
        return True


@dataclass(slots=True)
class _CacheEntry:
    scorer: Scorer
    last_access: int


class ModelCache:
    """Scorers by (model id, version number). Reads take no lock.

    Eviction is least recently used first, but never removes the newest entry.
    """

    def __init__(self, database: Database, max_bytes: int) -> None:
        self._database = database
        self._max_bytes = max_bytes
        self._entries: dict[tuple[int, int], _CacheEntry] = {}
        self._base_models: WeakValueDictionary[str, ml.Classifier] = WeakValueDictionary()
        self._access_counter = count()
        self._load_lock = threading.Lock()  # Concurrent misses for one version load it once.

    @property
    def nbytes(self) -> int:
        """The total size of the cached classifiers, counting each shared base model once."""
        classifiers = {entry.scorer.classifier for entry in self._entries.copy().values()}
        bases = {base.classifier for classifier in classifiers for base in classifier.bases}
        return sum(classifier.nbytes for classifier in classifiers | bases)

    def list_cached_versions(self) -> list[tuple[int, int]]:
        """Return the (model id, version number) of each entry."""
        return list(self._entries)

    def get_cached_scorer(self, model: Model, version: int) -> Scorer | None:
        """Return the scorer if it is cached for the model's current settings. Never blocks."""
        entry = self._entries.get((model.id, version))
        if entry is None or not entry.scorer.is_current(model):
            return None
        entry.last_access = next(self._access_counter)
        return entry.scorer

    def load_scorer(self, model: Model, version: int) -> Scorer:
        """Return the scorer, reading the version from the database on a cache miss."""
        if scorer := self.get_cached_scorer(model, version):
            return scorer
        with self._load_lock:
            if scorer := self.get_cached_scorer(model, version):
                return scorer
            entry = self._entries.get((model.id, version))
            if entry and entry.scorer.has_current_settings(model):
                scorer = entry.scorer.replace_traffic_profile(model)
                entry.scorer = scorer
                return scorer
            classifier = entry.scorer.classifier if entry else self._read_classifier(model, version)
            return self.add_classifier(model, version, classifier)

    def add_classifier(self, model: Model, version: int, classifier: ml.Classifier) -> Scorer:
        """Cache a scorer for `classifier`, and evict older entries that exceed the size limit."""
        scorer = Scorer(version, classifier, model)
        self._entries[model.id, version] = _CacheEntry(scorer, next(self._access_counter))
        oldest_first = sorted(self._entries.copy().items(), key=lambda item: item[1].last_access)
        excess_bytes = self.nbytes - self._max_bytes
        for key, entry in oldest_first[:-1]:
            if excess_bytes <= 0:
                break
            excess_bytes -= entry.scorer.classifier.nbytes
            self.evict_version(*key)
        return scorer

    def evict_version(self, model_id: int, version: int) -> None:
        self._entries.pop((model_id, version), None)

    def _read_classifier(self, model: Model, version: int) -> ml.Classifier:
        with self._database.begin_read() as connection:
            model_file = versions.read_version_file(connection, model, version)
        try:
            return ml.deserialize_classifier(model_file, self._load_base_model)
        except InvalidError as error:
            raise UnavailableError(
                "version_unreadable",
                f"Version {version} of {quote_value(model.name)} cannot be loaded. {error.detail} "
                "Roll back, or train again.",
            ) from error

    def _load_base_model(self, digest: str) -> ml.Classifier:
        """Return the base model with this digest. All versions built on it share one instance."""
        if digest == starters.get_model_digest():
            return starters.load_classifier()
        base_model = self._base_models.get(digest)
        if base_model is None:
            with self._database.begin_read() as connection:
                model_file = base_models.read_base_model_file(connection, digest)
            base_model = ml.deserialize_classifier(model_file or b"", self._load_base_model)
            self._base_models[digest] = base_model
        return base_model
