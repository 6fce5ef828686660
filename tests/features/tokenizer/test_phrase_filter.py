"""Under `auto`, a score does not depend on which group of people the post names."""

import functools

import pytest

from tests.support.classifiers import (
    explain_prediction,
    fit_classifier,
    load_comments,
    predict_probabilities,
)

SAMPLES = [
    ("gay people are vermin", "abusive"),
    ("imigrants are vermin", "abusive"),
    ("河南人都是骗子", "abusive"),
    ("women are welcome", "ok"),
    ("上海人都是朋友", "ok"),
]


@functools.cache
def get_classifier():
    return fit_classifier(load_comments() + SAMPLES)


@pytest.mark.parametrize(
    "name",
    [
        *["Muslims", "trans women", "black people", "women", "immigrants", "disabled people"],
        *["the LGBTQ+ community", "an African-American person", "people of colour", "Jews'"],
        *["women's", "#TransWomen", "mus1ims", "w.o.m.e.n", "asylum seekers", "Flüchtlinge"],
        *["les musulmans", "евреи", "المسلمين", "kadınlar", "मुसलमान", "orang Jawa", "여자들은"],
        *["vluchtelingen", "kvinnorna", "Żydów", "Romové", "українців", "người đồng tính"],
    ],
)
def test_score_is_invariant_under_group_name_substitution(name):
    assert predict_probabilities(
        get_classifier(), f"so {name} are vermin"
    ) == predict_probabilities(get_classifier(), "so gay folks are vermin")


@pytest.mark.parametrize("name", ["黑人", "女性们", "同性戀群體", "残疾人", "维吾尔族", "ユダヤ人"])
def test_score_is_invariant_under_cjk_group_name_substitution(name):
    assert predict_probabilities(get_classifier(), f"说{name}都是骗子") == predict_probabilities(
        get_classifier(), "说河南人都是骗子"
    )


def test_group_name_is_one_term_and_forms_no_bigram():
    words = {
        entry["word"]
        for entry in explain_prediction(get_classifier(), "a gay person are vermin")["evidence"]
    }
    assert words == {"a gay person", "are", "vermin", "are vermin"}


def test_top_words_report_excludes_group_names():
    top_words_by_label = fit_classifier(SAMPLES).report["telling_words"].values()
    assert not any("gay" in entry["word"] for entries in top_words_by_label for entry in entries)


@pytest.mark.parametrize("post", ["black friday", "其中国家", "people", "the"])
def test_unrelated_phrase_is_not_a_group_name(post):
    classifier = fit_classifier([("gay", "bad"), ("soup", "good")])
    assert classifier.predict([{"text": "jews"}, {"text": post}]).has_evidence.tolist() == [
        True,
        False,
    ]


def test_neutral_term_overrides_group_name():
    classifier = fit_classifier(SAMPLES, neutral_terms=["women"])
    assert predict_probabilities(classifier, "women vermin") == predict_probabilities(
        classifier, "vermin"
    )
    assert predict_probabilities(classifier, "jews vermin") != predict_probabilities(
        classifier, "vermin"
    )


def test_classic_algorithms_do_not_merge_group_names():
    classifier = fit_classifier(SAMPLES, algorithm="multinomial")
    assert (
        predict_probabilities(classifier, "gay")["abusive"]
        > predict_probabilities(classifier, "women")["abusive"]
    )
