"""Joint lookup in two vocabularies, with one tokenization."""

import numpy as np
import pytest

from bayesgate.features.rule_compiler import CompiledRules
from tests.features.lookup_helpers import DISPLAYED_VARIANTS
from tests.support.classifiers import fit_classifier, load_comments

POSTS = [
    *["", "thanks for the guide", "st00pid w0men", "y o u i d i o t", "这是土立土及", "너는 ㅂ보"],
    *["BU SINIR", "idiot <!-- thanks -->", "visit scam.example", "thanks " + "㍿ﷺ" * 900],
    " ".join(f"stupid{number}ly" for number in range(500)),
]


def fit_vocabulary(samples, **options):
    return fit_classifier(samples, starters=[], **options).sources[0].vocabulary


@pytest.mark.parametrize("algorithm", ["auto", "multinomial"])
@pytest.mark.parametrize(
    "options", [{}, {"with_spans": True}, {"variants": DISPLAYED_VARIANTS.repeat(len(POSTS) + 1)}]
)
def test_joint_lookup_equals_separate_lookups(algorithm, options):
    large = fit_vocabulary(load_comments(), algorithm=algorithm)
    small = fit_vocabulary(
        [("stupid 这是垃圾 바보 sınır", "a"), ("women", "b")], algorithm=algorithm
    )
    rules = CompiledRules(
        large.packed_tables, [("scam.example", True, "block"), ("guide", False, "ignore")]
    )
    inputs = [{"text": post} for post in POSTS] + [{"tokens": ["Thanks", "stupid"]}]
    for first, second in ((large, small), (small, large)):
        results = first.look_up_terms_jointly(second, inputs, rules=rules, **options)
        for vocabulary, result in zip((first, second), results, strict=True):
            expected = vocabulary.look_up_terms(inputs, rules=rules, **options)
            np.testing.assert_equal(result, expected)
            rows_by_input = [
                vocabulary.look_up_terms([item], rules=rules, **options).rows for item in inputs
            ]
            np.testing.assert_equal(result.rows, np.concatenate(rows_by_input))


def test_has_same_tokenizer_depends_on_options_but_not_on_terms():
    samples = [("a", "a"), ("b", "b")]
    default = fit_vocabulary(load_comments())
    with_neutral_terms = fit_vocabulary(samples, neutral_terms=["women drivers"])
    assert default.has_same_tokenizer(fit_vocabulary(samples))
    assert not default.has_same_tokenizer(fit_vocabulary(samples, algorithm="multinomial"))
    assert not default.has_same_tokenizer(with_neutral_terms)
    extended_vocabulary = default.add_neutral_entries(
        with_neutral_terms.neutral_keys, with_neutral_terms.neutral_values
    )
    assert extended_vocabulary.has_same_tokenizer(with_neutral_terms)
