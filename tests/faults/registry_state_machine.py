"""A state machine that applies each operation to a cluster and to a reference model."""

import secrets
from collections import Counter

from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from tests.faults.helpers import export_samples, list_all_items
from tests.support.api import assert_success, parse_error
from tests.support.processes import wait_until

IDS = st.sampled_from("1234")
LABELS = st.sampled_from(["ham", "spam"])


def build_text(sample_id):
    return f"the post word{'abcdef'[int(sample_id)] * 2}"


class RegistryStateMachine(RuleBasedStateMachine):
    def __init__(self, cluster, restarts, steps):
        super().__init__()
        self.cluster = cluster
        self.restarts = restarts
        self.steps = steps
        self.name = f"history-{secrets.token_hex(4)}"
        self.path = f"/models/{self.name}"
        self.uploaded = {}
        self.corrected = {}
        self.versions = []  # The training samples of each version.
        self.scores = {}  # Keyed by training samples, which determine a version.
        self.live_history = []
        self.upload_samples({"0": "ham", "5": "spam"})
        assert_success(self.client.patch(self.path, json={"auto_train": False}))

    @property
    def client(self):
        """The client for this step; steps alternate between the processes."""
        return (self.cluster.first_client, self.cluster.second_client)[len(self.steps) % 2]

    @property
    def samples(self):
        return self.uploaded | self.corrected

    @rule(labels=st.dictionaries(IDS, LABELS, min_size=1))
    def upload_samples(self, labels):
        file = [
            {"id": sample_id, "text": build_text(sample_id), "label": label}
            for sample_id, label in labels.items()
        ]
        receipt = assert_success(self.client.post(f"{self.path}/samples", json=file))
        assert receipt["added"] == len(labels.keys() - self.samples.keys())
        self.uploaded |= {
            sample_id: label
            for sample_id, label in labels.items()
            if sample_id not in self.corrected
        }

    @rule(sample_id=IDS, label=LABELS)
    def submit_correction(self, sample_id, label):
        body = {"id": sample_id, "text": build_text(sample_id), "label": label}
        assert_success(self.client.post(f"{self.path}/feedback", json=body))
        self.corrected[sample_id] = label

    @rule(sample_id=IDS)
    def undo_correction(self, sample_id):
        status = self.client.delete(f"{self.path}/feedback/{sample_id}").status_code
        assert status == (204 if self.corrected.pop(sample_id, None) else 404)

    @rule(sample_id=IDS)
    def delete_sample(self, sample_id):
        status = self.client.delete(f"{self.path}/samples/{sample_id}").status_code
        assert status == (204 if sample_id in self.samples else 404)
        self.uploaded.pop(sample_id, None)
        self.corrected.pop(sample_id, None)

    @rule(promote=st.sampled_from(["always", "never"]))
    def train_version(self, promote):
        version = assert_success(
            self.client.post(f"{self.path}/train?wait=true", json={"promote": promote})
        )
        self.versions.append((frozenset(self.samples.items()), frozenset(self.corrected)))
        assert version["version"] == len(self.versions)
        assert version["labels"] == Counter(self.samples.values())
        scores = [
            prediction["probabilities"]
            for prediction in self._classify_all(version=version["version"])
        ]
        assert scores == self.scores.setdefault(self.versions[-1], scores)
        if promote == "always":
            self.live_history.append(version["version"])

    @rule(number=st.integers(1, 4))
    def promote_version(self, number):
        response = self.client.put(f"{self.path}/live", json={"version": number})
        assert response.status_code == (200 if number <= len(self.versions) else 404)
        if response.is_success:
            self.live_history = [*(n for n in self.live_history if n != number), number]

    @rule()
    def roll_back(self):
        response = self.client.post(f"{self.path}/rollback")
        if len(self.live_history) < 2:
            assert parse_error(response) == (409, "nothing_to_roll_back")
        else:
            self.live_history.pop()
            assert assert_success(response)["version"] == self.live_history[-1]

    @precondition(lambda self: self.live_history)
    @rule()
    def restart_cluster(self):
        if self.restarts:
            self.restarts.pop()
            self.cluster.restart()

    @invariant()
    def matches_reference_model(self):
        model = assert_success(self.client.get(self.path))
        assert model["labels"] == Counter(self.samples.values())
        assert [model["live_version"]] == (self.live_history[-1:] or [None])
        assert {
            sample["id"]: sample["label"] for sample in export_samples(self.client, self.name)
        } == self.samples
        assert len(list_all_items(self.client, f"{self.path}/versions")) == len(self.versions)
        self.steps.append(self.name)
        if self.live_history:
            wait_until(self._has_expected_predictions, timeout_seconds=10)

    def _has_expected_predictions(self):
        live = self.live_history[-1]
        expected = list(self.scores[self.versions[live - 1]])
        for sample_id, label in self.corrected.items():
            expected[int(sample_id)] = {"ham": 0, "spam": 0} | {label: 1}
        return [prediction.get("probabilities") for prediction in self._classify_all()] == expected

    def _classify_all(self, **fields):
        batch = {"model": self.name, "items": [{"text": build_text(n)} for n in range(6)], **fields}
        return self.client.post("/classify/batch", json=batch).json().get("results", [])


def run_state_machine(cluster, examples, restarts):
    """Return the step count. Restarts are slow, so `restarts` limits all examples together."""
    steps, restarts_left = [], [None] * restarts
    run_state_machine_as_test(
        lambda: RegistryStateMachine(cluster, restarts_left, steps),
        settings=settings(
            derandomize=True,
            database=None,
            deadline=None,
            max_examples=examples,
            stateful_step_count=30,
            phases=[Phase.generate],
            suppress_health_check=list(HealthCheck),
        ),
    )
    return len(steps)
