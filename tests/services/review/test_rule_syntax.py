"""Validation of new rules: lists, URLs and overly broad wildcards are rejected."""

import pytest

from bayesgate.db.repositories import rules as rule_repository
from bayesgate.domain.rules import Rule
from bayesgate.services.transactions import begin_model_write
from tests.services.review.test_settings import RULES_PATH, put_rules
from tests.support.api import HAM, assert_success, classify_text, parse_error
from tests.support.review import MODEL_PATH

pytestmark = pytest.mark.parametrize("database_url", [None])


def test_list_url_or_broad_wildcard_is_rejected(review_client):
    for kind, text, cause in [
        ("word", "viagra, cialis", "list"),
        ("word", "viagra,cialis", "list"),
        ("word", "赌博，博彩", "list"),
        ("word", "赌博、博彩", "list"),
        ("word", "casino*; poker*", "list"),
        ("word", "casino | poker", "list"),
        ("word", "https://www.x.example/", "domain rule"),
        ("word", "ab*", "at least 3"),
        ("domain", "a.example, b.example", "one domain for each rule"),
        ("domain", "甲.example，乙.example", "one domain for each rule"),
    ]:
        response = put_rules(review_client, {kind: text, "action": "block"})
        assert parse_error(response) == (422, "invalid_rule"), text
        assert cause in response.json()["detail"]
    for word in ("1,000 dollars", "sh|t", "f***", "c++", "赌博*"):
        assert_success(put_rules(review_client, {"word": word, "action": "block"}))


def test_saved_rule_blocks_matching_post(review_client):
    for kind, text, stored_text, post in [
        ("word", "casino*", "casino*", "casinos"),
        ("domain", "https://www.x.example/", "x.example", "http://shop.x.example"),
        ("domain", "HTTP://www.example:8080", "www.example", "www.example"),
        ("domain", "Straße.Example", "straße.example", "xn--strae-oqa.example"),
        ("domain", "赌场。ＣＯＭ", "赌场.com", "快来赌场.com玩"),
    ]:
        response = assert_success(put_rules(review_client, {kind: text, "action": "block"}))
        assert response["rules"] == [{kind: stored_text, "action": "block"}]
        prediction = classify_text(review_client, f"{HAM} {post}")
        assert (prediction["action"], prediction["reason"]) == ("block", "rule")


def test_rule_stored_by_earlier_release_can_be_kept_and_imported(review_client, context):
    old_rules = (Rule("viagra, cialis", None, "block"), Rule("f*", None, "block"))
    with begin_model_write(context, "m") as (transaction, model):
        rule_repository.replace_rules(transaction.connection, model.id, old_rules)
    stored_rules = assert_success(review_client.get(RULES_PATH))["rules"]
    new_rules = [*stored_rules, {"word": "poker", "action": "review"}]
    assert assert_success(put_rules(review_client, *new_rules))["rules"] == new_rules
    assert classify_text(review_client, HAM)["action"] == "allow"
    file = review_client.get(f"{MODEL_PATH}/versions/1/export?settings=true").content
    assert_success(review_client.post("/models/copy/versions", content=file))
    assert assert_success(review_client.get("/models/copy/rules"))["rules"] == new_rules
