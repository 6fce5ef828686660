"""Wildcards in word rules, and internationalized names in domain rules."""

import pytest

from tests.features.tokenizer.test_rule_matcher import find_matching_rule, look_up_post

MODEL_TYPES = ["auto", "multinomial", "format 1"]


def filter_matching_posts(posts, rule, model_type):
    return [post for post in posts if find_matching_rule(post, [rule], model_type=model_type)]


@pytest.mark.parametrize("model_type", MODEL_TYPES)
@pytest.mark.parametrize(
    ("word", "matching_posts", "other_posts"),
    [
        (
            "casino*",
            ["casino", "best CASINOS", "casino777", "c4sinoroyale", "c a s i n o s", "casino*"],
            ["occasino", "casin", "cas inos", "a fine day"],
        ),
        ("*coin", ["coin", "buy bitcoin!", "dogec0in"], ["coins", "coincide", "taco in"]),
        ("*porn*", ["porn", "freepornhub", "pornos", "xporn"], ["vapor now", "pron"]),
        ("free follow*", ["free followers", "FREE-follows"], ["carefree followers", "free"]),
        ("казино*", ["казиношка"], ["казна"]),
        ("도박*", ["도박을 하자"], ["도시"]),
        ("赌博*", ["来赌博吧"], ["博士"]),
        ("f***", [], ["fine", "fork"]),
        ("f*", [], ["fine"]),
    ],
)
def test_wildcard_matches_rest_of_word(model_type, word, matching_posts, other_posts):
    posts = matching_posts + other_posts
    assert filter_matching_posts(posts, (word, False, "block"), model_type) == matching_posts


def test_wildcard_applies_only_to_its_own_rule():
    rules = [("*casino*", False, "review"), ("casino", False, "block"), ("ass", False, "block")]
    matched_rules = [find_matching_rule(post, rules) for post in ("casinos", "casino", "classy")]
    assert matched_rules == ["*casino*", "casino", None]


@pytest.mark.parametrize("model_type", MODEL_TYPES)
@pytest.mark.parametrize(
    ("domain", "matching_posts", "other_posts"),
    [
        (
            "straße.example",
            ["straße.example", "http://www.xn--strae-oqa.example/", "Straße.Example"],
            ["strasse.example"],
        ),
        ("xn--strae-oqa.example", ["straße.example"], ["strasse.example"]),
        ("strasse.example", ["STRASSE.example"], ["straße.example", "xn--strae-oqa.example"]),
        (
            "赌场.com",
            ["快来赌场.com玩吧", "https://赌场.com", "https://澳门.赌场.com", "xn--mes317j.com"],
            ["https://反对赌场.com", "赌场.community"],
        ),
        ("赌场.中国", ["快来赌场.中国玩吧"], ["赌场.中文"]),
        ("scam.example", ["こちらscam.exampleです"], ["notscam.example"]),
    ],
)
def test_internationalized_domain_matches_its_spellings(
    model_type, domain, matching_posts, other_posts
):
    posts = matching_posts + other_posts
    assert filter_matching_posts(posts, (domain, True, "block"), model_type) == matching_posts


def test_ignored_chinese_domain_does_not_hide_preceding_text():
    result = look_up_post("兼职刷单例子.com", [("例子.com", True, "ignore")])
    assert result.rows.tolist() == look_up_post("兼职刷单", []).rows.tolist() != []
