"""Compilation of the model layer's kernels ahead of their first use."""

import numpy as np

from bayesgate.domain.inputs import Input, InputSchema, Sample
from bayesgate.domain.options import TrainOptions
from bayesgate.domain.policy import Policy
from bayesgate.features.tabular.column_layout import Column, ColumnLayout
from bayesgate.features.tokenizer.term_extraction import CONTEXT_MODE
from bayesgate.features.tokenizer.unicode_tables import build_blank_tables
from bayesgate.features.vocabulary import Vocabulary
from bayesgate.ml.classifier import Classifier
from bayesgate.ml.evaluation.report import build_empty_report
from bayesgate.ml.predictions import AbstentionThresholds, HeldOutPredictions
from bayesgate.ml.scoring import TabularSource, TextSource
from bayesgate.ml.scoring.sparse import SparseSource
from bayesgate.ml.thresholds import Thresholds
from bayesgate.ml.training.base_model import BaseModelCandidate, build_held_out_index
from bayesgate.ml.training.pipeline import train_classifier

_LABELS = ("0", "1")


def warm_up_kernels(*, training: bool) -> None:
    """Compile or load from cache the scoring kernels, and the training kernels if `training`."""
    _warm_up_scoring()
    if training:
        _warm_up_training()


def _warm_up_scoring() -> None:
    """Score and explain one input with an empty source of each type and weight dtype."""
    vocabulary = Vocabulary.create_empty(build_blank_tables(), CONTEXT_MODE)
    classifier = Classifier(
        labels=_LABELS,
        options=TrainOptions(),
        priors=np.full(2, 0.5),
        bias=np.zeros(2),
        sources=(
            TextSource(vocabulary, np.empty((0, 3), np.float32), np.ones(2)),
            TextSource(vocabulary, np.empty((0, 3)), np.zeros(2)),
            TabularSource(ColumnLayout([Column("x", numeric=True)]), np.empty((0, 2))),
        ),
        held_out=HeldOutPredictions.create_empty(2),
        report=build_empty_report(_LABELS),
        abstention=AbstentionThresholds(),
    )
    thresholds = Thresholds(classifier, Policy(flag=("1",)))
    inputs: list[Input] = [{"text": "a", "features": [1]}]
    thresholds.select_actions(classifier.predict(inputs, thresholds.scoring_options))
    classifier.explain(inputs, classifier.compute_scores(inputs), thresholds.scoring_options)
    sparse_source = SparseSource(np.zeros(1, np.uint64), np.zeros((1, 2)), "counts")
    sparse_source.compute_scores([{"features": {"x": 1}}], thresholds.scoring_options)


def _warm_up_training() -> None:
    """Train minimal models with `auto`, with a classic algorithm, and on a base model."""
    samples = [
        Sample({"text": f"a {index}", "features": [index]}, _LABELS[index % 2])
        for index in range(4)
    ]
    for options in (TrainOptions(neutral_terms=["b"]), TrainOptions(algorithm="mixed")):
        train_classifier(samples, InputSchema(posts=True, columns=("x",)), options)
    sparse_samples = [Sample({"features": {sample.label: 1}}, sample.label) for sample in samples]
    train_classifier(sparse_samples, InputSchema(posts=False, sparse=True), TrainOptions())
    base_classifier = train_classifier(samples, InputSchema(posts=True), TrainOptions()).classifier
    base_candidate = BaseModelCandidate(
        classifier=base_classifier,
        digest="",
        is_starter=False,
        held_out_index=build_held_out_index(base_classifier),
        candidate_labels=_LABELS,
        is_anchored=True,
    )
    train_classifier(samples, InputSchema(posts=True), TrainOptions(), base_candidate)
