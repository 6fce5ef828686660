"""Term extraction across scripts, normalization forms and obfuscations."""

import unicodedata

import pytest

from tests.support.classifiers import (
    explain_prediction,
    fit_classifier,
    get_comment_classifier,
    predict_label,
    predict_probabilities,
)


@pytest.mark.parametrize(
    ("plain", "variant"),
    [
        ("nice guide", "NICE\r\n  guide\n"),
        ("这个垃圾软件", "這個垃圾軟件"),
        ("兼职刷单", "兼.职#刷 单"),
        ("casino bonus", "cas\u200bino bo\u00adnus"),
        ("casino bonus", "ｃａｓｉｎｏ 𝐛𝐨𝐧𝐮𝐬"),
        ("free casino", "ғʀᴇᴇ 🅲🅰🆂🅸🅽🅾"),
        ("free", "fr\u0435\u0435"),
        ("you are stupid", "y o u a r e s t u p i d"),
        ("you & me, idiot 😂", "you &amp; me,<br/>id<b>io</b>t &#128514;"),
        ("http://casino.example free", '<a href="http://www.casino.example" rel="x">free</a>'),
        ("free casino bonus", "free casino bonus " * 40),
        ("thanks 👍", "thanks 👍🏽\ufe0f"),
        *[
            ("so stupid", f"so {word}")
            for word in [
                "s.t.u.p.i.d",
                "s t u p i d",
                "s*t*u*p*i*d",
                "stuuuupid",
                "stuupiid",
                "st00pid",
                "5tup1d",
                "$tup!d",
                "st*pid",
                "stúpïd",
                "s\u0337\u0350t\u0489u\u0308\u0316p\u0346i\u0301d\u0353",
            ]
        ],
    ],
)
def test_variant_scores_the_same_as_plain_text(plain, variant):
    assert get_comment_classifier().predict([{"text": plain}]).has_evidence[0]
    assert predict_probabilities(get_comment_classifier(), variant) == predict_probabilities(
        get_comment_classifier(), plain
    )


@pytest.mark.parametrize("algorithm", ["auto", "multinomial"])
@pytest.mark.parametrize(
    ("flagged_sample", "benign_sample", "post"),
    [
        ("加群领取红包", "今天天气不错", "快来加群领红包 ok"),
        ("滚", "好", "滚"),
        ("お前はバカだ", "今日はいい天気", "ﾊﾞｶです"),
        ("คุณโง่มาก", "อากาศดี", "ไอ้โง่"),
        ("바보 같은 글", "좋은 하루", unicodedata.normalize("NFD", "바보")),
        ("أنت غبي", "شكرا لك", "غَـبِي"),
        ("कमीना", "कमाना", "कमीना"),
        ("đồ chó", "đồ cho", "cho\u0301"),
        ("schon", "schön", "schon"),
        ("сор", "cop", "СОР"),
        ("спам", "привет", "cпaм"),
        ("room 455", "room ass", "455"),
        ("great work 🖕", "great work 👍", "🖕🏿"),
        ("see http://bad.example/a", "see http://good.example/a", "https://www.bad.example"),
        ("<a total idiot>", "<b>fine</b>", "idiot"),
    ],
)
def test_normalization_preserves_distinct_terms(algorithm, flagged_sample, benign_sample, post):
    classifier = fit_classifier(
        [(flagged_sample, "bad"), (benign_sample, "good")], algorithm=algorithm
    )
    assert (
        predict_probabilities(classifier, post)["bad"]
        > 0.51
        < predict_probabilities(classifier, benign_sample)["good"]
    )


def test_korean_word_matches_with_different_suffix():
    assert predict_label(fit_classifier([("바보야", "bad"), ("고마워", "good")]), "바보들") == "bad"


def test_number_is_not_decoded_as_leetspeak():
    classifier = fit_classifier([("ass", "bad"), ("room", "good")])
    assert explain_prediction(classifier, "room 455")["unknown"] == ["455"]


@pytest.mark.parametrize("post", ["", "   ", "Привет, мир!", "\ud83d\x00", "zzxqj"])
def test_out_of_vocabulary_post_returns_priors(post):
    classifier = get_comment_classifier()
    predictions = classifier.predict([{"text": "stupid"}, {"text": post}])
    assert predictions.has_evidence.tolist() == [True, False]
    assert predictions.probabilities[1] == pytest.approx(classifier.priors)


def test_evidence_offsets_index_the_original_text():
    post = "😂 &amp; ﬁne <b>𝐬𝐭𝐮𝐩𝐢𝐝</b> 這個垃圾 i.d.i.o.t"
    evidence = explain_prediction(get_comment_classifier(), post)["evidence"]
    assert all(post[entry["start"] : entry["end"]] == entry["word"] for entry in evidence)
    assert {"𝐬𝐭𝐮𝐩𝐢𝐝", "垃圾", "i.d.i.o.t"} <= {entry["word"] for entry in evidence}


@pytest.mark.parametrize("algorithm", ["auto", "multinomial"])
def test_neutral_terms_do_not_affect_score(algorithm):
    samples = [
        ("awful martians 火星人", "bad"),
        ("awful sea folk", "bad"),
        ("lovely elves", "good"),
    ]
    classifier = fit_classifier(
        samples, algorithm=algorithm, neutral_terms=["Martians", "sea folk", "火星人", "elves"]
    )
    for term in ("martians", "elves", "sea folk", "火星人"):
        assert predict_probabilities(classifier, f"lovely {term}") == predict_probabilities(
            classifier, "lovely"
        )
    assert predict_probabilities(
        fit_classifier(samples), "lovely martians"
    ) != predict_probabilities(fit_classifier(samples), "lovely elves")


def test_report_uses_simplified_chinese_characters():
    classifier = fit_classifier(
        [("真恶心", "bad"), ("恶心", "bad"), ("干净", "good"), ("头发", "good")]
    )
    words = {
        entry["word"]
        for entries in classifier.report["telling_words"].values()
        for entry in entries
    }
    assert {"恶心", "干净", "头发"} <= words
