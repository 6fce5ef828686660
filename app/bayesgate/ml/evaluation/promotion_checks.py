"""The checks that a new version must pass to be promoted automatically.

The candidate is compared with the baseline, the last version that a user promoted, so that small
regressions accumulate against a fixed reference. The test set is the samples that both versions
held out. New samples, such as those of a spam campaign, count only by their effect on that set.

Each `_check_` function yields rejection reasons.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain, compress
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bayesgate.domain.inputs import Input, Sample, to_match_key
from bayesgate.domain.label_sets import list_members
from bayesgate.domain.policy import Policy
from bayesgate.domain.text import quote_value
from bayesgate.errors import InvalidError
from bayesgate.ml.classifier import Classifier
from bayesgate.ml.evaluation.metrics import Z_95, compute_quantile_ranks, compute_wilson_lower_bound
from bayesgate.ml.predictions import HeldOutPredictions
from bayesgate.ml.thresholds import Thresholds, decode_actions, select_thresholds
from bayesgate.ml.training.dataset import ProbeSamples
from bayesgate.ml.training.pipeline import TrainingResult

# The tolerated regressions, beyond the 95% sampling error.
_MAX_ACCURACY_DROP = 0.03
_MAX_AUC_DROP = 0.0075
_MAX_CORRECTION_AUC_DROP = 0.03  # Corrections are difficult posts, whose ranking is noisy.
_MAX_RECALL_DROP = 0.03
_MAX_FALSE_BLOCK_RATE_INCREASE = 0.005
_MAX_RELATIVE_BLOCK_RECALL_DROP = 0.75
_MAX_CHANGE_RATE = 0.25
_MAX_LABEL_CHANGE_RATE = 0.6

_FIXED_FALSE_POSITIVE_RATE = 0.05  # The operating point at which recall is compared.
_MIN_COMPARED_SAMPLES = 20
_MAX_COMPARED_LABELS = 8
_MAX_CONFLICT_RATE_INCREASE = 0.25
_SAMPLE_COUNT_DROP_FACTOR = 10
# New samples contradict a label if the baseline's recall on them is below this times its own.
_MIN_RELATIVE_RECALL = 0.8
_MIN_RELIABLE_ACCURACY = 0.7

# Corrections are suspicious if many approve posts whose flagged probability is above this.
_HIGH_FLAGGED_PROBABILITY = 0.75
_MIN_SUSPICIOUS_APPROVALS = 50
_SUSPICIOUS_APPROVALS_PER_REJECTION = 20
# Such posts are a small part of the queue of a site without abuse, where every post is approved.
_MIN_SUSPICIOUS_SHARE = 0.2
# The stricter limits for a version that knows no flagged post of the site, and so is uncalibrated.
_UNCALIBRATED_FLAGGED_PROBABILITY = 0.95
_UNCALIBRATED_SUSPICIOUS_SHARE = 0.5


class _PlacementValues(NamedTuple):
    """For each sample, the fraction of the other class that it is ranked correctly against.

    The mean of either array is the AUC (DeLong et al. 1988).
    """

    positives: NDArray[np.float64]  # (positive_count,)
    negatives: NDArray[np.float64]  # (negative_count,)


def find_rejection_reason(
    training_result: TrainingResult, baseline: Classifier, policy: Policy | None = None
) -> str | None:
    """Return the reason of the first check that the trained classifier fails, or None."""
    candidate = training_result.classifier
    probes = training_result.probes
    reasons = chain(
        _check_prediction_changes(candidate, baseline, probes),
        _check_held_out_metrics(candidate, baseline, policy),
        _check_samples(candidate, baseline, probes, policy),
    )
    return next(reasons, None)


def find_correction_regression(
    training_result: TrainingResult, live: Classifier, policy: Policy | None = None
) -> str | None:
    """Return why the corrections added since `live` was trained are suspicious, or None.

    The baseline knows none of a site's later corrections, so it cannot evaluate new ones.
    """
    candidate = training_result.classifier
    if live.input_schema != candidate.input_schema:
        return None
    reasons = chain(
        _check_new_corrections(live, training_result.probes, policy),
        _check_correction_ranking(candidate, live, policy),
    )
    return next(reasons, None)


def _check_correction_ranking(
    candidate: Classifier, live: Classifier, policy: Policy | None
) -> Iterator[str]:
    """Compare the AUC of each flagged label on the corrections that both versions held out."""
    candidate_held_out = candidate.held_out.select_rows(~candidate.held_out.evaluation_mask)
    candidate_rows, live_rows = _match_samples(candidate, candidate_held_out, live, live.held_out)
    for label in policy.flag if policy else ():
        is_positive = _has_true_label(live, live.held_out, label)[live_rows]
        if _has_both_classes(is_positive):
            candidate_scores = _get_label_probabilities(candidate, candidate_held_out, label)
            live_scores = _get_label_probabilities(live, live.held_out, label)
            yield from _check_auc(
                _compute_placement_values(candidate_scores[candidate_rows], is_positive),
                _compute_placement_values(live_scores[live_rows], is_positive),
                f"AUC for {quote_value(label)} on corrections",
                _MAX_CORRECTION_AUC_DROP,
            )


def _check_prediction_changes(
    candidate: Classifier, baseline: Classifier, probes: ProbeSamples
) -> Iterator[str]:
    """Check how many of the baseline's predictions on uploaded samples the candidate changes."""
    inputs = [sample.input for sample in probes.uploaded.values()]
    is_in_baseline = _match_fingerprints(probes.uploaded, baseline.held_out.fingerprints)
    if is_in_baseline.sum() >= _MIN_COMPARED_SAMPLES:
        inputs = list(compress(inputs, is_in_baseline))
    elif baseline.report["samples"] * 3 < candidate.report["samples"] or not inputs:
        return  # A baseline with far fewer samples is expected to be wrong on unseen inputs.
    try:
        baseline_labels = _predict_label_keys(baseline, inputs)
    except InvalidError:
        if not set(baseline.input_schema.columns) < set(candidate.input_schema.columns):
            yield "It takes different inputs from the live version."
        return
    is_changed = baseline_labels != _predict_label_keys(candidate, inputs)
    if _compute_rate_lower_bound(is_changed) > _MAX_CHANGE_RATE:
        yield (
            f"It changes {is_changed.mean():.0%} of the earlier version's predictions. "
            "Check for swapped labels."
        )
    for label in baseline.labels:
        label_changes = is_changed[baseline_labels == to_match_key(label)]
        if _compute_rate_lower_bound(label_changes) > _MAX_LABEL_CHANGE_RATE:
            yield (
                f"It changes {label_changes.mean():.0%} of the earlier version's "
                f"{quote_value(label)} predictions."
            )


def _check_held_out_metrics(
    candidate: Classifier, baseline: Classifier, policy: Policy | None
) -> Iterator[str]:
    """Compare accuracy and, on the samples that both versions held out, ranking and actions."""
    candidate_held_out = candidate.held_out.select_rows(candidate.held_out.evaluation_mask)
    baseline_held_out = baseline.held_out.select_rows(baseline.held_out.evaluation_mask)
    candidate_rows, baseline_rows = _match_samples(
        candidate, candidate_held_out, baseline, baseline_held_out
    )
    is_paired = candidate_rows.size >= _MIN_COMPARED_SAMPLES
    if is_paired:
        candidate_held_out = candidate_held_out.select_rows(candidate_rows)
        baseline_held_out = baseline_held_out.select_rows(baseline_rows)
    elif min(candidate_held_out.labels.size, baseline_held_out.labels.size) < _MIN_COMPARED_SAMPLES:
        return
    candidate_correct = _compute_correct_mask(candidate, candidate_held_out)
    baseline_correct = _compute_correct_mask(baseline, baseline_held_out)
    accuracy_drop = _bound_mean_difference(baseline_correct, candidate_correct, is_paired=is_paired)
    if accuracy_drop > _MAX_ACCURACY_DROP:
        yield _format_regression("held-out accuracy", candidate_correct, baseline_correct)
    if not is_paired:
        return

    # Without a policy, any label except the majority label may be the one that a site flags.
    indices_by_frequency = np.argsort(-np.bincount(baseline_held_out.labels), kind="stable")
    minority_indices = indices_by_frequency[1 : 1 + _MAX_COMPARED_LABELS]
    for label in policy.flag if policy else [baseline.labels[index] for index in minority_indices]:
        yield from _check_ranking(
            _get_label_probabilities(candidate, candidate_held_out, label),
            _get_label_probabilities(baseline, baseline_held_out, label),
            _has_true_label(baseline, baseline_held_out, label),
            label,
        )
    if policy:
        candidate_thresholds = select_thresholds(candidate, policy)
        baseline_thresholds = select_thresholds(baseline, policy)
        if candidate_thresholds and baseline_thresholds:
            yield from _check_actions(
                _select_held_out_actions(candidate_thresholds, candidate_held_out),
                _select_held_out_actions(baseline_thresholds, baseline_held_out),
                candidate_thresholds.get_flagged_mask(candidate_held_out),
            )


def _check_ranking(
    candidate_scores: NDArray[np.float64],
    baseline_scores: NDArray[np.float64],
    is_positive: NDArray[np.bool_],
    label: str,
) -> Iterator[str]:
    """Compare the AUC for `label`, and its recall at a fixed false positive rate."""
    if not _has_both_classes(is_positive):
        return
    candidate_placements = _compute_placement_values(candidate_scores, is_positive)
    baseline_placements = _compute_placement_values(baseline_scores, is_positive)
    auc_name = f"AUC for {quote_value(label)}"
    yield from _check_auc(candidate_placements, baseline_placements, auc_name, _MAX_AUC_DROP)
    candidate_detected = candidate_placements.positives >= 1 - _FIXED_FALSE_POSITIVE_RATE
    baseline_detected = baseline_placements.positives >= 1 - _FIXED_FALSE_POSITIVE_RATE
    if _bound_mean_difference(baseline_detected, candidate_detected) > _MAX_RECALL_DROP:
        metric_name = (
            f"recall for {quote_value(label)} at a {_FIXED_FALSE_POSITIVE_RATE:.0%} "
            "false positive rate"
        )
        yield _format_regression(metric_name, candidate_detected, baseline_detected)


def _check_auc(
    candidate: _PlacementValues, baseline: _PlacementValues, metric_name: str, max_drop: float
) -> Iterator[str]:
    """Compare two AUCs on the same samples, by DeLong's test."""
    standard_error = math.hypot(
        _compute_standard_error(baseline.positives - candidate.positives),
        _compute_standard_error(baseline.negatives - candidate.negatives),
    )
    auc_drop = baseline.positives.mean() - candidate.positives.mean()
    if auc_drop - Z_95 * standard_error > max_drop:
        yield _format_regression(metric_name, candidate.positives, baseline.positives)


def _check_actions(
    candidate_actions: NDArray[np.object_],
    baseline_actions: NDArray[np.object_],
    is_flagged: NDArray[np.bool_],
) -> Iterator[str]:
    """Compare the false block rate, and the rates at which flagged posts are blocked or held."""
    if not is_flagged.all():
        candidate_errors = candidate_actions[~is_flagged] == "block"
        baseline_errors = baseline_actions[~is_flagged] == "block"
        error_rate_increase = _bound_mean_difference(candidate_errors, baseline_errors)
        if error_rate_increase > _MAX_FALSE_BLOCK_RATE_INCREASE:
            yield _format_regression("block rate for good posts", candidate_errors, baseline_errors)
    if not is_flagged.any():
        return
    candidate_blocked = candidate_actions[is_flagged] == "block"
    baseline_blocked = baseline_actions[is_flagged] == "block"
    max_drop = max(_MAX_RELATIVE_BLOCK_RECALL_DROP * baseline_blocked.mean(), _MAX_RECALL_DROP)
    if _bound_mean_difference(baseline_blocked, candidate_blocked) > max_drop:
        metric_name = "block rate for unwanted posts"
        yield _format_regression(metric_name, candidate_blocked, baseline_blocked)
    candidate_detected = candidate_actions[is_flagged] != "allow"
    baseline_detected = baseline_actions[is_flagged] != "allow"
    if _bound_mean_difference(baseline_detected, candidate_detected) > 2 * _MAX_RECALL_DROP:
        metric_name = "review or block rate for unwanted posts"
        yield _format_regression(metric_name, candidate_detected, baseline_detected)


def _check_samples(
    candidate: Classifier, baseline: Classifier, probes: ProbeSamples, policy: Policy | None
) -> Iterator[str]:
    """Check the training samples, which is possible even with too few held-out predictions."""
    candidate_count = candidate.report["samples"]
    baseline_count = baseline.report["samples"]
    has_lost_samples = candidate_count * _SAMPLE_COUNT_DROP_FACTOR <= baseline_count
    if has_lost_samples and not candidate.report.get("started"):
        yield (
            f"It was trained on {candidate_count:,} samples, "
            f"and the earlier version on {baseline_count:,}."
        )
    candidate_conflict_rate = candidate.report["contradicted"] / max(candidate_count, 1)
    baseline_conflict_rate = baseline.report["contradicted"] / max(baseline_count, 1)
    if candidate_conflict_rate - baseline_conflict_rate > _MAX_CONFLICT_RATE_INCREASE:
        yield (
            f"{candidate_conflict_rate:.0%} of its samples are posts with two labels. "
            "Check for swapped labels."
        )
    if baseline.input_schema == candidate.input_schema:
        yield from _check_new_uploads(baseline, probes)
        yield from _check_new_corrections(baseline, probes, policy)


def _check_new_uploads(baseline: Classifier, probes: ProbeSamples) -> Iterator[str]:
    """Detect swapped labels: they contradict the baseline on two labels, a new campaign on one."""
    uploads = _select_new_samples(probes.uploaded, baseline.held_out.fingerprints)
    predicted_labels = _predict_label_keys(baseline, [sample.input for sample in uploads])
    true_labels = np.array(
        list(map(_select_closest_key, uploads, predicted_labels, strict=True)), object
    )
    metrics = baseline.report["metrics"]
    label_metrics = metrics["per_label"] if metrics else {}
    contradicted_label_count = 0
    for label in baseline.labels:
        label_key = to_match_key(label)
        is_correct = predicted_labels[true_labels == label_key] == label_key
        baseline_recall = (label_metrics[label]["recall"] if label in label_metrics else None) or 1
        has_enough_samples = is_correct.size >= _MIN_COMPARED_SAMPLES / 2
        if has_enough_samples and is_correct.mean() < _MIN_RELATIVE_RECALL * baseline_recall:
            contradicted_label_count += 1
    is_mostly_wrong = _compute_rate_lower_bound(predicted_labels != true_labels) > 0.5
    if contradicted_label_count >= 2 and is_mostly_wrong and _is_reliable(baseline):
        yield "Most of its new samples contradict the earlier ones. Check for swapped labels."


def _check_new_corrections(
    baseline: Classifier, probes: ProbeSamples, policy: Policy | None
) -> Iterator[str]:
    """Detect poisoning by approvals. Legitimate moderation also rejects some posts."""
    majority_key = to_match_key(baseline.default_label)

    def is_flagged(label: str) -> bool:
        return policy.is_flagged(label) if policy else to_match_key(label) != majority_key

    known_fingerprints = baseline.held_out.fingerprints[~baseline.held_out.evaluation_mask]
    corrections = _select_new_samples(probes.corrected, known_fingerprints)
    probabilities = baseline.predict([sample.input for sample in corrections]).probabilities
    flagged_probabilities = baseline.link.pool_probabilities(
        probabilities[:, list(map(is_flagged, baseline.labels))]
    )
    is_rejection = np.array([is_flagged(sample.label) for sample in corrections], np.bool_)
    label_counts = baseline.report["labels"]
    flagged_sample_count = sum(label_counts[label] for label in filter(is_flagged, label_counts))
    min_probability = _HIGH_FLAGGED_PROBABILITY
    min_share = _MIN_SUSPICIOUS_SHARE
    if baseline.report.get("started") and flagged_sample_count < _MIN_COMPARED_SAMPLES:
        min_probability = _UNCALIBRATED_FLAGGED_PROBABILITY
        min_share = _UNCALIBRATED_SUSPICIOUS_SHARE
    approval_count = np.sum((flagged_probabilities > min_probability) & ~is_rejection)
    approval_limit = _SUSPICIOUS_APPROVALS_PER_REJECTION * int(is_rejection.sum())
    if approval_count >= max(
        _MIN_SUSPICIOUS_APPROVALS, approval_limit, min_share * len(corrections)
    ):
        yield (
            f"{approval_count:,} corrections approve posts that the earlier version rated over "
            f"{min_probability:.0%} likely to be unwanted. Check them."
        )


def _is_reliable(classifier: Classifier) -> bool:
    """Return whether `classifier` is accurate enough to be evidence against a sample's label."""
    metrics = classifier.report["metrics"]
    if metrics:
        return metrics["accuracy"] > _MIN_RELIABLE_ACCURACY
    return classifier.report.get("started", False)


def _match_fingerprints(
    samples: Mapping[int, Sample], fingerprints: NDArray[np.uint64]
) -> NDArray[np.bool_]:
    """Return whether each key of `samples` is in `fingerprints`."""
    return np.isin(np.array(list(samples), np.uint64), fingerprints)


def _select_new_samples(
    samples: Mapping[int, Sample], known_fingerprints: NDArray[np.uint64]
) -> list[Sample]:
    """Return the values of `samples` whose key is not in `known_fingerprints`."""
    return list(compress(samples.values(), ~_match_fingerprints(samples, known_fingerprints)))


def _get_label_keys(classifier: Classifier) -> NDArray[np.object_]:
    """Return the match key of each label. Unlike indices, keys are comparable across versions."""
    return np.array([to_match_key(label) for label in classifier.labels], object)


def _match_samples(
    first: Classifier,
    first_held_out: HeldOutPredictions,
    second: Classifier,
    second_held_out: HeldOutPredictions,
) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Return the rows, in each set of predictions, of the labelled samples that are in both."""
    _, first_rows, second_rows = np.intersect1d(
        _hash_labeled_samples(first, first_held_out),
        _hash_labeled_samples(second, second_held_out),
        return_indices=True,
    )
    return first_rows, second_rows


def _has_both_classes(is_positive: NDArray[np.bool_]) -> bool:
    return bool(min(is_positive.sum(), (~is_positive).sum()) >= _MIN_COMPARED_SAMPLES)


def _hash_labeled_samples(
    classifier: Classifier, held_out: HeldOutPredictions
) -> NDArray[np.uint64]:
    """Return a hash of the fingerprint and the label of each sample."""
    label_hashes = np.array([hash(key) for key in _get_label_keys(classifier)]).view(np.uint64)
    return np.asarray(held_out.fingerprints ^ label_hashes[held_out.labels])


def _predict_label_keys(classifier: Classifier, inputs: Sequence[Input]) -> NDArray[np.object_]:
    return _select_label_keys(classifier, classifier.predict(inputs).probabilities)


def _select_label_keys(
    classifier: Classifier, probabilities: NDArray[np.float64]
) -> NDArray[np.object_]:
    """Return the match key of the most probable label in each row, under the observed priors.

    A change of the `priors` option then does not count as a regression.
    """
    if classifier.options.priors != "observed":
        imported_bases = [base.classifier for base in classifier.bases if not base.is_starter]
        reports = [version.report for version in (classifier, *imported_bases)]
        label_counts = [
            sum(report["labels"].get(label, 0) for report in reports) for label in classifier.labels
        ]
        probabilities = probabilities / classifier.priors * np.array(label_counts).clip(1)
    return np.asarray(_get_label_keys(classifier)[probabilities.argmax(axis=1)])


def _compute_correct_mask(
    classifier: Classifier, held_out: HeldOutPredictions
) -> NDArray[np.bool_]:
    """Return whether each held-out prediction is a label of its sample."""
    predicted_labels = _select_label_keys(classifier, held_out.predictions.probabilities)
    if held_out.label_matrix is not None:
        is_predicted = predicted_labels[:, None] == _get_label_keys(classifier)
        return np.asarray((is_predicted & held_out.label_matrix).any(axis=1))
    return np.asarray(predicted_labels == _get_label_keys(classifier)[held_out.labels])


def _has_true_label(
    classifier: Classifier, held_out: HeldOutPredictions, label: str
) -> NDArray[np.bool_]:
    return held_out.has_any_label(_get_label_keys(classifier) == to_match_key(label))


def _select_closest_key(sample: Sample, predicted_key: str) -> str:
    """Return `predicted_key` if `sample` has that label, or else the key of its first label."""
    keys = list(map(to_match_key, list_members(sample.label)))
    return predicted_key if predicted_key in keys else keys[0]


def _get_label_probabilities(
    classifier: Classifier, held_out: HeldOutPredictions, label: str
) -> NDArray[np.float64]:
    """Return the held-out probabilities of `label`, or zeros if `classifier` lacks it."""
    is_label = _get_label_keys(classifier) == to_match_key(label)
    return np.asarray(held_out.predictions.probabilities[:, is_label].sum(axis=1))


def _select_held_out_actions(
    thresholds: Thresholds, held_out: HeldOutPredictions
) -> NDArray[np.object_]:
    return decode_actions(thresholds.select_actions(held_out.predictions).action_codes)


def _compute_placement_values(
    scores: NDArray[np.float64], is_positive: NDArray[np.bool_]
) -> _PlacementValues:
    positive_scores = scores[is_positive]
    negative_scores = scores[~is_positive]
    return _PlacementValues(
        positives=compute_quantile_ranks(
            positive_scores, negative_scores, np.ones(negative_scores.size)
        ),
        negatives=1
        - compute_quantile_ranks(negative_scores, positive_scores, np.ones(positive_scores.size)),
    )


def _compute_rate_lower_bound(mask: NDArray[np.bool_]) -> float:
    """Return the 95% lower confidence bound of the fraction of true elements in `mask`."""
    return compute_wilson_lower_bound(int(mask.sum()), mask.size)


def _compute_standard_error(values: NDArray[Any]) -> float:
    return math.sqrt(values.var() / values.size)


def _bound_mean_difference(
    minuend: NDArray[np.bool_], subtrahend: NDArray[np.bool_], *, is_paired: bool = True
) -> float:
    """Return the 95% lower confidence bound of `minuend.mean() - subtrahend.mean()`."""
    if is_paired:
        standard_error = _compute_standard_error(minuend.astype(np.float64) - subtrahend)
    else:
        standard_error = math.hypot(
            _compute_standard_error(minuend), _compute_standard_error(subtrahend)
        )
    return float(minuend.mean() - subtrahend.mean() - Z_95 * standard_error)


def _format_regression(
    metric_name: str, candidate_values: NDArray[Any], baseline_values: NDArray[Any]
) -> str:
    """Return the rejection reason for a metric that is the mean of per-sample values."""
    return (
        f"It is significantly worse: its {metric_name} is {candidate_values.mean():.1%}, "
        f"against {baseline_values.mean():.1%}."
    )
