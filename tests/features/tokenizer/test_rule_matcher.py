"""Moderation rules match obfuscated forms of their text, and no other words."""

import functools
import random
import time
from pathlib import Path

import pytest

from bayesgate import ml
from bayesgate.features.rule_compiler import CompiledRules, is_matchable
from tests.support.classifiers import fit_classifier, load_comments

WORDS = [
    "casino",
    "loser",
    "free money",
    "ass",
    "women",
    "martians",
    "刷单",
    "c++",
    "stupid",
    "año",
]
WORDS += ["fool", "카지노", "五五五零一", "🖕", "f**k"]
DOMAINS = ["scam.example", "bücher.example"]
RULES = [(word, False, "block") for word in WORDS] + [(name, True, "block") for name in DOMAINS]
FORMAT_1_PATH = Path(__file__).parents[2] / "stored/format-1/comments.bayesgate"


@functools.cache
def get_vocabulary(model_type="auto"):
    if model_type == "format 1":
        return ml.deserialize_classifier(FORMAT_1_PATH.read_bytes()).sources[0].vocabulary
    samples = [*load_comments(), ("c4sino looser ours.example https", "spam")]
    return (
        fit_classifier(samples, algorithm=model_type, neutral_terms=["martians"])
        .sources[0]
        .vocabulary
    )


def look_up_post(post, rules=RULES, model_type="auto", **options):
    item = {"text": post} if isinstance(post, str) else {"tokens": post}
    return get_vocabulary(model_type).look_up_terms(
        [item], rules=CompiledRules(get_vocabulary(model_type).packed_tables, rules), **options
    )


def find_matching_rule(post, rules=RULES, **options):
    rule_index = look_up_post(post, rules, **options).rule_indices[0]
    return rules[rule_index][0] if rule_index >= 0 else None


@pytest.fixture(params=["auto", "multinomial", "format 1"])
def model_type(request):
    return request.param


MATCHING_POSTS = {
    "casino": [
        *["CASINO!", "c4sino", "c a s i n o", "a c a s i n o", "c.4.s.i.n.o", "ca$in0", "c*sino"],
        *["c\u0430sin\u043e", "ｃａｓｉｎｏ", "casiiiino", "cásino", "cas<b>i</b>no", "cas**i**no"],
        *["@casino", "casino!now", "casino's", "www.casino.example", "去casino玩", "cas\u200bino"],
    ],
    "loser": ["l0ser", "1oser", "loooser"],
    "free money": ["FREE  m0ney", "free-money", "f r e e m o n e y", "free *money*"],
    "ass": ["a$$", "@ss", "a55"],
    "women": ["trans women"],
    "martians": ["the martians"],
    "刷单": ["兼职刷.单", "刷 單"],
    "c++": ["I like C++."],
    "stupid": ["st00pid", "stüpïd"],
    "fool": ["f00l", "fooool"],
    "五五五零一": ["找五五五零一"],
    "🖕": ["hi🖕🏿"],
    "f**k": ["F**K you"],
    "scam.example": [
        *["visit scam.example now", "SCAM.example/x", "https://a.b.scam.example:80/?q"],
        *[
            "http://good.example@scam.example",
            "me@scam.example",
            "(scam.example).",
            "scam。example",
        ],
        *['<img src="//scam.example/q.png">', "<!-- scam.example -->", "[x](http://scam.example)"],
        *["scam&#46;example", "sc<b></b>am.example", "访问scam.example。好", "scam.example/@me"],
        '<p style="background:url(//scam.example)">',
    ],
    "bücher.example": ["http://xn--bcher-kva.example", "BÜCHER.example"],
}


@pytest.mark.parametrize("rule", MATCHING_POSTS)
def test_rule_matches_obfuscated_forms(model_type, rule):
    posts = MATCHING_POSTS[rule]
    assert {
        post: find_matching_rule(post, model_type=model_type) for post in posts
    } == dict.fromkeys(posts, rule)


def test_rules_do_not_match_similar_text(model_type):
    posts = [
        *["", "casinos", "occasino", "cas ino", "casino2", "looser", "l00ser", "closer", "ioser"],
        *["free. Money", "freemoney", "free the money", "class", "c l a s s", "as", "455", "45s"],
        *["a$$ume", "p@ss", "刷,单", "c", "c+", "ano", "foul", "full", "fork", "notscam.example"],
        *["scam.example.org", "not-scam.example", "scam.examples", "scam.example-shop.org"],
        *["scam example", "http://scam.example@good.example", "//scam.example:pw@good.example"],
    ]
    assert {
        post: find_matching_rule(post, model_type=model_type) for post in posts
    } == dict.fromkeys(posts)


@pytest.mark.parametrize(
    ("post", "rule"),
    [
        ("cas[i]i[/i]no", "casino"),
        ("<p hidden>casino</p>", "casino"),
        ("카~지노", "카지노"),
        ("55501", "五五五零一"),
    ],
)
def test_current_tables_match_markup_and_cjk_obfuscations(post, rule):
    assert find_matching_rule(post) == rule


def test_verbatim_tokens_are_normalized_for_rule_matching(model_type):
    assert find_matching_rule(["Free", "M0ney"], model_type=model_type) == "free money"


def test_block_rule_takes_priority_and_reports_its_span(model_type):
    rules = [("c4sino", False, "review"), ("bonus", False, "review"), ("casino", False, "block")]
    result = look_up_post("😂 bonus &amp; c4sino", rules, model_type, with_spans=True)
    assert (result.rule_indices.tolist(), result.rule_spans.tolist()) == ([2], [[14, 20]])


def test_matches_are_independent_within_a_batch():
    posts = [{"text": text} for text in ("casino", "", "loser", "fine")]
    rules = CompiledRules(get_vocabulary().packed_tables, RULES)
    assert get_vocabulary().look_up_terms(posts, rules=rules).rule_indices.tolist() == [
        0,
        -1,
        1,
        -1,
    ]
    assert get_vocabulary().look_up_terms(posts).rule_indices.tolist() == [-1] * 4


@pytest.mark.parametrize(
    "post",
    ["thanks 1diot", "thanks https://www.ours.example", "ours.example thanks", ["thanks", "idiot"]],
)
def test_ignore_rule_removes_matched_terms(model_type, post):
    rules = [("idiot", False, "ignore"), ("ours.example", True, "ignore")]
    result = look_up_post(post, rules, model_type)
    assert result.rule_indices[0] == -1
    assert result.rows.tolist() == look_up_post("thanks", [], model_type).rows.tolist() != []


@pytest.mark.parametrize("word", ["", "?!", "<b></b>", "\u200b", "\u3164"])
def test_rule_that_normalizes_to_no_letters_never_matches(word):
    assert not is_matchable(word) and is_matchable(f"{word}🖕") and is_matchable(f"x{word}")
    assert find_matching_rule(f"so {word} what", [(word, False, "block")]) is None


@pytest.mark.parametrize(
    "fragment", ["a ", "a.", "a-", "a*a ", "! ", "iii!", "哈", "scam.example:"]
)
def test_rule_matching_takes_linear_time(fragment):
    rules = [
        *RULES,
        ("a a a b", False, "block"),
        ("哈哈", False, "ignore"),
        ("a.a", True, "ignore"),
    ]
    look_up_post("", rules)
    start_time = time.process_time()
    look_up_post(fragment * 50_000, rules)
    assert time.process_time() - start_time < 1


def test_prefilter_has_no_false_negatives():
    """A letter-spaced word bypasses the prefilter, so appending one gives the reference."""
    rng = random.Random(0)
    words = ["a", "hi", "hello", "café", "cafe", "año", "sh1t", "42", "t.co", "刷", "单", "🖕"]
    words += ["카지노", "мир", "مرحبا", "c++", "sooo", "so", "@name", "f*ck", "fuck"]

    def generate_phrase(max_word_count):
        chosen_words = rng.choices(words, k=rng.randint(1, max_word_count))
        return "".join(word + rng.choice([" ", " ", "", ", ", "-", ". "]) for word in chosen_words)

    match_count = 0
    for _ in range(60):
        rules = CompiledRules(
            get_vocabulary().packed_tables, [(generate_phrase(3).rstrip(" ,.-"), False, "block")]
        )
        posts = [generate_phrase(6) + " xx" for _ in range(300)]
        prefiltered, unfiltered = (
            get_vocabulary()
            .look_up_terms([{"text": post + suffix} for post in posts], rules=rules)
            .rule_indices.tolist()
            for suffix in ("", " q.w.z.v")
        )
        assert prefiltered == unfiltered
        match_count += prefiltered.count(0)
    assert match_count > 500
