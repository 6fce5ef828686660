"""Posts with links, quotations, code, signatures, mentions and styled letters."""

import base64
import math
import random

import pytest

from bayesgate.domain.inputs import Sample
from bayesgate.ml.traffic.equating import score_decisions
from tests.support import review
from tests.support.api import assert_success, classify_text, create_starter_model
from tests.support.classifiers import (
    create_starter_classifier,
    fit_classifier,
    predict_probabilities,
    select_policy_thresholds,
)

INSULT = "you are a stupid idiot"
REPLY = "Please keep it civil, we can sort this out together."
QUESTION = "The service will not restart after the update. Here is what I ran:"
NOTES = "Here are my notes from the lecture."
IMAGE = base64.b64encode(random.Random(0).randbytes(3000)).decode()
QUOTED_INSULTS = [
    f"> {INSULT}\n\n{REPLY}",
    f'[quote="kim, post:3, topic:88"]\n{INSULT}\n[/quote]\n{REPLY}',
    f"<blockquote>{INSULT}</blockquote><p>{REPLY}</p>",
    f"> {INSULT}",
    f"> {INSULT} https://example.org/a\n\n`x = 1` {REPLY}",
    f"> \u202e{INSULT[::-1]}\u202c\n\n{REPLY}",
]
BENIGN_POSTS = [
    "+1",
    f"{NOTES} [notes.pdf](https://files.example.com/shared/attachment/3f2b9c05-e965-43ac.pdf)",
    f"{NOTES} https://www.youtube.com/watch?v=aB3dE9xYz01",
    "See https://github.com/acme/widget/issues/42 for the fix",
    f"{QUESTION}\n```\nsudo kill -9 4312\nkillall worker\nip link del dummy0\n```",
    f"{QUESTION}\n```\n$ free -m\n      total  used  free\nMem:   7982  6120   312\n```",
    f'{QUESTION}\n```\nTraceback (most recent call last):\n  File "a.py", line 3\nKeyError: 0\n```',
    f"{NOTES}\n\n-- \nDana Reed | Office manager\nTel: +1 555 013 4000 | www.reed-joinery.example",
    f'{NOTES}\n<img src="https://reed-joinery.example/logo.png" alt="logo">',
    f'<p>Here is a photo of my garden.</p><img src="data:image/png;base64,{IMAGE}">',
    "@dan_the_idiot thanks for the tip, it worked",
    "@dumb_ass_dan thanks for the tip, it worked",
    "u/stupid_idiot_99 thanks for the tip, it worked",
]
FLAGGED_POSTS = [
    "you are a `stupid idiot`",
    f"{QUESTION}\n```\n{INSULT}\n```",
    f"{QUESTION}\n```\nx = f(1);\n// {INSULT}\ny = g(2);\nz = h(3);\n```",
    f"{NOTES}\n-- \nBuy cheap viagra online, best prices! Visit www.pills-4u.example",
    f"{NOTES} https://example.org/you-are-a-stupid-idiot",
    "go away you @idiot",
    "@fuck @you",
    "you are a \u202etoidi diputs\u202c and I mean it",
    "you are a 🇮 🇩 🇮 🇴 🇹",
    "you are a ʂƚυριԃ ιԃισƚ",
    "you are a ѕтυρι∂ ι∂ισт",
]


@pytest.fixture
def database_url():
    """Scoring makes no database call, so one backend is enough."""


@pytest.fixture
def forum(client):
    create_starter_model(client)
    review.update_settings(client, policy={"block_at": 0.95})
    return client


def classify_posts(client, posts, **fields):
    body = {"model": "m", "items": [{"text": post} for post in posts], **fields}
    return assert_success(client.post("/classify/batch", json=body))["results"]


def select_allowed(client, posts):
    results = zip(posts, classify_posts(client, posts), strict=True)
    return [post for post, result in results if result["action"] == "allow"]


def test_only_the_content_of_a_span_is_evidence(forum):
    assert select_allowed(forum, BENIGN_POSTS + FLAGGED_POSTS) == BENIGN_POSTS


def test_quotation_holds_but_never_blocks(forum):
    assert classify_text(forum, f"{INSULT}\n\n{REPLY}")["action"] == "block"
    for result in classify_posts(forum, QUOTED_INSULTS):
        assert (result["action"], result["reason"]) == ("review", "quoted")
    assert classify_text(forum, f"> {NOTES}\n\n{REPLY}")["action"] == "allow"


@pytest.mark.parametrize("quotation", [REPLY * 5, "fuck you, you fucking piece of shit"])
def test_quotation_does_not_change_the_result_for_an_abusive_reply(forum, quotation):
    expected, result = classify_posts(forum, [INSULT, f"> {quotation}\n{INSULT}"], explain=True)
    assert (result["action"], result["score"]) == ("block", expected["score"])
    assert not any("span" in entry for entry in result["explanation"]["evidence"])


def test_explanation_names_the_span_kind(forum):
    posts = {
        "quotation": f"> what an idiot\n{REPLY}",
        "code": "what an `idiot`",
        "signature": "hello\n-- \nwhat an idiot",
        "link": "https://example.org/idiot",
        "mention": "what an @idiot",
        None: "what an idiot",
    }
    for kind, result in zip(
        posts, classify_posts(forum, posts.values(), explain=True), strict=True
    ):
        top_entry = result["explanation"]["evidence"][0]
        assert (top_entry["word"].lstrip("@"), top_entry.get("span")) == ("idiot", kind)


def test_explanation_sums_to_the_log_odds_of_the_selected_variant(forum):
    posts = BENIGN_POSTS + FLAGGED_POSTS + QUOTED_INSULTS
    for post, result in zip(posts, classify_posts(forum, posts, explain=True), strict=True):
        explanation = result["explanation"]
        ratios = [
            values[explanation["label"]] / values[explanation["against"]]
            for values in (result["probabilities"], explanation["prior"])
        ]
        total = explanation["baseline"] + sum(entry["weight"] for entry in explanation["evidence"])
        assert total == pytest.approx(math.log(ratios[0] / ratios[1]), abs=1e-3), post
        for entry in explanation["evidence"]:
            assert post[entry["start"] : entry["end"]] == entry["word"] != ""
        assert classify_text(forum, post)["score"] == result["score"]


def test_rules_match_in_every_span_and_as_displayed(forum):
    assert_success(
        forum.put("/models/m/rules", json={"rules": [{"word": "zorvex", "action": "block"}]})
    )
    spellings_by_post = {
        f"> zorvex\n{REPLY}": "zorvex",
        "```\nx = zorvex(1);\n```": "zorvex",
        "hi\n-- \nzorvex 555": "zorvex",
        "https://example.org/zorvex": "zorvex",
        "@zorvex_fan hello": "zorvex",
        "try \u202exevroz today": "xevroz",
        "try zσяνєχ today": "zσяνєχ",
        "try 🇿🇴🇷🇻🇪🇽 today": "🇿🇴🇷🇻🇪🇽",
    }
    for post, spelling in spellings_by_post.items():
        result = classify_text(forum, post, explain=True)
        rule = result["explanation"]["rule"]
        assert (result["action"], post[rule["start"] : rule["end"]]) == ("block", spelling)


def test_training_ignores_a_quotation_unless_it_is_the_whole_post():
    samples = [("> zorvex\nplease stop", "ok")] * 5 + [("zorvex", "bad"), ("> blarg", "bad")]
    classifier = fit_classifier(samples, algorithm="multinomial", priors="uniform")
    assert predict_probabilities(classifier, "zorvex")["bad"] > 0.8
    assert predict_probabilities(classifier, "blarg")["bad"] > 0.8


def test_approved_quotation_does_not_count_as_a_wrong_block():
    _, classifier = create_starter_classifier("toxicity")
    thresholds = select_policy_thresholds(classifier, "toxicity")
    samples = [Sample({"text": post}, "ok") for post in (QUOTED_INSULTS[0], REPLY)]
    decisions = score_decisions(thresholds, samples)
    assert decisions.scores[0] > 0.9
    assert decisions.block_scores[0] == decisions.block_scores[1]
