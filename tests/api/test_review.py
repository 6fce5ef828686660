from tests.support.review import list_pending_values
from tests.support.samples import FEEDBACK_PATH, SAMPLES_PATH, build_record

REVIEW_PATH = "/models/m/review"
REVIEW_ALL_SETTINGS = {"policy": {"flag": ["spam"], "review_at": 0.0, "block_at": 1.0}}


def test_review_queue_lists_posts_before_suspected_label_errors(client):
    records = [build_record(f"lovely garden flowers {n}", "ok") for n in range(60)]
    records += [build_record(f"cheap casino pills {n}", "spam") for n in range(60)]
    client.post(
        SAMPLES_PATH, json=[*records, build_record("cheap casino pills now", "ok", "wrong")]
    )
    assert client.post("/models/m/train?wait=true").status_code == 201
    assert client.patch("/models/m", json=REVIEW_ALL_SETTINGS | {"auto_train": False}).is_success
    request_body = {"model": "m", "text": "garden pills", "id": "p1"}

    assert client.post("/classify", json=request_body).json()["action"] == "review"
    assert client.get(REVIEW_PATH, params={"kind": "post"}).json()["items"] == []
    client.patch("/models/m", json={"review_queue": True})
    client.post("/classify", json=request_body)

    first_page = client.get(REVIEW_PATH, params={"limit": 1}).json()
    assert [(item["kind"], item["id"]) for item in first_page["items"]] == [("post", "p1")]
    [label_error] = client.get(
        REVIEW_PATH, params={"limit": 1, "cursor": first_page["next"]}
    ).json()["items"]
    assert (label_error["id"], label_error["label"], label_error["predicted"]) == (
        "wrong",
        "ok",
        "spam",
    )
    client.post(FEEDBACK_PATH, json={"id": "wrong", "label": "ok"}).raise_for_status()
    assert "cheap casino pills now" not in list_pending_values(client, kind="sample")
    repeated_response = client.post(FEEDBACK_PATH, json={"id": label_error["ref"], "label": "spam"})
    assert (repeated_response.status_code, repeated_response.json()["code"]) == (
        409,
        "already_decided",
    )
