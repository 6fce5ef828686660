from dataclasses import replace

import numpy as np
import pytest

from bayesgate import ml, starters
from bayesgate.errors import InvalidError
from bayesgate.features.tokenizer import unicode_tables
from tests.fuzz.mutation import append_checksum
from tests.support.classifiers import (
    create_starter_classifier,
    fit_classifier,
    get_comment_classifier,
    load_comments,
)


def replace_source(classifier, **changes):
    return replace(classifier, sources=[replace(classifier.sources[0], **changes)])


def round_trip_classifier(classifier):
    return ml.deserialize_classifier(ml.serialize_classifier(classifier))


@pytest.mark.parametrize("algorithm", ["auto", "mixed"])
def test_round_trip_preserves_probabilities_report_and_options(algorithm):
    pairs = [
        ({"text": text, "features": [len(text), text[0]]}, label) for text, label in load_comments()
    ]
    inputs = [item for item, _ in pairs]
    original = fit_classifier(pairs, algorithm=algorithm, neutral_terms=["you"])
    loaded_classifier = round_trip_classifier(original)
    expected = original.predict(inputs).probabilities
    assert np.array_equal(loaded_classifier.predict(inputs).probabilities, expected)
    assert (loaded_classifier.report, loaded_classifier.options) == (
        original.report,
        original.options,
    )


def test_model_file_contains_no_training_post():
    data = ml.serialize_classifier(get_comment_classifier())
    assert not any(text.encode() in data for text, _ in load_comments())


@pytest.mark.parametrize(
    ("corrupt_file", "expected_message"),
    [
        (lambda data: b"\x80\x04pickle", "not a bayesgate model file"),
        (lambda data: data[:-100], "checksum"),
        (lambda data: append_checksum(data[:-100]), "truncated"),
        (lambda data: data[:10] + b"\x09" + data[11:], "newer release"),
        (
            lambda data: append_checksum(data[:-4].replace(b'"style":2', b'"style":7')),
            "header field 'style'",
        ),
        (
            lambda data: append_checksum(data[:-4].replace(b'"bias":', b'"bios":')),
            "unknown array 'bios'",
        ),
    ],
)
def test_corrupt_file_is_rejected(corrupt_file, expected_message):
    with pytest.raises(InvalidError, match=expected_message):
        ml.deserialize_classifier(corrupt_file(ml.serialize_classifier(get_comment_classifier())))


def test_out_of_bounds_alias_index_is_rejected():
    classifier = get_comment_classifier()
    vocabulary = classifier.sources[0].vocabulary
    vocabulary = replace(vocabulary, alias_rows=vocabulary.alias_rows + vocabulary.keys.size)
    with pytest.raises(InvalidError, match=r"alias_rows has values in \[.*\], expected \[0, "):
        round_trip_classifier(replace_source(classifier, vocabulary=vocabulary))


def test_shape_error_reports_actual_and_expected_shapes():
    classifier = get_comment_classifier()
    weights = classifier.sources[0].weights
    with pytest.raises(InvalidError) as error_info:
        round_trip_classifier(replace_source(classifier, weights=weights[:2]))
    assert error_info.value.detail == (
        f"Invalid model file: post_weights has shape (2, 4), expected {weights.shape}."
    )


@pytest.mark.parametrize(
    ("changes", "expected_message"),
    [
        ({"bias": np.zeros(2)}, r"bias has shape \(2,\), expected \(3,\)"),
        ({"bias": np.full(3, np.nan)}, r"bias has values in \[nan, nan\]"),
        ({"priors": np.full(3, 2.0)}, r"priors has values in \[2, 2\]"),
        ({"labels": ("a", "A", "b")}, "labels has 2 entries named 'a'"),
    ],
)
def test_invalid_field_is_named_in_error(changes, expected_message):
    with pytest.raises(InvalidError, match=expected_message):
        round_trip_classifier(replace(get_comment_classifier(), **changes))


def test_bundle_whose_mapped_base_weights_exceed_limit_is_rejected():
    _, classifier = create_starter_classifier("spam")
    label_count = 5000
    base = classifier.base
    zeros = np.zeros(label_count)
    oversized_classifier = replace(
        replace_source(classifier, weights=np.zeros((0, label_count + 1)), window_factors=zeros),
        labels=tuple(map(str, range(label_count))),
        priors=zeros + 1 / label_count,
        bias=zeros,
        held_out=classifier.held_out.create_empty(label_count),
        base=base._replace(label_mapping=np.zeros((len(base.label_mapping), label_count))),
    )
    bundle = ml.ModelBundle(
        ml.serialize_classifier(oversized_classifier), {base.digest: starters.read_model_file()}
    )
    with pytest.raises(InvalidError, match="too many labels"):
        ml.unpack_bundle(ml.pack_bundle(bundle))


def test_unicode_tables_with_out_of_bounds_expansion_are_rejected():
    folds = np.arange(unicode_tables.CODE_POINT_COUNT, dtype=np.uint32)
    folds[ord("a")] = unicode_tables.EXPANDS << unicode_tables.KIND_SHIFT
    homoglyphs = np.zeros(3 * unicode_tables.HOMOGLYPH_RANGE)
    empty = np.empty(0, np.uint64)
    packed_tables = unicode_tables.pack_tables(folds, empty, homoglyphs, empty, empty)
    with pytest.raises(ValueError, match="folds to nothing"):
        unicode_tables.unpack_tables(packed_tables)
