"""Synthetic datasets that each require one feature type of the `auto` algorithm."""

import random
import string

import pytest

from tests.support.classifiers import fit_classifier, predict_label

# The larger count is above the limit from which singleton n-grams are pruned.
pytestmark = pytest.mark.parametrize("sample_count", [600, 3600])


def generate_word(rng, length=6):
    return "".join(rng.choices(string.ascii_lowercase, k=length))


def generate_words_by_label(count, length=6):
    rng = random.Random(count)
    return {label: [generate_word(rng, length) for _ in range(count)] for label in "ab"}


def measure_accuracy(sample_count, generate_signal):
    """Return the test accuracy on posts with `generate_signal(rng, label)` among noise words."""
    rng = random.Random(sample_count)
    noise_words = [generate_word(rng) for _ in range(200)]

    def generate_pair(label):
        words = rng.sample(noise_words, 6)
        words.insert(rng.randrange(7), generate_signal(rng, label))
        return " ".join(words), label

    classifier = fit_classifier([generate_pair("ab"[index % 2]) for index in range(sample_count)])
    test_pairs = [generate_pair("ab"[index % 2]) for index in range(400)]
    correct_count = sum(predict_label(classifier, text) == label for text, label in test_pairs)
    return correct_count / len(test_pairs)


def test_bigrams_separate_labels_that_differ_only_in_word_order(sample_count):
    bigrams = list(zip(*generate_words_by_label(10).values(), strict=True))

    def generate_bigram(rng, label):
        return " ".join(rng.choice(bigrams)[:: 1 if label == "a" else -1])

    assert measure_accuracy(sample_count, generate_bigram) > 0.95


def test_character_ngrams_generalize_stems_to_unseen_words(sample_count):
    stems = generate_words_by_label(10, length=7)

    def generate_suffixed_word(rng, label):
        return rng.choice(stems[label]) + generate_word(rng, 3)

    assert measure_accuracy(sample_count, generate_suffixed_word) > 0.95


def test_cjk_ngrams_separate_labels_that_differ_only_in_character_order(sample_count):
    bigrams = ["山水", "花草", "日月", "牛羊", "江河"]

    def generate_bigram(rng, label):
        return rng.choice(bigrams)[:: 1 if label == "a" else -1]

    assert measure_accuracy(sample_count, generate_bigram) > 0.95


def test_singleton_words_are_not_pruned(sample_count):
    rng = random.Random(0)
    pairs = [(generate_word(rng, 9), "ab"[index % 2]) for index in range(sample_count)]
    classifier = fit_classifier(pairs)
    assert sum(predict_label(classifier, text) == label for text, label in pairs[:400]) > 0.9 * 400
