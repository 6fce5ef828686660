from sqlalchemy import func, select

from bayesgate.db.tables.common import metadata
from tests.support.api import (
    assert_success,
    classify_text,
    parse_error,
    send_feedback,
    train_model,
    upload_and_train,
    upload_samples,
)


def test_model_list_is_paginated(idle_client):
    for name in ("a", "评论", "c"):
        upload_samples(idle_client, name)
    first_page = assert_success(idle_client.get("/models?limit=2"))
    last_page = assert_success(idle_client.get(f"/models?limit=2&cursor={first_page['next']}"))
    assert [model["name"] for model in first_page["items"] + last_page["items"]] == [
        "a",
        "评论",
        "c",
    ]
    assert last_page["next"] is None
    assert last_page["items"] == [assert_success(idle_client.get("/models/c"))]
    assert last_page["items"][0]["labels"] == {"ham": 100, "spam": 100}
    assert assert_success(idle_client.get(f"/models/c/versions?cursor={'9' * 18}"))["items"] == []
    for query in ("limit=0", "cursor=x", "limt=2"):
        assert parse_error(idle_client.get(f"/models?{query}"))[0] == 422
    assert parse_error(idle_client.get("/models/a%00")) == (404, "model_not_found")


def test_settings_update_independently_and_invalid_update_is_atomic(idle_client):
    upload_samples(idle_client)
    assert_success(
        idle_client.patch("/models/m", json={"policy": {"flag": [" Spam"], "block_at": 0.9}})
    )
    model = assert_success(idle_client.patch("/models/m", json={"review_queue": True}))
    assert model["policy"] == {
        "flag": ["spam"],
        "review_at": None,
        "block_at": 0.9,
        "max_wrong_blocks": 0.002,
        "max_held": 0.1,
        "traffic_share": None,
    }
    assert (model["review_queue"], model["auto_train"]) == (True, True)
    for change, cause in [
        ({"policy": {"flag": ["spma"]}}, "'ham'"),
        ({"policy": {"flag": None}}, "policy.flag"),
        ({"policy": {"flag": ["spam", "ham"]}}, "every label"),
        ({"policy": {"flag": ["spam"], "review_at": 0.9, "block_at": 0.5}}, "review_at"),
        ({"auto_train": None}, "auto_train"),
        ({"autotrain": False}, "autotrain"),
    ]:
        response = idle_client.patch("/models/m", json=change | {"review_queue": False})
        assert parse_error(response)[0] == 422
        assert cause in response.json()["detail"]
    assert assert_success(idle_client.get("/models/m")) == model


def test_model_deletion_removes_all_rows(client, database):
    upload_and_train(client)
    send_feedback(client, "some post", "spam")
    assert_success(client.delete("/models/m"))
    assert parse_error(client.post("/classify", json={"model": "m", "text": "a"}))[0] == 404
    with database.begin_read() as connection:
        counts = {
            table.name: connection.scalar(select(func.count()).select_from(table))
            for table in metadata.sorted_tables
        }
    assert [name for name, count in counts.items() if count] == ["changes", "database_identity"]

    upload_samples(client, samples=[{"text": "x", "label": "a"}, {"text": "y", "label": "b"}])
    assert train_model(client, algorithm="multinomial")["version"] == 1
    assert set(classify_text(client, "some post")["probabilities"]) == {"a", "b"}
