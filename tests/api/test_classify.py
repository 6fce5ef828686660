import pytest

from tests.support.api import (
    HAM,
    SPAM,
    assert_success,
    classify_text,
    parse_error,
    send_feedback,
    train_model,
    upload_and_train,
    upload_samples,
)

LIMITS = {"max_post_chars": 50, "max_body_bytes": 500, "max_batch_items": 3}


def test_upload_train_and_classify(client):
    assert parse_error(client.post("/classify", json={"text": "hi"})) == (404, "model_not_found")
    upload_samples(client, "default")
    assert parse_error(client.post("/classify", json={"text": "hi"})) == (409, "no_live_version")
    train_model(client, "default")
    form = {"Content-Type": "application/x-www-form-urlencoded"}
    prediction = assert_success(
        client.post("/classify", content=f'{{"text": "{SPAM}"}}', headers=form)
    )
    assert sum(prediction.pop("probabilities").values()) == pytest.approx(1)
    assert prediction == {
        "model": "default",
        "version": 1,
        "label": "spam",
        "basis": "evidence",
        "action": None,
    }
    assert classify_text(client, HAM, "default", version=None, tokens=None, id=7)["label"] == "ham"


def test_batch_results_equal_single_results(client):
    upload_and_train(client)
    assert_success(
        client.patch("/models/m", json={"policy": {"flag": ["spam"]}, "auto_train": False})
    )
    send_feedback(client, "a long post that a moderator has seen and found to be spam", "spam")
    items = [
        {"text": SPAM},
        {"text": ""},
        {"tokens": ["lovely", "recipe"]},
        {"text": "a long post that a moderator has seen and found to be spam"},
        {"text": HAM * 1000},
    ]
    for explain in (False, True):
        fields = {"model": "m", "explain": explain}
        single_results = [
            assert_success(client.post("/classify", json=fields | item)) for item in items
        ]
        batch = assert_success(client.post("/classify/batch", json=fields | {"items": items}))
        assert batch == {"model": "m", "version": 1, "results": single_results}
        assert all(("explanation" in single) == explain for single in single_results)
    large_batch = assert_success(
        client.post("/classify/batch", json={"model": "m", "items": items[:2] * 1100})
    )
    assert [result["basis"] for result in large_batch["results"]] == ["evidence", "prior"] * 1100
    assert (
        assert_success(client.post("/classify/batch", json={"model": "m", "items": []}))["results"]
        == []
    )


def test_actions_follow_policy_and_corrections(client):
    upload_and_train(client)
    policy = {"flag": ["SPAM"], "review_at": 0.2, "block_at": 0.3}
    assert_success(client.patch("/models/m", json={"policy": policy, "auto_train": False}))
    assert classify_text(client, SPAM)["action"] == "block"
    assert classify_text(client, HAM)["action"] == "allow"
    assert [classify_text(client, "")[field] for field in ("basis", "action")] == [
        "prior",
        "review",
    ]

    send_feedback(client, SPAM, "ham")
    prediction = classify_text(client, SPAM.upper())
    assert (prediction["basis"], prediction["action"]) == ("correction", "allow")
    assert prediction["probabilities"] == {"ham": 1, "spam": 0}
    assert classify_text(client, SPAM, version=1)["label"] == "spam"
    send_feedback(client, "Nice post!", "spam")
    assert classify_text(client, "Nice post!")["action"] == "review"
    send_feedback(client, HAM, "off-topic", new_label=True)
    assert classify_text(client, HAM)["probabilities"] == {"ham": 0, "spam": 0, "off-topic": 1}

    assert_success(client.patch("/models/m", json={"policy": None}))
    assert classify_text(client, SPAM)["action"] is None


def test_lone_surrogate_and_nul_are_accepted(client):
    upload_and_train(client)
    for body in (
        rb'{"model": "m", "explain": true, "text": "cheap \ud83d\u0000 pills"}',
        rb'{"model": "m", "explain": true, "tokens": ["cheap", "\ud83d\u0000", "pills"]}',
    ):
        assert assert_success(client.post("/classify", content=body))["label"] == "spam"


@pytest.mark.parametrize("overrides", [LIMITS])
def test_invalid_request_errors_name_the_cause(client):
    upload_and_train(client)
    for path, body, status, cause in [
        ("", b'{"model": "m"}', 422, "`text`"),
        ("", b"[]", 422, "JSON object"),
        ("", b'{"text": ', 422, "not valid JSON"),
        ("", b'{"text": "\xff"}', 422, "UTF-8"),
        ("", b'{"model": "m", "txet": "a"}', 422, "txet"),
        ("", rb'{"model": "m", "\ud800": "a"}', 422, ""),
        ("", rb'{"model": "\ud800\u0000", "text": "a"}', 404, "no model"),
        ("", b'{"model": "m", "text": 5}', 422, "text"),
        ("", b'{"model": "m", "text": "a", "tokens": ["a"]}', 422, "not both"),
        ("", b'{"model": "m", "features": [NaN]}', 422, "NaN"),
        ("", b'{"model": "m", "features": [1e999]}', 422, "1e999"),
        ("", b'{"model": "m", "features": [[1]]}', 422, "feature 0"),
        ("", b'{"model": "m", "features": 1}', 422, "`features`"),
        ("", b'{"model": "m", "text": "a", "version": 9}', 404, "version 9"),
        ("", b'{"model": "m", "text": "a", "version": 99999999999}', 422, "version"),
        ("", b'{"model": "m", "text": "%b"}' % (b"a" * 51), 413, "limit is 50"),
        ("", b" " * 501, 413, "500 bytes"),
        ("", iter([b" " * 300] * 2), 413, "500 bytes"),
        ("?explain=true", b'{"model": "m", "text": "a"}', 422, "explain"),
        ("/batch", b'{"model": "m"}', 422, "items"),
        ("/batch", b'{"model": "m", "items": [{"text": "a"}, {}]}', 422, "items[1]"),
        ("/batch", b'{"model": "m", "items": [{"text": "a"}, {"features": [1]}]}', 422, "items[1]"),
        ("/batch", b'{"model": "m", "items": [{}, {}, {}, {}]}', 413, "3 items"),
        ("/batch", b'{"model": "m", "items": [%b{}]}' % (b"{}," * 99), 413, "3 items"),
    ]:
        response = client.post(f"/classify{path}", content=body)
        assert parse_error(response)[0] == status, (body, response.text)
        assert cause in response.json()["detail"], body
    braces = {"model": "m", "items": [{"text": '{["' * 16}] * 3}
    assert len(assert_success(client.post("/classify/batch", json=braces))["results"]) == 3


@pytest.mark.parametrize("overrides", [{"model_cache_bytes": 1}])
def test_evicted_models_are_loaded_on_demand(client, context):
    for name in "abc":
        upload_and_train(client, name, algorithm="multinomial")
    for name in "abcab":
        assert classify_text(client, name=name)["label"] == "spam"
        assert len(context.model_cache.list_cached_versions()) == 1


def test_validation_error_path_uses_request_field_names(client):
    upload_and_train(client)
    for path, fields, expected_path in [
        ("/classify", {"int": 1}, "int: unknown field"),
        ("/classify", {"list[str]": 1}, "list[str]: unknown field"),
        ("/classify", {"id": {"str": 1}}, "id: Input should be a valid string. id: Input"),
        ("/classify", {"author": "a" * 257}, "author: should have at most 256"),
        ("/classify/batch", {"items": [{"str": 1}]}, "items[0].str: unknown field"),
        ("/models/m/feedback", {"label": "ham", "features": {"int": []}}, "features.int: Input"),
        ("/models/m/feedback", {}, "`label` or `labels` is required"),
    ]:
        assert expected_path in client.post(path, json=fields).json()["detail"]


def test_author_is_accepted_and_response_has_nosniff_header(client):
    upload_and_train(client)
    for author in ("u7", 7, "", None):
        response = client.post("/classify", json={"model": "m", "text": SPAM, "author": author})
        assert assert_success(response) == classify_text(client)
        assert response.headers["x-content-type-options"] == "nosniff"
