"""Helpers that look up a post's terms in a small vocabulary, without scoring them."""

import functools

import numpy as np

from bayesgate.features.tokenizer import span_kind
from tests.support.classifiers import fit_classifier

DISPLAYED_VARIANTS = np.array([span_kind.OWN_VARIANT | span_kind.HIDDEN])
ABUSIVE_POSTS = [
    "written by an idiot",
    "what an idiot",
    "f**k this",
    "see https://zorvex.example/q.png",
]
BENIGN_POSTS = ["written by an author", "thanks for the clear guide", "snake case name", "red x 2"]


@functools.cache
def get_vocabulary():
    samples = [(post, "bad") for post in ABUSIVE_POSTS] + [(post, "ok") for post in BENIGN_POSTS]
    return fit_classifier(samples).sources[0].vocabulary


def look_up_post(post, include_hidden=True, **options):
    variants = span_kind.DEFAULT_VARIANTS if include_hidden else DISPLAYED_VARIANTS
    return get_vocabulary().look_up_terms([{"text": post}], variants=variants, **options)


def has_hidden_text(post, **options):
    return bool(look_up_post(post, **options).span_kinds[0] & span_kind.HIDDEN)


def look_up_rows(post, **options):
    """Return the sorted weight table rows of `post`."""
    return sorted(look_up_post(post, **options).rows.tolist())
