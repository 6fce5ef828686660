import pytest

from bayesgate.errors import UnavailableError
from bayesgate.integrations.request_parsing import FormFieldParser, decode_text
from bayesgate.services.samples import corrections
from tests.support.api import HAM, SPAM, assert_success, classify_text
from tests.support.integrations import create_moderated_model, create_short_key, post_akismet


def get_akismet_header_names(response):
    assert response.status_code == 200
    assert response.headers["content-type"] == "text/plain; charset=utf-8"
    return {name.removeprefix("x-akismet-") for name in response.headers if "akismet" in name}


def test_comment_check_reports_block_and_review_as_spam_without_discard_header(
    shared_server, anonymous_client, key
):
    guids = set()
    for text, action, body in [
        (SPAM, "block", b"true"),
        ("win cheap lovely", "review", b"true"),
        (HAM, "allow", b"false"),
        ("", "allow", b"false"),
        (f"{SPAM} " * 2000, "block", b"true"),
    ]:
        assert classify_text(shared_server.client, text, "spam")["action"] == action
        response = post_akismet(anonymous_client, key, "comment-check", text)
        assert (response.content, get_akismet_header_names(response)) == (body, {"guid"})
        guids.add(response.headers["x-akismet-guid"])
    assert len(guids) == 5


def test_comment_check_uses_single_scoped_model_or_defaults_to_spam(
    shared_server, anonymous_client
):
    for models, expected_body in [(["好评"], "false"), (["好评", "spam"], "true")]:
        key = create_short_key(shared_server.client, models=models)
        assert post_akismet(anonymous_client, key, "comment-check", SPAM).text == expected_body


@pytest.mark.parametrize(
    ("fields", "expected_body"),
    [
        ({"comment_author": "akismet-guaranteed-spam"}, "true"),
        ({"comment_author": "viagra-test-123"}, "true"),
        ({"comment_author_email": "akismet-guaranteed-spam@example.com"}, "true"),
        ({"user_role": "administrator"}, "false"),
    ],
)
def test_akismet_test_values_require_key_but_no_model(
    shared_server, anonymous_client, fields, expected_body
):
    key = create_short_key(shared_server.client, models=["absent"])
    assert post_akismet(anonymous_client, key, "comment-check", **fields).text == expected_body
    assert post_akismet(anonymous_client, "wrong", "comment-check", **fields).text == "invalid"


@pytest.mark.parametrize("endpoint", ["verify-key", "comment-check", "submit-spam", "submit-ham"])
def test_missing_or_invalid_key_returns_invalid_with_debug_header(anonymous_client, endpoint):
    for key in ("", "wrong", "密钥"):
        response = post_akismet(anonymous_client, key, endpoint, SPAM)
        assert (response.content, get_akismet_header_names(response)) == (
            b"invalid",
            {"debug-help"},
        )


@pytest.mark.parametrize(
    ("role", "model", "endpoint", "text_length", "cause"),
    [
        ("classify", "没有", "comment-check", 1, "no model"),
        ("classify", "untrained", "comment-check", 1, "no live version"),
        ("classify", "unflagged", "comment-check", 1, "no policy"),
        ("classify", "spam", "comment-check", 200_001, "200,000"),
        ("classify", "spam", "comment-check", 2**21, "bytes"),
        ("classify", "spam", "submit-spam", 1, "role feedback"),
        ("feedback", "spam", "submit-ham", 200_001, "200,000"),
    ],
)
def test_errors_return_message_in_body_and_debug_header(
    shared_server, anonymous_client, role, model, endpoint, text_length, cause
):
    response = post_akismet(
        anonymous_client,
        create_short_key(shared_server.client, role, [model]),
        endpoint,
        "a" * text_length,
    )
    assert get_akismet_header_names(response) == {"debug-help"}
    assert cause in response.text
    assert response.headers["x-akismet-debug-help"] == response.text


@pytest.mark.parametrize("database_url", [None], ids=["sqlite"])
def test_submission_returns_503_when_database_is_unavailable(client, monkeypatch):
    def raise_unavailable(*_, **__):
        raise UnavailableError("database_unavailable", "The database is unavailable.")

    create_moderated_model(client, "spam")
    monkeypatch.setattr(corrections, "submit_correction", raise_unavailable)
    assert post_akismet(client, create_short_key(client), "submit-spam", SPAM).status_code == 503


def test_account_endpoints_return_constant_responses(anonymous_client, key):
    assert (
        assert_success(post_akismet(anonymous_client, key, "get-subscription"))["status"]
        == "active"
    )
    for endpoint, body in [("get-stats", ""), ("token", ""), ("deactivate", "deactivated")]:
        response = post_akismet(anonymous_client, key, endpoint)
        assert (response.status_code, response.text) == (200, body)
    assert post_akismet(anonymous_client, key, "verify-key").text == "valid"
    assert (
        assert_success(anonymous_client.get("/1.2/key-sites", params={"api_key": key}))["total"]
        == 0
    )


def test_form_parser_matches_exact_field_names():
    form = b"POST_key=1&key=a+b%2B%26%zz&keys=2&text=&x=%26key%3D3"
    assert FormFieldParser("key", "text").parse_fields(form) == {b"key": b"a b+&%zz"}


@pytest.mark.parametrize(
    ("value", "charset", "text"),
    [
        ("加群领红包".encode("gbk"), b"GBK", "加群领红包"),
        ("café".encode("latin-1"), b"ISO-8859-1", "café"),
        ("café".encode(), b"ISO-8859-1", "café"),
        *[(b"caf\xe9", name, "caf\ufffd") for name in (b"", b"\xff\0", b"base64", b"idna")],
    ],
)
def test_decode_text_prefers_utf8_and_falls_back_to_blog_charset(value, charset, text):
    assert decode_text(value, charset) == text


def test_administrator_is_matched_in_role_list(anonymous_client, key):
    for roles, expected_body in [
        ("administrator,super_admin", "false"),
        ("editor,administrator", "false"),
        ("shop_administrator,editor", "true"),
    ]:
        assert (
            post_akismet(anonymous_client, key, "comment-check", SPAM, user_role=roles).text
            == expected_body
        )


@pytest.mark.parametrize(
    ("overrides", "expected_review_body"), [({}, "true"), ({"akismet_spam_from": "block"}, "false")]
)
def test_akismet_spam_from_controls_response_for_review_action(client, expected_review_body):
    create_moderated_model(client, "spam", review_at=0)
    key = create_short_key(client)
    assert [post_akismet(client, key, "comment-check", text).text for text in (HAM, SPAM)] == [
        expected_review_body,
        "true",
    ]
