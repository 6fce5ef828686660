"""Replays requests from Coral and WordPress, and checks what each adapter stores."""

import json
import socket
from urllib.parse import urlencode, urlsplit

import pytest
from sqlalchemy import inspect

from bayesgate.services import background_tasks
from tests.support.api import (
    HAM,
    SPAM,
    assert_success,
    classify_text,
    make_posts,
    send_feedback,
    train_model,
)
from tests.support.integrations import (
    ANALYZE_PATH,
    EMAIL,
    IP_ADDRESS,
    REVIEW_ALL_THRESHOLDS,
    SUBMIT_RESPONSE_TEXT,
    SUGGEST_PATH,
    build_analyze_request,
    create_moderated_model,
    create_short_key,
    get_summary_score,
    list_feedback_samples,
    post_akismet,
    post_analyze,
    post_suggest_score,
)
from tests.support.processes import wait_until

UNSEEN_TEXT = "zorblax quuxian 领红包"


def build_wordpress_form(key, text):
    return {
        "comment_post_ID": "12",
        "comment_author": "private-name",
        "comment_author_email": EMAIL,
        "comment_author_url": "https://private-site.example",
        "comment_content": text,
        "comment_type": "comment",
        "user_ip": IP_ADDRESS,
        "user_agent": "private-browser",
        "user_role": "",
        "blog": "https://private-blog.example",
        "blog_lang": "zh_CN",
        "blog_charset": "UTF-8",
        "comment_context[0]": "private-tag",
        "POST_comment": text,
        "POST_password": "private-password",
        "HTTP_X_FORWARDED_FOR": IP_ADDRESS,
        "REMOTE_ADDR": IP_ADDRESS,
        "api_key": key,
    }


def wait_for_queued_posts(client, context, name, count):
    """Wait for `count` queued posts, and return their (id, text) pairs in arrival order."""

    def poll_queue():
        background_tasks.run_cleanup(context)
        items = assert_success(client.get(f"/models/{name}/review?kind=post"))["items"]
        return len(items) >= count and [[(item["id"], item["text"]) for item in items]]

    return wait_until(poll_queue)[0]


def dump_database(database):
    with database.begin_read() as connection:
        tables = inspect(connection).get_table_names()
        return str(
            [connection.exec_driver_sql(f'SELECT * FROM "{table}"').all() for table in tables]
        )


def test_coral_suggestions_replace_earlier_label_and_change_score(client, database):
    create_moderated_model(client, "toxicity")
    key = create_short_key(client, models=["toxicity"])

    def get_score():
        body = build_analyze_request(UNSEEN_TEXT, languages=["en"], doNotStore=True)
        return get_summary_score(
            assert_success(client.post(f"{ANALYZE_PATH}?key={key}", json=body))
        )

    def suggest_score(value):
        body = {
            "comment": {"text": UNSEEN_TEXT},
            "context": {"entries": [{"text": json.dumps({"url": "https://private.example/a"})}]},
            "attributeScores": {"TOXICITY": {"summaryScore": {"value": value}}},
            "languages": ["en"],
            "communityId": "Coral:https://private.example",
            "clientToken": "comment:7",
        }
        assert assert_success(client.post(f"{SUGGEST_PATH}?key={key}", json=body)) == {
            "clientToken": "comment:7"
        }

    initial_score = get_score()
    for value, label in [(1, "spam"), (0, "ham")]:
        suggest_score(value)
        suggest_score(value)
        assert list_feedback_samples(client, "toxicity") == [("comment:7", UNSEEN_TEXT, label)]
        assert classify_text(client, UNSEEN_TEXT, "toxicity")["basis"] != "correction"
        train_model(client, "toxicity", promote="always")
        assert get_score() > initial_score + 0.2 if value else get_score() < initial_score - 0.2
    assert "private" not in dump_database(database)


def test_wordpress_submissions_replace_earlier_label_and_store_no_personal_data(
    client, context, database
):
    create_moderated_model(client, "spam", **REVIEW_ALL_THRESHOLDS)
    key = create_short_key(client)

    def post_form(name):
        form = build_wordpress_form(key, UNSEEN_TEXT)
        host_header = {"Host": "rest.akismet.com"}
        return client.post(f"/1.1/{name}", data=form, headers=host_header).text

    assert post_form("comment-check") == "true"
    assert wait_for_queued_posts(client, context, "spam", 1) == [(None, UNSEEN_TEXT)]
    database_dump = dump_database(database)
    for name, label in [("submit-spam", "spam"), ("submit-spam", "spam"), ("submit-ham", "ham")]:
        assert post_form(name) == SUBMIT_RESPONSE_TEXT
        assert [sample[1:] for sample in list_feedback_samples(client, "spam")] == [
            (UNSEEN_TEXT, label)
        ]
        assert classify_text(client, UNSEEN_TEXT, "spam")["basis"] != "correction"
    database_dump += dump_database(database)
    assert "zorblax" in database_dump
    assert [word for word in ("private", IP_ADDRESS, EMAIL, key) if word in database_dump] == []


def test_comment_check_accepts_http_1_0_with_akismet_host_header(shared_server, key):
    body = urlencode(build_wordpress_form(key, SPAM))
    request = (
        "POST /1.1/comment-check HTTP/1.0\r\nHost: rest.akismet.com\r\n"
        "Content-Type: application/x-www-form-urlencoded; charset=UTF-8\r\n"
        f"Content-Length: {len(body)}\r\n\r\n{body}"
    )
    address = urlsplit(shared_server.url)
    with socket.create_connection((address.hostname, address.port), timeout=60) as connection:
        connection.sendall(request.encode())
        response = b"".join(iter(lambda: connection.recv(4096), b""))
    head, _, response_body = response.partition(b"\r\n\r\n")
    assert response_body == b"true"
    assert b" 200 " in head and b"x-akismet-guid: " in head


def test_do_not_store_and_is_test_prevent_storage(client, context, database):
    create_moderated_model(client, "spam", **REVIEW_ALL_THRESHOLDS)
    key = create_short_key(client)
    for field in ({"doNotStore": True}, {"doNotStore": "true"}, {"do_not_store": True}):
        assert_success(
            post_analyze(client, key, "private. private", ["SPAM"], spanAnnotations=True, **field)
        )
        assert post_suggest_score(client, key, "private", {"SPAM": 1}, **field).status_code == 400
    for value in ("1", "true", "True"):
        assert post_akismet(client, key, "comment-check", "private", is_test=value).text == "true"
        assert (
            post_akismet(client, key, "submit-spam", "private", is_test=value).text
            == SUBMIT_RESPONSE_TEXT
        )
    author = {"comment_author": "akismet-guaranteed-spam"}
    assert post_akismet(client, key, "submit-ham", "private", **author).text == SUBMIT_RESPONSE_TEXT
    assert post_akismet(client, key, "submit-spam", " ").text == SUBMIT_RESPONSE_TEXT

    assert_success(
        post_analyze(client, key, "kept. whole", ["SPAM"], clientToken="c1", spanAnnotations=True)
    )
    post_akismet(client, key, "comment-check", "kept too", is_test="False")
    assert wait_for_queued_posts(client, context, "spam", 2) == [
        ("c1", "kept. whole"),
        (None, "kept too"),
    ]
    assert "private" not in dump_database(database)
    assert list_feedback_samples(client, "spam") == []


def test_suggestion_stores_most_probable_label_with_matching_flagged_status(client):
    insults = [{"text": f"you dreadful oaf {index}", "label": "abuse"} for index in range(50)]
    create_moderated_model(client, "toxicity", make_posts() + insults, flag=["spam", "abuse"])
    key = create_short_key(client)
    native_probabilities = classify_text(client, "cheap oaf recipe", "toxicity")["probabilities"]
    score = get_summary_score(assert_success(post_analyze(client, key, "cheap oaf recipe")))
    assert score == native_probabilities["spam"] + native_probabilities["abuse"]

    assert post_suggest_score(client, key, "oaf", {"TOXICITY": 1, "THREAT": 1}).status_code == 400
    assert list_feedback_samples(client, "toxicity") == []
    for text, value in [("oaf", 0), ("oaf", 0.5), ("cheap\0", 1), ("dreadful", 0.4)]:
        assert (
            assert_success(
                post_suggest_score(client, key, text, {"TOXICITY": value, "toxicity": 0})
            )
            == {}
        )
    labels_by_text = {text: label for _, text, label in list_feedback_samples(client, "toxicity")}
    assert labels_by_text == {"oaf": "abuse", "cheap\ufffd": "spam", "dreadful": "ham"}
    assert len(list_feedback_samples(client, "toxicity")) == 3


def test_label_override_applies_to_both_adapters(client):
    create_moderated_model(client, "spam")
    key = create_short_key(client)
    send_feedback(client, HAM, "spam", "spam")
    assert post_akismet(client, key, "submit-ham", HAM).text == SUBMIT_RESPONSE_TEXT
    assert get_summary_score(assert_success(post_analyze(client, key, HAM, ["SPAM"])), "SPAM") == 1
    assert post_akismet(client, key, "comment-check", HAM).text == "true"


@pytest.mark.parametrize("database_url", [None], ids=["sqlite"])
def test_adapters_resolve_models_named_after_starters(client):
    for starter in assert_success(client.get("/starters"))["items"]:
        assert_success(
            client.post("/models", json={"name": starter["name"], "starters": [starter["name"]]})
        )
    key = create_short_key(client)
    attributes = "TOXICITY", "SEVERE_TOXICITY", "INSULT", "PROFANITY", "THREAT", "IDENTITY_ATTACK"
    toxic_response = assert_success(
        post_analyze(client, key, "I will kill you, you stupid fucking idiot", attributes)
    )
    benign_response = assert_success(
        post_analyze(client, key, "Thank you for a helpful article", attributes)
    )
    assert all(
        get_summary_score(toxic_response, name) > get_summary_score(benign_response, name)
        for name in attributes
    )
    texts = (
        "Win a free prize now! Click www.prizes.example to claim",
        "Thanks, that fixed it for me",
    )
    assert [post_akismet(client, key, "comment-check", text).text for text in texts] == [
        "true",
        "false",
    ]
    assert post_akismet(client, key, "submit-spam", texts[0]).text == SUBMIT_RESPONSE_TEXT
    assert [label for *_, label in list_feedback_samples(client, "spam")] == ["spam"]
