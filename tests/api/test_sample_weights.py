"""A sample's `weight` in uploads, feedback, listings and exports."""

import pytest

from tests.support.samples import FEEDBACK_PATH, SAMPLES_PATH

RECORDS = [
    {"id": "1", "text": "fine", "label": "ok", "weight": 2.5},
    {"id": "2", "text": "pills", "label": "spam"},
]


def list_weights(client, path=SAMPLES_PATH):
    return {sample["id"]: sample["weight"] for sample in client.get(path).json()["items"]}


@pytest.mark.parametrize("file_format", ["csv", "jsonl"])
def test_weight_survives_export_and_upload(idle_client, file_format):
    idle_client.post(SAMPLES_PATH, json=RECORDS)
    export = idle_client.get(SAMPLES_PATH, params={"format": file_format})
    copy_path = SAMPLES_PATH.replace("/samples", "-copy/samples")
    assert idle_client.post(copy_path, content=export.content).is_success
    assert list_weights(idle_client, copy_path) == {"1": 2.5, "2": 1}


def test_weight_is_kept_until_another_is_given(idle_client):
    idle_client.post(SAMPLES_PATH, json=RECORDS)
    correction = {"id": "1", "text": "fine", "label": "spam"}
    assert idle_client.post(FEEDBACK_PATH, json=correction).json()["weight"] == 2.5
    assert idle_client.post(FEEDBACK_PATH, json=correction | {"weight": 1}).json()["weight"] == 1
    idle_client.delete(f"{FEEDBACK_PATH}/1")
    idle_client.put(f"{SAMPLES_PATH}/2", json={"label": "spam", "weight": 4})
    assert list_weights(idle_client) == {"1": 2.5, "2": 4}


@pytest.mark.parametrize("weight", [0, -1, 1e300, "heavy", True, [1]])
def test_invalid_weight_is_rejected(idle_client, weight):
    record = RECORDS[0] | {"weight": weight}
    idle_client.post(SAMPLES_PATH, json=RECORDS[1:])
    for path, body in ((SAMPLES_PATH, [record]), (FEEDBACK_PATH, record)):
        response = idle_client.post(path, json=body)
        assert response.status_code == 422
        assert "weight" in response.text
    assert list_weights(idle_client) == {"2": 1}
