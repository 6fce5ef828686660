"""Evaluation of a classifier on an external test set."""

from collections.abc import Iterable
from itertools import batched

import numpy as np

from bayesgate.domain.inputs import Sample, map_indices, to_match_key
from bayesgate.domain.label_sets import list_members
from bayesgate.domain.reports import TrainingReport
from bayesgate.domain.text import format_quoted_list
from bayesgate.errors import InvalidError, TooLargeError
from bayesgate.ml.classifier import Classifier
from bayesgate.ml.evaluation.multi_label import build_multi_label_report
from bayesgate.ml.evaluation.report import build_report
from bayesgate.ml.predictions import build_label_matrix

_BATCH_SIZE = 2000
_MAX_PROBABILITY_COUNT = 50_000_000


def evaluate_classifier(classifier: Classifier, samples: Iterable[Sample]) -> TrainingReport:
    """Return the report of `classifier` on `samples`.

    A sample without an id is identified by its 1-based index.
    """
    label_names = list(classifier.labels)
    index_by_key = map_indices(label_names)
    true_labels: list[str] = []
    sample_ids: list[str] = []
    sample_weights: list[float] = []
    probability_batches = []
    for batch in batched(samples, _BATCH_SIZE, strict=False):
        predictions = classifier.predict([sample.input for sample in batch])
        probability_batches.append(predictions.probabilities)
        for sample in batch:
            for label in list_members(sample.label):
                label_index = index_by_key.setdefault(to_match_key(label), len(label_names))
                if label_index == len(label_names):
                    label_names.append(label)
            true_labels.append(sample.label)
            sample_ids.append(sample.id or str(len(true_labels)))
            sample_weights.append(sample.weight or 1.0)
        if len(true_labels) * len(label_names) > _MAX_PROBABILITY_COUNT:
            max_samples = _MAX_PROBABILITY_COUNT // len(label_names)
            detail = f"With {len(label_names)} labels, evaluate at most {max_samples} samples."
            raise TooLargeError("too_many_samples", detail)

    label_matrix = build_label_matrix(true_labels, label_names)
    label_counts = label_matrix.sum(axis=0)
    unknown_labels = label_names[len(classifier.labels) :]
    unknown_names = format_quoted_list(unknown_labels, 5)
    if not label_counts[: len(classifier.labels)].any():
        known_names = format_quoted_list(classifier.labels, 5)
        detail = (
            f"No sample has one of this version's labels ({known_names}); "
            f"found: {unknown_names or 'none'}."
        )
        raise InvalidError("unknown_label", detail)
    probabilities = np.pad(np.concatenate(probability_batches), ((0, 0), (0, len(unknown_labels))))
    weights = np.array(sample_weights)
    if classifier.multi_label:
        rows = np.arange(len(true_labels))
        report = build_multi_label_report(
            label_names, label_matrix, rows, probabilities, sample_ids, weights
        )
    else:
        label_indices = label_matrix.argmax(axis=1)
        report = build_report(
            label_names, label_counts, label_indices, probabilities, sample_ids, weights
        )
    if unknown_labels:
        warning = f"This version lacks some labels, whose samples count as errors: {unknown_names}."
        report["warnings"].insert(0, warning)
    report["telling_words"] = classifier.report["telling_words"]
    return report
