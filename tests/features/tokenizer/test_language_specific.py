"""Deobfuscation that is specific to Chinese, Korean or Turkish."""

import functools

import pytest

from tests.support.classifiers import (
    explain_prediction,
    fit_classifier,
    predict_label,
    predict_probabilities,
)


@functools.cache
def get_classifier():
    samples = []
    for prefix in ("这就是", "真是", "又是", "全是", "看这"):
        samples += [(f"{prefix}垃圾", "bad"), (f"{prefix}邻居", "ok")]
    samples += [(post, "bad") for post in ("联系55501234", "너는 바보", "bu sınır", "sik", "妈的")]
    samples += [
        (post, "ok") for post in ("联系我们", "너는 친구", "안녕 반가워", "bu sinir", "sık")
    ]
    return fit_classifier([*samples, ("女马", "ok")])


@pytest.mark.parametrize(
    ("plain", "obfuscated"),
    [
        ("这就是垃圾", "这就是土立土及"),
        ("联系55501234", "联系五五五零一二三四"),
        ("联系55501234", "联系伍5五〇1贰三4"),
        ("联系55501234", "联系❺❺❺⓿❶❷❸❹"),
        ("너는 바보", "너는 ㅂ보"),
        ("너는 바보", "너는 바!보"),
        ("너는 바보", "너는 바~~보"),
        ("너는 바보", "너는 바1보"),
        ("안녕 반가워", "안녕~반가워"),
        ("bu sınır", "BU SINIR"),
        ("bu sinir", "BU SİNİR"),
    ],
)
def test_obfuscated_text_scores_the_same_as_plain_text(plain, obfuscated):
    assert predict_probabilities(get_classifier(), obfuscated) == predict_probabilities(
        get_classifier(), plain
    )


@pytest.mark.parametrize("word", ["辣鸡", "拉基", "laji", "la ji", "垃ji"])
def test_homophone_matches_through_pinyin_ngrams(word):
    assert (
        predict_probabilities(get_classifier(), f"这就是{word}")["bad"]
        > predict_probabilities(get_classifier(), "这就是")["bad"] + 0.1
    )
    assert word in {
        entry["word"] for entry in explain_prediction(get_classifier(), f"这就是{word}")["evidence"]
    }


def test_pinyin_is_ignored_in_post_without_ideographs():
    assert not get_classifier().predict([{"text": "la ji"}]).has_evidence[0]


@pytest.mark.parametrize(("flagged_post", "ok_post"), [("sik", "sık"), ("妈的", "女马的女马")])
def test_in_vocabulary_spelling_is_not_deobfuscated(flagged_post, ok_post):
    assert (
        predict_label(get_classifier(), flagged_post),
        predict_label(get_classifier(), ok_post),
    ) == ("bad", "ok")


def test_classic_algorithms_extract_no_pinyin_ngrams():
    classifier = fit_classifier([("垃圾", "bad"), ("邻居", "ok")], algorithm="multinomial")
    assert not classifier.predict([{"text": "辣鸡"}]).has_evidence[0]
