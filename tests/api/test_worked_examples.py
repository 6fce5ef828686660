"""Textbook values are reproduced through upload, training and /classify."""

import math
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.api import assert_success, classify_text, train_model
from tests.support.classifiers import EXAMPLES_DIRECTORY


def train_on_example(client, file, **options):
    assert_success(
        client.post("/models/m/samples", content=(EXAMPLES_DIRECTORY / file).read_bytes())
    )
    return train_model(client, promote="always", **options)


def classify_with_explanation(client, **fields):
    return assert_success(client.post("/classify", json={"model": "m", "explain": True, **fields}))


def test_text_example_matches_textbook_values(client):
    for algorithm, *expected in [
        ("multinomial", 0.07642017, 0.90606378),
        ("bernoulli", 0.03187251, 0.99378185),
        ("set_of_words", 0.10603794, 0.92460250),
    ]:
        train_on_example(client, "posts.jsonl", algorithm=algorithm)
        predictions = [
            classify_with_explanation(client, tokens=post.split())
            for post in ("love my dalmation", "stupid garbage")
        ]
        abusive = [prediction["probabilities"]["abusive"] for prediction in predictions]
        assert abusive == pytest.approx(expected, abs=1e-8)
    assert [prediction["explanation"]["log_joint"] for prediction in predictions] == [
        pytest.approx({"normal": -7.69484807, "abusive": -9.82671449}),
        pytest.approx({"normal": -7.20934026, "abusive": -4.70275051}),
    ]


def test_categorical_example_matches_textbook_values(client):
    train_on_example(client, "outing.csv", algorithm="categorical", alpha=0)
    prediction = classify_with_explanation(client, features=["rainy", "hot", "high", "calm"])
    assert prediction["probabilities"]["stay"] == pytest.approx(2 / 3)
    assert prediction["explanation"]["log_joint"]["go"] == pytest.approx(math.log(1 / 81))


def test_gaussian_accuracy_on_iris(client):
    splits = {"repeats": 20, "test_fraction": 0.2}
    version = train_on_example(client, "iris.csv", algorithm="gaussian", evaluation=splits)
    assert 0.94 <= version["metrics"]["accuracy"] <= 0.97


def test_concurrent_long_posts_score_as_sequential_ones(client):
    train_on_example(client, "comments.csv")
    text = (EXAMPLES_DIRECTORY / "comments.csv").read_text()
    posts = [text[100 * n :] * 4 for n in range(16)]
    with ThreadPoolExecutor(16) as pool:
        concurrent_predictions = list(pool.map(lambda post: classify_text(client, post), posts))
    assert concurrent_predictions == [classify_text(client, post) for post in posts]
