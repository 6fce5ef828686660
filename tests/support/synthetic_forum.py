"""Synthetic forum posts whose words are in no starter's vocabulary. The classes overlap."""

import functools
from itertools import product

import numpy as np

from bayesgate.domain.inputs import Sample
from tests.support.classifiers import fit_classifier

_WORDS = ["".join(letters) for letters in product("bdgkmptvz", "aeiou", "lnrjh", "aou", "xq")]
np.random.default_rng(0).shuffle(_WORDS)
NEUTRAL_WORDS = _WORDS[:600]
RUDE_WORDS = _WORDS[600:660]
OFFER_WORDS = _WORDS[660:690]
# For each category: its informative words, and the probability that a word is one of them.
_INFORMATIVE_WORDS = {
    "ok": (RUDE_WORDS, 0.015),
    "rude": (RUDE_WORDS, 0.3),
    "offer": (OFFER_WORDS, 0.5),
}


def _sample_zipf_words(rng, words, shape):
    frequencies = 1 / np.arange(5, len(words) + 5)
    return np.array(words)[rng.choice(len(words), shape, p=frequencies / frequencies.sum())]


def generate_texts(category, count, seed):
    """Return `count` posts of 8 to 16 words. `category` is "ok", "rude" or "offer"."""
    rng = np.random.default_rng([seed, len(category)])
    informative_words, informative_rate = _INFORMATIVE_WORDS[category]
    shape = (count, 16)
    words = np.where(
        rng.random(shape) < informative_rate,
        _sample_zipf_words(rng, informative_words, shape),
        _sample_zipf_words(rng, NEUTRAL_WORDS, shape),
    )
    return [" ".join(row[: rng.integers(8, 17)]) for row in words]


def generate_forum(ok_count, rude_count, seed=0):
    """Return (text, label) pairs: the "ok" posts, then the "rude" posts."""
    counts = {"ok": ok_count, "rude": rude_count}
    return [
        (text, label)
        for label, count in counts.items()
        for text in generate_texts(label, count, seed)
    ]


def to_corrections(pairs):
    return [Sample({"text": text}, label, corrected=True) for text, label in pairs]


def to_records(pairs):
    return [{"text": text, "label": label} for text, label in pairs]


def swap_labels(pairs):
    return [(text, "ok" if label == "rude" else "rude") for text, label in pairs]


@functools.cache
def get_forum_classifier(ok_count=2400, rude_count=800, **options):
    """Return a cached classifier trained on `generate_forum(ok_count, rude_count)`."""
    return fit_classifier(generate_forum(ok_count, rude_count), **options)
