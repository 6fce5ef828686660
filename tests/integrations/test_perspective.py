import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bayesgate.errors import InvalidError
from bayesgate.integrations.sentence_splitter import MAX_SENTENCES, split_sentences
from bayesgate.settings import read_settings
from tests.support.api import HAM, SPAM, assert_success, classify_text, parse_error
from tests.support.integrations import (
    ANALYZE_PATH,
    SUGGEST_PATH,
    build_analyze_request,
    create_short_key,
    get_summary_score,
    list_feedback_samples,
    post_akismet,
    post_analyze,
    post_suggest_score,
)


def parse_google_error(response):
    """Assert that `response` has Google's error format, and return the error type and message."""
    error = response.json()["error"]
    assert (response.status_code, error["code"], error["status"]) == (400, 400, "INVALID_ARGUMENT")
    [detail] = error["details"]
    assert detail["@type"] == "type.googleapis.com/google.commentanalyzer.v1alpha1.Error"
    return detail["errorType"], error["message"]


def test_attribute_score_equals_flagged_probability_of_its_model(
    shared_server, anonymous_client, key
):
    attributes = ["TOXICITY", "SEVERE_TOXICITY", "PRAISE", "spam"]
    response = assert_success(
        post_analyze(anonymous_client, key, SPAM, attributes, languages=["zh"], clientToken="t")
    )
    native_result = classify_text(shared_server.client, name="toxicity")["probabilities"]
    expected = [
        native_result["spam"],
        native_result["spam"],
        native_result["ham"],
        native_result["spam"],
    ]
    scores = [{"value": pytest.approx(value), "type": "PROBABILITY"} for value in expected]
    assert response == {
        "attributeScores": {
            name: {
                "summaryScore": score,
                "spanScores": [{"begin": 0, "end": len(SPAM), "score": score}],
            }
            for name, score in zip(attributes, scores, strict=True)
        },
        "languages": ["zh"],
        "detectedLanguages": ["zh"],
        "clientToken": "t",
    }


def test_rules_apply_to_perspective_and_akismet(shared_server, anonymous_client, key):
    assert_success(
        shared_server.client.post("/models", json={"name": "threat", "starters": ["threat"]})
    )
    rules = [{"word": "gnome", "action": "review"}, {"domain": "scam.example", "action": "block"}]
    texts = HAM, f"{HAM} gnome", f"{HAM} scam.example"
    try:
        for name in ("threat", "spam"):
            assert_success(shared_server.client.put(f"/models/{name}/rules", json={"rules": rules}))
        unmatched_score, *rule_scores = (
            get_summary_score(
                assert_success(post_analyze(anonymous_client, key, text, ["THREAT"])), "THREAT"
            )
            for text in texts
        )
        akismet_responses = [
            post_akismet(anonymous_client, key, "comment-check", text).text for text in texts
        ]
    finally:
        assert_success(shared_server.client.delete("/models/threat"))
        assert_success(shared_server.client.put("/models/spam/rules", json={"rules": []}))
    assert unmatched_score < 0.5 and rule_scores == [0.9, 1]
    assert akismet_responses == ["false", "true", "true"]


def test_scores_below_threshold_are_omitted(anonymous_client, key):
    requested_attributes = {name: {"scoreThreshold": 0.9} for name in ("TOXICITY", "PRAISE")}
    assert list(
        assert_success(post_analyze(anonymous_client, key, SPAM, requested_attributes))[
            "attributeScores"
        ]
    ) == ["TOXICITY"]
    response = assert_success(
        post_analyze(
            anonymous_client,
            key,
            f"{HAM}. {SPAM}. {HAM}",
            requested_attributes,
            spanAnnotations=True,
        )
    )
    assert list(response["attributeScores"]["TOXICITY"]) == ["spanScores"]
    assert [span["begin"] for span in response["attributeScores"]["TOXICITY"]["spanScores"]] == [30]


def test_spans_are_sentences_with_utf16_offsets(anonymous_client, key):
    response = assert_success(
        post_analyze(anonymous_client, key, f"😀😀 {HAM}。{SPAM} \ud83d", spanAnnotations=True)
    )
    first_span, second_span = response["attributeScores"]["TOXICITY"]["spanScores"]
    assert (first_span["begin"], first_span["end"], second_span["begin"], second_span["end"]) == (
        0,
        34,
        34,
        55,
    )
    assert first_span["score"]["value"] < 0.1 < 0.9 < second_span["score"]["value"]
    response = assert_success(post_analyze(anonymous_client, key, SPAM, spanAnnotations=True))
    [only_span] = response["attributeScores"]["TOXICITY"]["spanScores"]
    assert (only_span["end"], only_span["score"]["value"]) == (
        len(SPAM),
        get_summary_score(response),
    )


def test_span_count_is_limited_to_max_sentences(anonymous_client, key):
    response = assert_success(
        post_analyze(anonymous_client, key, "win! " * 10_000, spanAnnotations=True)
    )
    spans = response["attributeScores"]["TOXICITY"]["spanScores"]
    assert (len(spans), spans[-1]["end"]) == (MAX_SENTENCES, 50_000)


def test_numbers_and_domains_do_not_end_a_sentence():
    sentences = split_sentences('\nSee a.example for 3.5. "Why?!" 好。走\nno')
    expected = ["\nSee a.example for 3.5. ", '"Why?!" ', "好。", "走\n", "no"]
    assert [sentence.text for sentence in sentences] == expected


@settings(derandomize=True, database=None, deadline=None)
@given(st.text("a .!。\n😀”", min_size=1))
def test_sentences_partition_text_by_utf16_offsets(text):
    encoded_text = text.encode("utf-16-le")
    sentences = split_sentences(text)
    assert "".join(sentence.text for sentence in sentences) == text
    for sentence in sentences:
        assert (
            encoded_text[2 * sentence.begin : 2 * sentence.end].decode("utf-16-le") == sentence.text
        )
        assert sentence.text


@pytest.mark.parametrize(
    "body",
    [
        '{comment: {text: "win cheap: pills"}, requestedAttributes: {TOXICITY:{}} }',
        '{"comment": {"text": "win cheap: pills"}, "requested_attributes": {"TOXICITY": null}}',
        '{"comment": {"text": "win cheap: pills", "type": "PLAIN_TEXT"}, "doNotStore": "true",'
        ' "languages": [], "requestedAttributes": {"TOXICITY": []}, "sessionId": 7,'
        ' "clientToken": "\\ud83d", "context": {"entries": [{"text": "thanks"}]}}',
    ],
)
def test_analyze_accepts_nonstandard_request_bodies(anonymous_client, key, body):
    response = assert_success(
        anonymous_client.post(f"{ANALYZE_PATH}?key={key}&alt=json", content=body)
    )
    assert get_summary_score(response) == get_summary_score(
        assert_success(post_analyze(anonymous_client, key, "win cheap: pills"))
    )


@pytest.mark.parametrize(
    ("attribute", "cause"),
    [("THREAT", "no model"), ("UNTRAINED", "no live version"), ("UNFLAGGED", "no policy")],
)
def test_unsupported_attribute_is_rejected_or_dropped(anonymous_client, key, attribute, cause):
    error_type, message = parse_google_error(
        post_analyze(anonymous_client, key, SPAM, ["TOXICITY", attribute])
    )
    assert error_type == "INVALID_REQUEST"
    assert attribute in message and cause in message
    response = assert_success(
        post_analyze(
            anonymous_client, key, SPAM, ["TOXICITY", attribute], dropUnsupportedAttributes=True
        )
    )
    assert list(response["attributeScores"]) == ["TOXICITY"]


@pytest.mark.parametrize(
    ("body", "expected_type", "cause"),
    [
        ({}, "COMMENT_EMPTY", "comment.text"),
        (build_analyze_request(""), "COMMENT_EMPTY", "comment.text"),
        (build_analyze_request("a" * 200_001), "COMMENT_TOO_LONG", "200,000"),
        (build_analyze_request("a" * 2**21), "COMMENT_TOO_LONG", "bytes"),
        (build_analyze_request("a", []), "NO_REQUESTED_ATTRIBUTES", "requestedAttributes"),
        (build_analyze_request("a", map(str, range(51))), "INVALID_REQUEST", "at most 50"),
        (
            build_analyze_request("a", {"SPAM": {"scoreType": "RAW"}}),
            "INVALID_REQUEST",
            "scoreType",
        ),
        (
            build_analyze_request("a", {"SPAM": {"scoreThreshold": 2}}),
            "INVALID_REQUEST",
            "scoreThreshold",
        ),
        (build_analyze_request("a", doNotStore="perhaps"), "INVALID_REQUEST", "doNotStore"),
        ([], "INVALID_REQUEST", "JSON object"),
    ],
)
def test_invalid_request_reports_error_type_and_cause(
    anonymous_client, key, body, expected_type, cause
):
    error_type, message = parse_google_error(
        anonymous_client.post(ANALYZE_PATH, params={"key": key}, json=body)
    )
    assert error_type == expected_type
    assert cause in message


def test_malformed_bodies_return_google_error_format(anonymous_client, key):
    for body in (b"{", b"\xff", b'{"requestedAttributes": {"\\ud83d": 1}}', b"[" * 50_000):
        assert parse_google_error(
            anonymous_client.post(ANALYZE_PATH, params={"key": key}, content=body)
        )[1]
    assert (
        parse_google_error(post_analyze(anonymous_client, key, SPAM, ["\ud83d\0"]))[0]
        == "INVALID_REQUEST"
    )
    assert (
        "summaryScore"
        in parse_google_error(post_suggest_score(anonymous_client, key, SPAM, {"TOXICITY": 1.5}))[1]
    )
    assert parse_error(anonymous_client.get(ANALYZE_PATH)) == (405, "method_not_allowed")


def test_perspective_enforces_key_role_and_scope(shared_server, anonymous_client):
    assert "Send a key" in parse_google_error(post_analyze(anonymous_client, "", SPAM))[1]
    assert "not known" in parse_google_error(post_analyze(anonymous_client, "wrong", SPAM))[1]
    key = create_short_key(shared_server.client, "classify", ["spam"])
    assert_success(post_analyze(anonymous_client, key, SPAM, ["SPAM"]))
    assert "no model 'toxicity'" in parse_google_error(post_analyze(anonymous_client, key, SPAM))[1]
    forbidden_response = post_suggest_score(anonymous_client, key, SPAM, {"SPAM": 1})
    assert (forbidden_response.status_code, forbidden_response.json()["error"]["status"]) == (
        403,
        "PERMISSION_DENIED",
    )


def test_discovery_root_url_defaults_to_request_origin(anonymous_client):
    headers = {"Host": "nb.example", "X-Forwarded-Proto": "https"}
    document = assert_success(
        anonymous_client.get("/prefix/$discovery/rest?version=v1alpha1", headers=headers)
    )
    assert document["rootUrl"] == document["baseUrl"] == "https://nb.example/prefix/"


@pytest.mark.parametrize("database_url", [None], ids=["sqlite"])
@pytest.mark.parametrize("overrides", [{"public_url": "https://forum.example/nb"}])
def test_discovery_root_url_uses_public_url_setting(idle_client):
    assert (
        assert_success(idle_client.get("/$discovery/rest"))["rootUrl"]
        == "https://forum.example/nb/"
    )


def test_malformed_perspective_models_error_names_the_setting(monkeypatch):
    monkeypatch.setenv("BAYESGATE_PERSPECTIVE_MODELS", "TOXICITY:comments")
    with pytest.raises(InvalidError, match=r"BAYESGATE_PERSPECTIVE_MODELS.*TOXICITY=comments"):
        read_settings()


def test_span_scores_store_sample_only_when_conclusive(shared_server, anonymous_client, key):
    for token, spans, expected_labels in [
        ("one bad", [(0, 3, 0), (4, 7, 0.9)], ["spam"]),
        ("all good", [(4, 7, 0.1), (0, 3, 0)], ["ham"]),
        ("half good", [(0, 3, 0)], []),
    ]:
        scores = [
            {"begin": begin, "end": end, "score": {"value": value}} for begin, end, value in spans
        ]
        body = {"comment": {"text": "😀. Hi."}, "clientToken": token}
        body["attributeScores"] = {"TOXICITY": {"spanScores": scores}}
        assert_success(anonymous_client.post(SUGGEST_PATH, params={"key": key}, json=body))
        assert [
            row[2]
            for row in list_feedback_samples(shared_server.client, "toxicity")
            if row[0] == token
        ] == expected_labels


def test_experimental_or_versioned_attribute_resolves_to_base_attribute(anonymous_client, key):
    attributes = ["TOXICITY", "TOXICITY_EXPERIMENTAL", "SEVERE_TOXICITY_EXPERIMENTAL"]
    attributes += ["TOXICITY@6", "SEVERE_TOXICITY@2", "TOXICITY_EXPERIMENTAL@1"]
    response = assert_success(post_analyze(anonymous_client, key, SPAM, attributes))
    assert len({get_summary_score(response, name) for name in attributes}) == 1


def test_summary_score_equals_native_score_for_padded_post(shared_server, anonymous_client, key):
    text = f"{HAM}. " * 9 + SPAM
    native_result = classify_text(shared_server.client, text, "toxicity")
    assert (
        get_summary_score(assert_success(post_analyze(anonymous_client, key, text)))
        == native_result["score"]
    )


def test_batch_route_does_not_shadow_api_routes(shared_server):
    assert shared_server.client.get("/models/batch").json()["code"] == "model_not_found"
    assert shared_server.client.post("/classify/batch?x=1").json()["code"] == "unknown_parameter"
