import numpy as np
from sklearn.metrics import f1_score

from bayesgate.bayes.auto.calibration import fit_calibration, tune_offsets
from bayesgate.bayes.posterior import compute_softmax


def sample_labels(rng, logits):
    cumulative_probabilities = compute_softmax(logits).cumsum(axis=1)
    return (rng.random(len(logits))[:, None] > cumulative_probabilities).sum(axis=1)


def test_calibration_scales_down_overconfident_source_and_zeroes_noise_source():
    rng = np.random.default_rng(0)
    true_logits = rng.normal(size=(20_000, 3))
    scores = np.stack([4 * true_logits, rng.normal(size=true_logits.shape)], axis=1)
    labels = sample_labels(rng, true_logits + np.array([1, 0, 0]))

    factors, offsets, _ = fit_calibration(
        scores, np.full(2, 0.75), np.zeros(3), labels, np.ones(20_000)
    )

    np.testing.assert_allclose(factors, [0.25, 0], atol=0.03)
    np.testing.assert_allclose(offsets - offsets[2], [1, 0, 0], atol=0.08)


def test_tuned_offsets_increase_held_out_macro_f1():
    rng = np.random.default_rng(0)
    scores = rng.normal(size=(20_000, 3)) + np.array([3, 0, -1])
    labels = sample_labels(rng, scores)

    offsets = tune_offsets(scores[:10_000], labels[:10_000])

    test_scores = scores[10_000:]
    test_labels = labels[10_000:]
    baseline_f1 = f1_score(test_labels, test_scores.argmax(axis=1), average="macro")
    tuned_f1 = f1_score(test_labels, (test_scores + offsets).argmax(axis=1), average="macro")
    assert tuned_f1 > baseline_f1 + 0.04
