from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.api import (
    assert_success,
    create_key_headers,
    make_posts,
    parse_error,
    train_model,
    upload_samples,
)
from tests.support.samples import (
    FEEDBACK_PATH,
    SAMPLES_PATH,
    build_numbered_records,
    build_record,
    count_table_rows,
    get_deletion_counts,
    get_receipt_counts,
    read_training_pairs,
)

CSV = b"text,label\nhello there,ok\nbuy pills,spam\nhello there,ok\nno label,\n"


@pytest.fixture
def upload_records(idle_client):
    def upload_records(records, **params):
        response = idle_client.post(SAMPLES_PATH, json=records, params=params)
        assert response.is_success, response.text
        return get_receipt_counts(response.json())

    return upload_records


@pytest.mark.parametrize("body", [{"content": CSV}, {"files": {"file": ("a.csv", CSV)}}])
def test_receipt_counts_every_row(idle_client, body):
    response = idle_client.post(SAMPLES_PATH, **body)
    receipt = response.json()
    assert (response.status_code, get_receipt_counts(receipt), receipt["skipped"]) == (
        201,
        (2, 0, 1),
        1,
    )
    assert receipt["labels"] == {"ok": 1, "spam": 1}
    assert (receipt["read_as"]["format"], len(receipt["problems"])) == ("csv", 1)
    [listed_upload] = idle_client.get("/models/m/uploads").json()["items"]
    assert listed_upload["created_at"] and listed_upload.items() >= receipt.items()


def test_invalid_multipart_form_is_rejected(idle_client):
    truncated_form = b'--b\r\nContent-Disposition: form-data; name="file"\r\n\r\n' + CSV
    multipart = {"Content-Type": "multipart/form-data; boundary=b"}
    for body in (
        {"files": {"file": CSV}, "data": {"dry_run": "true"}},
        {"content": truncated_form, "headers": multipart},
        {"content": CSV, "headers": multipart},
    ):
        assert idle_client.post(SAMPLES_PATH, **body).json()["code"] == "invalid_form"
    assert idle_client.get("/models/m").status_code == 404


@pytest.mark.parametrize("overrides", [{"max_upload_bytes": 40}])
def test_oversized_body_is_rejected_with_or_without_content_length(idle_client):
    assert idle_client.post(SAMPLES_PATH, content=CSV).status_code == 413
    assert idle_client.post(SAMPLES_PATH, content=iter([CSV])).status_code == 413


def test_dry_run_returns_exact_counts_and_stores_nothing(idle_client, context, upload_records):
    receipt = idle_client.post(SAMPLES_PATH, content=CSV, params={"dry_run": "true"}).json()
    assert (get_receipt_counts(receipt), receipt["upload"]) == ((2, 0, 1), None)
    assert receipt["preview"][1] == {"id": None, "text": "buy pills", "label": "spam"}
    assert idle_client.get("/models/m").status_code == 404

    upload_records([build_record("a", "ok", "1"), build_record("b", "ok")])
    records = [build_record("a", "spam", "1"), build_record("b", "ok"), build_record("c", "new")]
    dry_run_receipt = idle_client.post(
        SAMPLES_PATH, json=records, params={"dry_run": "true"}
    ).json()
    assert read_training_pairs(context) == [("a", "ok"), ("b", "ok")]
    receipt = idle_client.post(SAMPLES_PATH, json=records).json()
    assert get_receipt_counts(dry_run_receipt) == get_receipt_counts(receipt) == (1, 1, 1)
    assert dry_run_receipt["labels"] == receipt["labels"]


def test_existing_id_relabels_and_replaces_content_only_with_id_column(
    idle_client, context, upload_records
):
    upload_records([build_record("first", "ok", 1)])
    assert upload_records([build_record("first", "ok", "1")]) == (0, 0, 1)
    assert upload_records([build_record("first", "spam", 1.0)]) == (0, 1, 0)
    conflicting_records = [build_record("new", "ok", 2), build_record("other", "ok", 1)]
    response = idle_client.post(SAMPLES_PATH, json=conflicting_records)
    assert (response.status_code, response.json()["code"]) == (409, "id_conflict")
    assert read_training_pairs(context) == [("first", "spam")]
    assert upload_records(conflicting_records, id_column="id") == (1, 1, 0)
    assert read_training_pairs(context) == [("new", "ok"), ("other", "ok")]


def test_ids_are_scoped_to_their_model(idle_client, context, upload_records):
    upload_records([build_record("same", "ok"), build_record("first", "ok", "1")])
    other = idle_client.post(
        "/models/n/samples", json=[build_record("same", "ok"), build_record("b", "ok", "1")]
    )
    assert get_receipt_counts(other.json()) == (2, 0, 0)


def test_posts_without_ids_are_deduplicated_per_label(upload_records):
    assert upload_records(
        [build_record("a", "ok", "1"), build_record("a", "ok"), build_record("a", "spam")]
    ) == (2, 0, 1)
    assert upload_records(
        [build_record("a", "OK"), build_record("a", "spam"), build_record("a", "ok", "2")]
    ) == (1, 0, 2)


def test_duplicate_feature_rows_are_kept_unless_idempotency_key_repeats(
    idle_client, upload_records
):
    rows = [{"features": [1, 2], "label": "a"}] * 2
    assert upload_records(rows) == upload_records(rows) == (2, 0, 0)
    key = {"Idempotency-Key": "nightly-1"}
    first, retry = (idle_client.post(SAMPLES_PATH, json=rows, headers=key).json() for _ in range(2))
    assert first == retry and idle_client.get("/models/m").json()["samples"] == 6
    reused_key_response = idle_client.post(SAMPLES_PATH, json=rows[:1], headers=key)
    assert reused_key_response.json()["code"] == "idempotency_key_reused"


def test_labels_keep_their_first_spelling(context, upload_records):
    upload_records([build_record("a", "Spam"), build_record("b", "spam "), build_record("c", 1.0)])
    upload_records([build_record("d", "SPAM"), build_record("e", "1")])
    assert [label for _, label in read_training_pairs(context)] == [
        "Spam",
        "Spam",
        "1",
        "Spam",
        "1",
    ]


@pytest.mark.parametrize("overrides", [{"max_labels": 2}])
def test_label_limit_applies_across_uploads(idle_client, context, upload_records):
    upload_records([build_record("a", "x"), build_record("b", "y")])
    assert (
        idle_client.post(SAMPLES_PATH, json=[build_record("c", "z")]).json()["code"]
        == "too_many_labels"
    )
    assert len(read_training_pairs(context)) == 2


def test_undo_restores_replaced_samples_in_any_order(idle_client, context):
    first, second, third = (
        idle_client.post(SAMPLES_PATH, json=records, params={"id_column": "id"}).json()["upload"]
        for records in (
            [build_record("v1", "a", "1")],
            [build_record("v2", "b", "1"), build_record("extra", "b")],
            [build_record("v3", "c", "1")],
        )
    )
    assert get_deletion_counts(idle_client.delete(f"/models/m/uploads/{second}")) == (2, 0)
    assert read_training_pairs(context) == [("v3", "c")]
    assert idle_client.delete(SAMPLES_PATH, params={"upload": third}).json()["restored"] == 1
    assert read_training_pairs(context) == [("v1", "a")]
    assert idle_client.delete(f"/models/m/uploads/{third}").status_code == 404
    idle_client.delete(f"/models/m/uploads/{first}")
    assert count_table_rows(context) == count_table_rows(context, "labels") == 0


def test_first_upload_sets_input_schema_until_undone(idle_client, upload_records):
    first = idle_client.post(SAMPLES_PATH, json=[build_record("a", "x")]).json()["upload"]
    features = [{"features": [1], "label": "x"}]
    assert idle_client.post(SAMPLES_PATH, json=features).status_code == 422
    idle_client.delete(f"/models/m/uploads/{first}")
    assert upload_records(features) == (1, 0, 0)


def test_concurrent_uploads_store_each_post_once(context, upload_records):
    shared = [build_record(f"shared {n}", "ok") for n in range(20)]
    with ThreadPoolExecutor(20) as pool:
        outcomes = list(
            pool.map(
                lambda n: upload_records([*shared, build_record(f"own {n}", "spam")]), range(20)
            )
        )
    assert (
        sum(added_count for added_count, _, _ in outcomes)
        == len(read_training_pairs(context))
        == 40
    )


def test_recreated_model_inherits_no_rows(idle_client, context, upload_records):
    upload_records(build_numbered_records(5))
    idle_client.post("/models/m/feedback", json=build_record("mine", "ok"))
    assert idle_client.delete("/models/m").is_success
    for table in ("samples", "labels", "batches", "shapes", "pins", "deleted_models"):
        assert count_table_rows(context, table) == 0
    assert upload_records([build_record("different", "x", "1")]) == (1, 0, 0)


def test_upload_records_filename_and_actor(idle_client):
    key = create_key_headers(idle_client, "admin")
    idle_client.post(SAMPLES_PATH, content=CSV)
    idle_client.post(SAMPLES_PATH, content=CSV, params={"filename": "a\0" + "x" * 999}, headers=key)
    idle_client.post(SAMPLES_PATH, files={"file": ("评论.csv", CSV)})
    items = idle_client.get("/models/m/uploads").json()["items"]
    assert [item["filename"] for item in items] == ["评论.csv", "a\ufffd" + "x" * 254, None]
    assert {item["actor"] for item in items} == {"admin"}


@pytest.mark.parametrize("dry_run", [False, True])
def test_file_without_valid_rows_creates_no_model(idle_client, upload_records, dry_run):
    unlabelled = [build_record("a", ""), build_record("b", "")]
    response = idle_client.post(SAMPLES_PATH, json=unlabelled, params={"dry_run": dry_run})
    assert parse_error(response) == (422, "no_samples") and "no label" in response.json()["detail"]
    assert idle_client.get("/models/m").status_code == 404
    upload_records([build_record("a", "ok")])
    assert upload_records(unlabelled) == (0, 0, 0)


def test_only_one_concurrent_upload_creates_the_model(idle_client, context):
    def create_by_upload(number):
        key = {"Idempotency-Key": str(number)}
        body = [build_record(str(number), "ok")]
        return idle_client.post(f"{SAMPLES_PATH}?create=true", json=body, headers=key)

    with ThreadPoolExecutor(8) as pool:
        responses = list(pool.map(create_by_upload, range(8)))
    [(winner, _)] = read_training_pairs(context)
    receipt = responses.pop(int(winner)).json()
    assert {parse_error(response) for response in responses} == {(409, "model_exists")}
    assert create_by_upload(int(winner)).json() == receipt


def test_model_without_samples_uses_schema_and_labels_of_live_version(client, context):
    upload_samples(client, "origin", make_posts(("Spam", "Ham")))
    train_model(client, "origin")
    file = client.get("/models/origin/versions/1/export").content
    assert_success(client.post("/models/m/versions", content=file))
    assert client.post(SAMPLES_PATH, json=[{"features": [1], "label": "ham"}]).status_code == 422
    assert client.post(FEEDBACK_PATH, json={"features": [1], "label": "ham"}).status_code == 422
    assert_success(client.post(SAMPLES_PATH, json=[build_record("a", "SPAM")]))
    assert_success(client.put(f"{SAMPLES_PATH}/7", json=build_record("b", "ham")))
    assert read_training_pairs(context) == [("a", "Spam"), ("b", "Ham")]


@pytest.fixture
def starter_model(idle_client):
    assert_success(idle_client.post("/models", json={"name": "m", "starters": ["toxicity"]}))


@pytest.mark.parametrize("long_record_count", [0, 20], ids=["small", "in a child process"])
def test_starter_model_rejects_unknown_labels_and_lists_both_sets(
    idle_client, starter_model, long_record_count
):
    long_records = [build_record(f"{n} " + "x" * 150_000, 0) for n in range(long_record_count)]
    response = idle_client.post(
        SAMPLES_PATH, json=[build_record("a", 0), build_record("b", 1), *long_records]
    )
    assert parse_error(response) == (422, "unknown_label")
    assert all(f"'{label}'" in response.json()["detail"] for label in ("0", "1", "ok", "toxicity"))
    assert response.json()["remedies"][0]["option"] == "label_map"


def test_label_map_maps_file_labels_to_starter_model(
    idle_client, context, starter_model, upload_records
):
    rows = [build_record("a", 0), build_record("b", 1), build_record("c", "offtopic")]
    assert idle_client.post(
        SAMPLES_PATH, json=rows, params={"label_map": "0:ok,1:toxicity"}
    ).is_error
    upload_records(rows, label_map="0:OK,1:toxicity,offtopic:offtopic")
    upload_records([build_record("d", "OffTopic")])
    assert [label for _, label in read_training_pairs(context)] == [
        "ok",
        "toxicity",
        "offtopic",
        "offtopic",
    ]
