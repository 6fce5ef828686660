import pytest

from tests.support.samples import (
    FEEDBACK_PATH,
    SAMPLES_PATH,
    build_numbered_records,
    build_record,
    count_table_rows,
    find_override_label,
    get_deletion_counts,
    get_receipt_counts,
    read_training_pairs,
)

POSTS = [
    build_record("=1+1", "Spam", 'a/b\\ "{,}" NULL'),
    build_record("NA", "ok") | {"author": "=007"},
    build_record("0123", "ok"),
    build_record('two\r\nlines, "quoted" 你好', "好"),
    {"tokens": ["as", "given "], "label": "ok"},
]
TABULAR_RECORDS = [{"features": {"age": 31, "sky": "007", "wet": True}, "label": 1}] * 2 + [
    {"features": {"age": 0.1, "late": "new column"}, "label": 2}
]


def list_all_items(client, path=SAMPLES_PATH, **params):
    items = []
    while True:
        page = client.get(path, params={"limit": 2} | params).json()
        items += page["items"]
        if page["next"] is None:
            return items
        params["cursor"] = page["next"]


def list_texts(client, **params):
    return [item["text"] for item in list_all_items(client, **params)]


def test_pagination_follows_insertion_order(idle_client):
    idle_client.post(SAMPLES_PATH, json=build_numbered_records(6))
    expected = [record["text"] for record in build_numbered_records(6)]
    assert list_texts(idle_client) == expected
    assert list_texts(idle_client, order="newest") == expected[::-1]


def test_filters_apply_individually_and_combined(idle_client):
    first_receipt = idle_client.post(
        SAMPLES_PATH, json=[build_record("ÉCOLE 100%", "ok"), build_record("pills", "spam")]
    ).json()
    second_receipt = idle_client.post(SAMPLES_PATH, json=[build_record("école", "spam")]).json()
    idle_client.post(FEEDBACK_PATH, json=build_record("rude", "spam") | {"actor": "ann"})
    created_at = list_all_items(idle_client, upload=second_receipt["upload"])[0]["created_at"]

    assert list_texts(idle_client, label=" SPAM") == ["pills", "école", "rude"]
    assert list_texts(idle_client, q="École") == ["ÉCOLE 100%", "école"]
    assert list_texts(idle_client, q="%") == ["ÉCOLE 100%"]
    assert list_texts(idle_client, upload=first_receipt["upload"], label="spam") == ["pills"]
    assert list_texts(idle_client, actor="ann") == list_texts(
        idle_client, actor="ann", label="spam"
    )
    assert list_texts(idle_client, actor="ann") == ["rude"]
    assert list_texts(idle_client, since=created_at) == ["école", "rude"]
    assert len(list_texts(idle_client, since="2001-01-01")) == 4
    for unmatched_filter in (
        {"label": "x"},
        {"upload": "\0"},
        {"since": "2999-01-01"},
        {"actor": "\0"},
    ):
        assert list_texts(idle_client, **unmatched_filter) == []


@pytest.mark.parametrize("export_format", ["csv", "jsonl"])
@pytest.mark.parametrize("records", [POSTS, TABULAR_RECORDS], ids=["posts", "table"])
def test_export_round_trips_through_upload(idle_client, export_format, records):
    idle_client.post(SAMPLES_PATH, json=records)
    export = idle_client.get(SAMPLES_PATH, params={"format": export_format}).content
    assert get_receipt_counts(idle_client.post(SAMPLES_PATH, content=export).json()) == (
        0,
        0,
        len(records),
    )
    idle_client.post("/models/copy/samples", content=export)
    assert (
        idle_client.get("/models/copy/samples", params={"format": export_format}).content == export
    )


def test_features_are_returned_in_request_format(idle_client):
    idle_client.post(SAMPLES_PATH, json=[{"features": {"age": 3}, "label": "a"}])
    idle_client.post(SAMPLES_PATH, json=[{"features": {"sky": "grey", "age": 4}, "label": "a"}])
    returned_features = [item["features"] for item in list_all_items(idle_client)]
    assert returned_features == [{"age": 3, "sky": None}, {"age": 4, "sky": "grey"}]
    idle_client.post("/models/n/samples", json=[{"features": [1.5, None], "label": "a"}])
    assert list_all_items(idle_client, "/models/n/samples")[0]["features"] == [1.5, None]


def test_put_adds_replaces_and_relabels(idle_client, context):
    idle_client.post(SAMPLES_PATH, json=[build_record("kept", "ok")])
    path = f"{SAMPLES_PATH}/forum/7"
    assert idle_client.put(path, json={"label": "ok"}).status_code == 404
    assert idle_client.put(path, json=build_record("draft", "ok")).status_code == 201
    assert idle_client.put(path, json=build_record("final", "ok")).status_code == 200
    assert idle_client.put(path, json={"label": "spma"}).json()["code"] == "unknown_label"
    relabelled_sample = idle_client.put(path, json={"label": "spam", "new_label": True}).json()
    assert idle_client.put(path, json=relabelled_sample).json() == relabelled_sample
    assert (
        idle_client.post(SAMPLES_PATH, json=[build_record("final", "ok", "forum/7")]).json()[
            "outranked"
        ]
        == 1
    )
    assert idle_client.get(path).json() == relabelled_sample
    assert (relabelled_sample["id"], relabelled_sample["corrected"]) == ("forum/7", True)
    assert read_training_pairs(context) == [("final", "spam"), ("kept", "ok")]
    assert idle_client.put(path, json=build_record("x", "ok", "8")).json()["code"] == "id_mismatch"
    assert idle_client.put(path, json={"features": [1], "label": "ok"}).status_code == 422


def test_put_on_correction_updates_its_override(idle_client, context):
    idle_client.post(SAMPLES_PATH, json=[build_record("a", "ok"), build_record("b", "spam")])
    idle_client.post(FEEDBACK_PATH, json=build_record("before", "ok", "7"))
    idle_client.put(f"{SAMPLES_PATH}/7", json=build_record("after", "spam"))
    assert (find_override_label(context, "before"), find_override_label(context, "after")) == (
        None,
        "spam",
    )


def test_deleting_unknown_sample_changes_nothing(idle_client, context):
    idle_client.post(SAMPLES_PATH, json=build_numbered_records(2))
    for sample_id in ("9", "%00", "", "x" * 5000):
        assert idle_client.delete(f"{SAMPLES_PATH}/{sample_id}").status_code in (404, 422)
    assert idle_client.delete(f"{SAMPLES_PATH}/9").json()["code"] == "sample_not_found"
    assert len(read_training_pairs(context)) == 2


def test_bulk_delete_requires_nonempty_filter(idle_client, context):
    idle_client.post(SAMPLES_PATH, json=[*build_numbered_records(3), build_record("pills", "spam")])
    for query in ("", "label=", "q=%20", "since=", "label=ok&q=", "lable=ok", "label=ok&limit=1"):
        assert idle_client.delete(f"{SAMPLES_PATH}?{query}").status_code == 422
    assert get_deletion_counts(idle_client.delete(f"{SAMPLES_PATH}?label=OK")) == (3, 0)
    assert read_training_pairs(context) == [("pills", "spam")]


def test_delete_by_actor_undoes_their_corrections(idle_client, context):
    idle_client.post(SAMPLES_PATH, json=[build_record("fine", "ok"), build_record("pills", "spam")])
    idle_client.post(FEEDBACK_PATH, json=build_record("pills", "ok") | {"actor": 42})
    assert get_deletion_counts(idle_client.delete(f"{SAMPLES_PATH}?actor=42")) == (1, 1)
    assert read_training_pairs(context) == [("fine", "ok"), ("pills", "spam")]
    assert find_override_label(context, "pills") is None


@pytest.mark.parametrize("route", [f"{SAMPLES_PATH}/7", f"{SAMPLES_PATH}?q=private"])
def test_deletion_erases_text_and_undo_records(idle_client, context, settings, route):
    idle_client.post(
        SAMPLES_PATH,
        json=[*build_numbered_records(5), build_record("private one " * 900, "ok", "7")],
    )
    idle_client.post(f"{SAMPLES_PATH}?id_column=id", json=[build_record("private two", "ok", "7")])
    idle_client.post(FEEDBACK_PATH, json=build_record("private three", "ok", "7"))

    def read_database_files():
        return b"".join(path.read_bytes() for path in settings.data_dir.glob("bayesgate.db*"))

    assert context.database.is_postgres or b"private" in read_database_files()
    assert idle_client.delete(route).is_success
    assert count_table_rows(context) == 5
    assert b"private" not in read_database_files()


def test_authors_are_stored_returned_and_filterable(idle_client, context):
    authored_records = [
        build_record("one", "ok", "1") | {"author": 42},
        build_record("two", "spam", "2"),
    ]
    idle_client.post(SAMPLES_PATH, json=authored_records)
    idle_client.put(f"{SAMPLES_PATH}/3", json=build_record("three", "ok") | {"author": "42"})
    idle_client.post(FEEDBACK_PATH, json=build_record("four", "spam") | {"author": "u7"})
    assert [item["author"] for item in list_all_items(idle_client)] == ["42", None, "42", "u7"]
    assert list_texts(idle_client, author="42") == list_texts(idle_client, author="42", label="ok")
    assert list_texts(idle_client, author="42") == ["one", "three"]
    assert idle_client.delete(f"{SAMPLES_PATH}?author=").status_code == 422
    assert get_deletion_counts(idle_client.delete(f"{SAMPLES_PATH}?author=42")) == (2, 0)
    assert read_training_pairs(context) == [("four", "spam"), ("two", "spam")]


def test_author_can_be_added_and_survives_updates(idle_client, context):
    def upload_record(record):
        return get_receipt_counts(idle_client.post(SAMPLES_PATH, json=[record]).json())

    upload_record(build_record("kept", "spam"))
    upload_record(build_record("one", "ok", "1"))
    assert upload_record(build_record("one", "ok", "1") | {"author": "u7"}) == (0, 1, 0)
    assert upload_record(build_record("one", "ok", "1")) == (0, 0, 1)
    assert upload_record(build_record("one", "spam", "1")) == (0, 1, 0)
    idle_client.put(f"{SAMPLES_PATH}/1", json={"label": "ok"})
    idle_client.post(FEEDBACK_PATH, json=build_record("edited", "spam", "1"))
    assert list_texts(idle_client, author="u7") == ["edited"]
    assert get_deletion_counts(idle_client.delete(f"{SAMPLES_PATH}?author=u7")) == (1, 0)
    assert count_table_rows(context) == 1


@pytest.mark.parametrize("overrides", [{"max_post_chars": 3_000_000}])
def test_page_size_is_limited_in_bytes(idle_client):
    idle_client.post(
        SAMPLES_PATH, json=[build_record(letter * 3_000_000, "ok") for letter in "abcd"]
    )
    page = idle_client.get(SAMPLES_PATH).json()
    assert len(page["items"]) == 3
    assert [text[0] for text in list_texts(idle_client, cursor=page["next"])] == ["d"]
