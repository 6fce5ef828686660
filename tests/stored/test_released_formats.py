"""Each released format must load and reproduce its recorded scores. Never modify the fixtures."""

import gzip
import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from bayesgate.ml.serialization.container import FORMAT_VERSION
from tests.stored.record import capture_responses
from tests.support.api import assert_success, classify_text, send_feedback, train_model

RELEASE_DIRECTORIES = sorted(Path(__file__).parent.glob("format-*"))


def build_approx(value):
    """Wrap each nested float in `pytest.approx`; rounding varies with the CPU and numpy version."""
    if isinstance(value, dict):
        return {name: build_approx(element) for name, element in value.items()}
    if isinstance(value, list):
        return [build_approx(element) for element in value]
    return pytest.approx(value, rel=1e-6, abs=1e-9) if isinstance(value, float) else value


def project_to_recorded_fields(recorded, value):
    """Return `value` without the fields absent from `recorded`, which later releases added."""
    if isinstance(recorded, dict):
        return {
            name: project_to_recorded_fields(element, value[name])
            for name, element in recorded.items()
        }
    if isinstance(recorded, list):
        return [project_to_recorded_fields(*pair) for pair in zip(recorded, value, strict=True)]
    return value


def serve_release(launch, directory, release):
    (directory / "data").mkdir()
    database = gzip.decompress((release / "bayesgate.db.gz").read_bytes())
    (directory / "data" / "bayesgate.db").write_bytes(database)
    return launch.serve().client


@pytest.mark.parametrize("database_url", [None])
@pytest.mark.parametrize("release", RELEASE_DIRECTORIES, ids=lambda release: release.name)
def test_released_database_reproduces_recorded_responses(launch, tmp_path, release):
    recorded = json.loads((release / "recorded.json").read_text())
    if release.name == "format-1":
        # That release had no `max_held`, so it sent these two posts to review.
        for unknown_post in recorded["models"]["comments"]["first_version"][4:6]:
            unknown_post["action"] = "allow"
    client = serve_release(launch, tmp_path, release)
    responses = capture_responses(client, recorded["key"], recorded["models"])
    assert project_to_recorded_fields(recorded, responses) == build_approx(recorded)
    assert train_model(client, "comments")["live"]


@pytest.mark.parametrize("release", RELEASE_DIRECTORIES, ids=lambda release: release.name)
def test_released_model_file_reproduces_recorded_probabilities(client, release):
    recorded = json.loads((release / "recorded.json").read_text())["models"]["comments"]
    assert_success(
        client.post("/models/m/versions", content=(release / "comments.bayesgate").read_bytes())
    )
    batch = assert_success(
        client.post("/classify/batch", json={"model": "m", "items": recorded["inputs"]})
    )
    scores = [prediction["probabilities"] for prediction in batch["results"]]
    assert scores == build_approx(
        [prediction["probabilities"] for prediction in recorded["first_version"]]
    )


@pytest.mark.parametrize("database_url", [None])
def test_format_1_migration_preserves_manual_promotions_and_known_labels(launch, tmp_path):
    client = serve_release(launch, tmp_path, RELEASE_DIRECTORIES[0])
    send_feedback(
        client, "the butler did it, and his twin helped", "spoiler", "comments", new_label=True
    )
    prediction = classify_text(client, "the butler did it, and his twin helped", "comments")
    assert (prediction["action"], prediction["reason"]) == ("review", "new_label")
    assert classify_text(client, "thanks for the helpful guide", "comments")["action"] == "allow"
    with closing(sqlite3.connect(tmp_path / "data" / "bayesgate.db")) as database:
        timestamp_matches = database.execute(
            "SELECT chosen_at = created_at FROM versions"
        ).fetchall()
    assert timestamp_matches == [(1,)] * 5
    assert assert_success(client.post("/models/comments/rollback"))["version"] == 1


def test_current_format_has_recorded_fixtures():
    assert f"format-{FORMAT_VERSION}" in [release.name for release in RELEASE_DIRECTORIES]
