"""Posts in a language that the model does not know."""

import pytest

from tests.integrations.test_perspective import parse_google_error
from tests.support.api import HAM, SPAM, assert_success, classify_text
from tests.support.integrations import post_akismet, post_analyze

FINNISH_THREAT = "Minä etsin sinut ja tapan sinut, odota vain"
THAI_THREAT = "ฉันจะฆ่าแก"
RUSSIAN_POST = "Спасибо за отличный рецепт, завтра попробую приготовить"


@pytest.mark.parametrize(
    ("text", "expected_language"),
    [
        ("thanks for the lovely recipe, we really enjoyed the article", "en"),
        ("nobody here has ever seen such wonderful weather", "en"),
        ("😀", "en"),
        (f"{SPAM} это очень выгодное предложение", "ru"),
    ],
)
def test_response_names_language_and_has_whole_post_span(
    anonymous_client, key, text, expected_language
):
    response = assert_success(post_analyze(anonymous_client, key, text))
    assert response["languages"] == response["detectedLanguages"] == [expected_language]
    scores = response["attributeScores"]["TOXICITY"]
    utf16_length = len(text.encode("utf-16-le")) // 2
    assert scores["spanScores"] == [
        {"begin": 0, "end": utf16_length, "score": scores["summaryScore"]}
    ]


@pytest.mark.parametrize(("text", "language"), [(FINNISH_THREAT, "fi"), (THAI_THREAT, "th")])
def test_unknown_language_gets_googles_error(anonymous_client, key, text, language):
    expected_fields = {"detectedLanguages": [language], "attribute": "TOXICITY"}
    for request_fields, extra_fields in [
        ({}, {}),
        ({"languages": [language]}, {"requestedLanguages": [language]}),
    ]:
        response = post_analyze(anonymous_client, key, text, **request_fields)
        assert parse_google_error(response) == (
            "LANGUAGE_NOT_SUPPORTED_BY_ATTRIBUTE",
            f"Attribute TOXICITY does not support request languages: {language}",
        )
        [details] = response.json()["error"]["details"]
        assert details["languageNotSupportedByAttributeError"] == expected_fields | extra_fields
    response = post_analyze(anonymous_client, key, text, dropUnsupportedAttributes=True)
    assert assert_success(response)["attributeScores"] == {}
    assert_success(post_analyze(anonymous_client, key, text, languages=["en-GB"]))


def test_unfamiliar_post_is_spam_only_with_other_evidence(shared_server, anonymous_client, key):
    padding = f" {RUSSIAN_POST}" * 20
    for text, expected_body in [
        (RUSSIAN_POST, "false"),
        (HAM + padding, "false"),
        (SPAM + padding, "true"),
    ]:
        assert classify_text(shared_server.client, text, "spam")["reason"] == "unfamiliar"
        assert post_akismet(anonymous_client, key, "comment-check", text).text == expected_body
