"""Helpers that train classifiers and run predictions in-process."""

import csv
import functools
import json

from bayesgate import ml, starters
from bayesgate.domain.inputs import InputSchema, Sample
from bayesgate.domain.options import TrainOptions
from bayesgate.domain.policy import Policy
from bayesgate.ml.thresholds import ACTIONS_BY_CODE
from bayesgate.resources import get_resource_directory

EXAMPLES_DIRECTORY = get_resource_directory("examples")


def to_input(value):
    """Convert a post or a feature vector to an `Input`. A dict is returned unchanged."""
    if isinstance(value, str):
        return {"text": value}
    return value if isinstance(value, dict) else {"features": list(value)}


def run_training(pairs, columns=None, base_candidate=None, **options):
    """Train on `pairs`, each a `Sample` or a (value for `to_input`, label) tuple."""
    samples = [
        pair if isinstance(pair, Sample) else Sample(to_input(pair[0]), pair[1], str(index))
        for index, pair in enumerate(pairs)
    ]
    first_input = samples[0].input
    columns = columns or map(str, range(len(first_input.get("features", ()))))
    schema = InputSchema("text" in first_input or "tokens" in first_input, tuple(columns))
    return ml.train_classifier(samples, schema, TrainOptions(**options), base_candidate)


def fit_classifier(pairs, columns=None, **options):
    return run_training(pairs, columns, **options).classifier


def predict_probabilities(classifier, value):
    row = classifier.predict([to_input(value)]).probabilities[0]
    return dict(zip(classifier.labels, row.tolist(), strict=True))


def predict_label(classifier, value):
    probabilities = predict_probabilities(classifier, value)
    return max(probabilities, key=probabilities.get)


def explain_prediction(classifier, value):
    inputs = [to_input(value)]
    return classifier.explain(inputs, classifier.compute_scores(inputs))[0]


def read_example_rows(name):
    with (EXAMPLES_DIRECTORY / name).open(encoding="utf-8", newline="") as file:
        return list(csv.reader(file))[1:]


def load_comments():
    return [tuple(row) for row in read_example_rows("comments.csv")]


def load_iris():
    return [([float(cell) for cell in row[:4]], row[4]) for row in read_example_rows("iris.csv")]


def load_textbook_posts():
    records = map(json.loads, (EXAMPLES_DIRECTORY / "posts.jsonl").read_text().splitlines())
    return [({"tokens": record["tokens"]}, record["label"]) for record in records]


@functools.cache
def get_comment_classifier():
    extra_pairs = [
        ("you are stupid", "abusive"),
        ("stupid idiot", "abusive"),
        ("free casino bonus", "spam"),
        ("兼职刷单", "spam"),
        ("这个垃圾软件", "abusive"),
        ("加群领取红包", "spam"),
        ("滚", "abusive"),
    ]
    return fit_classifier(load_comments() + extra_pairs)


def predict_actions(thresholds, posts):
    """Return the (action, reason) pair for each of `posts`."""
    predictions = thresholds.classifier.predict(
        list(map(to_input, posts)), thresholds.scoring_options
    )
    return [ACTIONS_BY_CODE[code] for code in thresholds.select_actions(predictions).action_codes]


def compute_action_rate(action, thresholds, posts):
    return [selected_action for selected_action, _ in predict_actions(thresholds, posts)].count(
        action
    ) / len(posts)


def select_policy_thresholds(classifier, flag="rude", **policy):
    return ml.select_thresholds(classifier, Policy(flag=[flag], **policy))


def create_starter_classifier(*names):
    """Return the base model candidate for these starters, and its initial classifier."""
    candidate = starters.create_base_candidate(names, is_anchored=True)
    return candidate, ml.create_initial_classifier(
        candidate, InputSchema(posts=True), TrainOptions()
    )


def create_imported_candidate(classifier):
    """Return the base model candidate that importing `classifier` would create."""
    return ml.BaseModelCandidate(
        classifier=classifier,
        digest=ml.compute_digest(ml.serialize_classifier(classifier)),
        is_starter=False,
        held_out_index=ml.build_held_out_index(classifier),
        candidate_labels=classifier.labels,
        is_anchored=True,
    )
