"""Post scores and window excesses, compared with a brute-force reference implementation."""

import numpy as np
import pytest

from bayesgate.bayes.auto.length_normalization import (
    accumulate_post_scores,
    compute_length_scale,
    compute_window_excesses,
    find_max_windows,
)


def list_maximal_windows(widths):
    """Return every maximal range of whole words that has width at most 20, or is one word."""
    boundaries = [0, *np.flatnonzero(widths)[1:].tolist(), widths.size]
    windows = [
        (start, stop)
        for index, start in enumerate(boundaries)
        for stop in boundaries[index + 1 :]
        if widths[start:stop].sum() <= 20 or stop == boundaries[index + 1]
    ]
    return [
        window
        for window in windows
        if not any(is_strictly_inside(window, other) for other in windows)
    ]


def is_strictly_inside(inner, outer):
    inner_start, inner_stop = inner
    outer_start, outer_stop = outer
    return outer_start <= inner_start and inner_stop <= outer_stop and inner != outer


@pytest.mark.parametrize("label_count", [1, 2, 3, 4, 8])
def test_scores_and_window_excesses_match_reference(label_count):
    rng = np.random.default_rng(label_count)
    weight_table = np.column_stack([rng.normal(size=(500, label_count)), rng.integers(1, 30, 500)])
    offsets = np.cumsum([0, 0, 1, *rng.integers(0, 60, 40), 0])
    rows = rng.integers(0, 500, offsets[-1], np.int32)
    widths = rng.choice([0, 1, 2, 7, 255], rows.size, p=[0.5, 0.1, 0.35, 0.04, 0.01])
    widths = widths.astype(np.uint8)
    posts = np.arange(offsets.size - 1)
    window_factors = np.arange(label_count) % 3 / 2 + (label_count == 1)
    totals = np.zeros((2, posts.size, label_count))

    accumulate_post_scores(offsets, rows, widths, weight_table, window_factors, totals)
    excesses_by_label = compute_window_excesses(offsets, rows, widths, posts, weight_table)

    for label in range(label_count):
        excesses, _ = find_max_windows(offsets, rows, widths, posts, weight_table, label)
        np.testing.assert_array_equal(excesses_by_label[label], excesses)
        for post in posts:
            entries = slice(offsets[post], offsets[post + 1])
            post_weights = weight_table[rows[entries]][:, [label, -1]]
            window_sums = [
                post_weights[start:stop].sum(axis=0)
                for start, stop in list_maximal_windows(widths[entries])
            ]
            max_sum, feature_count = max(window_sums, key=tuple)
            score = post_weights[:, 0].sum() * compute_length_scale(post_weights[:, 1].sum())
            excess = max(max_sum * compute_length_scale(feature_count) - score, 0)
            actual = *totals[:, post, label], excesses[post]
            expected = score, window_factors[label] * excess, excess
            assert actual == pytest.approx(expected, abs=1e-9)
    assert totals[1].any()
