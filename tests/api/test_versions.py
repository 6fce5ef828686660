from sqlalchemy import update

from bayesgate.db.tables.registry import version_files
from tests.support.api import (
    SPAM,
    assert_success,
    classify_text,
    get_live_version,
    make_posts,
    parse_error,
    train_model,
    upload_and_train,
    upload_samples,
)


def list_history(client):
    events = assert_success(client.get("/models/m/history"))["items"]
    return [(event["action"], event["previous"], event["version"]) for event in reversed(events)]


def test_promotion_rollback_and_history(client):
    upload_and_train(client)
    assert parse_error(client.post("/models/m/rollback")) == (409, "nothing_to_roll_back")
    train_model(client)
    unpromoted = train_model(client, promote="never")
    assert (unpromoted["version"], unpromoted["live"], classify_text(client)["version"]) == (
        3,
        False,
        2,
    )
    assert classify_text(client, version=3)["version"] == 3

    for _ in range(2):
        assert assert_success(
            client.put("/models/m/live", json={"version": 3, "reason": "looks good"})
        )["live"]
    assert classify_text(client)["version"] == 3
    assert assert_success(client.get("/models/m/history"))["items"][0]["reason"] == "looks good"
    for previous_version in (2, 1):
        assert assert_success(client.post("/models/m/rollback"))["version"] == previous_version
        assert classify_text(client)["version"] == previous_version
    assert list_history(client) == [
        ("promote", None, 1),
        ("promote", 1, 2),
        ("promote", 2, 3),
        ("rollback", 3, 2),
        ("rollback", 2, 1),
    ]
    assert parse_error(client.put("/models/m/live", json={"version": 9})) == (
        404,
        "version_not_found",
    )


def test_version_with_swapped_labels_is_not_promoted(client):
    first_receipt = upload_samples(client)
    train_model(client)
    assert_success(client.patch("/models/m", json={"auto_train": False}))
    for label in first_receipt["labels"]:  # Undoing the upload would discredit version 1.
        assert_success(client.delete(f"/models/m/samples?label={label}"))
    upload_samples(client, samples=make_posts(("ham", "spam")))
    version = train_model(client)
    assert not version["live"]
    assert version["held_because"]
    assert classify_text(client)["label"] == "spam"
    assert train_model(client, promote="always")["live"]
    assert classify_text(client)["label"] == "ham"


def test_version_without_flagged_label_cannot_be_promoted(client):
    upload_and_train(client)
    upload_samples(client, samples=[{"text": f"you fool {n}", "label": "rude"} for n in range(9)])
    flag_rude = {"policy": {"flag": ["rude"]}, "auto_train": False}
    assert parse_error(client.patch("/models/m", json=flag_rude)) == (422, "unknown_label")
    train_model(client, promote="always")
    assert_success(client.patch("/models/m", json=flag_rude))
    assert parse_error(client.post("/models/m/rollback")) == (409, "flagged_label_missing")
    assert (
        parse_error(client.put("/models/m/live", json={"version": 1}))[1] == "flagged_label_missing"
    )
    assert classify_text(client, version=1)["action"] is None
    assert_success(client.delete("/models/m/samples?label=rude"))
    assert "'rude'" in train_model(client, promote="always")["held_because"]
    assert get_live_version(client) == 2


def test_version_report_list_and_delete(client):
    trained_version = upload_and_train(client)
    assert trained_version == assert_success(client.get("/models/m/versions/1"))
    assert (trained_version["samples"], trained_version["bands"]) == (200, None)
    assert trained_version["metrics"]["accuracy"] > 0.95
    assert_success(
        client.patch("/models/m", json={"policy": {"flag": ["spam"], "review_at": 0.25}})
    )
    assert assert_success(client.get("/models/m/versions/1"))["bands"]["review_at"] == 0.25

    train_model(client, promote="never")
    listed_versions = assert_success(client.get("/models/m/versions"))["items"]
    assert [(version["version"], version["live"]) for version in listed_versions] == [
        (2, False),
        (1, True),
    ]
    assert listed_versions[1]["metrics"]["accuracy"] == trained_version["metrics"]["accuracy"]
    assert parse_error(client.delete("/models/m/versions/1")) == (409, "version_is_live")
    assert_success(client.delete("/models/m/versions/2"))
    assert (
        parse_error(client.post("/classify", json={"model": "m", "text": "a", "version": 2}))[0]
        == 404
    )
    assert train_model(client)["version"] == 3


def test_export_and_import_preserve_scores(client):
    upload_and_train(client)
    file = client.get("/models/m/versions/1/export").content
    import_response = client.post("/models/copy/versions", files={"file": file})
    assert (import_response.status_code, import_response.headers["location"]) == (
        201,
        "/models/copy/versions/1",
    )
    assert (import_response.json()["origin"], import_response.json()["live"]) == ("imported", True)
    assert classify_text(client, SPAM, "copy") == classify_text(client, SPAM) | {"model": "copy"}
    assert not assert_success(client.post("/models/copy/versions?promote=never", content=file))[
        "live"
    ]

    assert parse_error(client.post("/models/new/versions", content=file[:-9]))[0] == 422
    assert parse_error(client.get("/models/new"))[0] == 404
    upload_samples(client, "table", [{"features": [1], "label": "a"}])
    assert parse_error(client.post("/models/table/versions", content=file)) == (
        409,
        "shape_mismatch",
    )


def test_evaluation_stores_no_samples(client):
    upload_and_train(client)
    file = f"verdict,post\nspam,{SPAM}\nham,buy free casino chips\n"
    query = "label_column=verdict&text_column=post"
    report = assert_success(client.post(f"/models/m/versions/1/evaluate?{query}", content=file))
    assert (report["samples"], report["metrics"]["accuracy"]) == (2, 0.5)
    assert assert_success(client.get("/models/m"))["samples"] == 200


def test_corrupt_version_cannot_be_promoted(client, context):
    upload_and_train(client)
    train_model(client, promote="never")
    train_model(client)
    with context.database.begin_write() as connection:
        connection.execute(
            update(version_files).where(version_files.c.number < 3).values(data=b"?")
        )
    context.model_cache.evict_version(1, 2)
    assert parse_error(client.put("/models/m/live", json={"version": 2})) == (
        503,
        "version_unreadable",
    )
    assert parse_error(client.post("/models/m/rollback")) == (503, "version_unreadable")
    assert classify_text(client)["version"] == 3
