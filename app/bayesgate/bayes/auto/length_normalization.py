"""How `auto` scores a post: a length-normalized sum of weights, and its maximum window.

Polite padding dilutes the score of an abusive post, but not of the window that contains the abuse.
A post's window excess is the amount by which its maximum window outscores the whole post, or 0.

The kernels take a batch as `post_offsets`, `rows` and `widths`: post `i` has the weight table rows
`rows[post_offsets[i] : post_offsets[i + 1]]`, and `widths` holds the text width of each. The weight
table has shape (term_count, label_count + 1); its last column is each term's feature count.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bayesgate.jit import inline_kernel, kernel, prefetch

_LENGTH_EXPONENT = 0.45
_REFERENCE_LENGTH = 100
_REFERENCE_SCALE = 0.2
_WINDOW_WIDTH = 20  # About ten words: a word has width 2, and an ideograph 1.
_PREFETCH_DISTANCE = 64
_LABELS_PER_PASS = 3  # The number of labels whose running sums fit in registers.

# Columns of `_Buffers.words` and `_Buffers.windows`.
_START = 0
_STOP = 1
_CUMULATIVE_WIDTH = 1


class _Buffers(NamedTuple):
    """Buffers that are reused for each post. Row indices are relative to the post."""

    prefix_sums: NDArray[np.float64]  # (capacity, _LABELS_PER_PASS + 1)
    words: NDArray[np.int64]  # (capacity, 2): _START and _CUMULATIVE_WIDTH.
    windows: NDArray[np.int64]  # (capacity, 2): _START and _STOP.


def compute_length_scale(feature_count: Any) -> Any:
    """Return the factor for a post's summed weights, given its in-vocabulary `feature_count`.

    It makes confidence grow sublinearly with length. `feature_count` is a scalar or an array.
    """
    return _REFERENCE_SCALE * ((feature_count + 1) / _REFERENCE_LENGTH) ** -_LENGTH_EXPONENT


_compute_length_scale_inline = inline_kernel(compute_length_scale)


def normalize_sums(sums: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return length-normalized scores of shape (post_count, label_count).

    `sums` has one more column, the last, which holds each post's feature count.
    """
    return np.asarray(sums[:, :-1] * compute_length_scale(sums[:, -1:]))


@kernel
def accumulate_post_scores(
    post_offsets: NDArray[np.int64],
    rows: NDArray[np.int32],
    widths: NDArray[np.uint8],
    weight_table: NDArray[np.floating],
    window_factors: NDArray[np.float64],
    totals: NDArray[np.float64],
) -> None:
    """Add each post's scores to `totals[0]`, and its weighted window excesses to `totals[1]`.

    `window_factors` has shape (label_count,), and `totals` (2, post_count, label_count).
    """
    prefix_sums, words, windows = _allocate_buffers(post_offsets)
    uses_windows = window_factors.any()
    for post in range(post_offsets.size - 1):
        start = post_offsets[post]
        stop = post_offsets[post + 1]
        length_scale = 0.0  # Computed for the first label, then reused.
        window_count = _find_windows(widths[start:stop], words, windows) if uses_windows else 0
        for label in range(window_factors.size):
            column = label % _LABELS_PER_PASS
            if not column:
                _compute_prefix_sums(rows, start, stop, weight_table, label, prefix_sums)
            length_scale = length_scale or _compute_length_scale_inline(
                prefix_sums[stop - start, -1]
            )
            post_score = length_scale * prefix_sums[stop - start, column]
            totals[0, post, label] += post_score
            if window_factors[label] and window_count > 1:
                window_score, _ = _find_max_window(windows[:window_count], prefix_sums, column)
                excess = max(window_score - post_score, 0.0)
                totals[1, post, label] += window_factors[label] * excess


@kernel
def find_max_windows(
    post_offsets: NDArray[np.int64],
    rows: NDArray[np.int32],
    widths: NDArray[np.uint8],
    posts: NDArray[np.integer],
    weight_table: NDArray[np.floating],
    label: int,
) -> tuple[NDArray[np.float64], NDArray[np.int64]]:
    """Return the window excess for `label` of each of `posts`, and the maximum window's bounds.

    The bounds, of shape (len(posts), 2), are a start and a stop index into `rows`. Both are 0 for
    a post that fits in one window.
    """
    excesses = np.zeros(posts.size)
    bounds = np.zeros((posts.size, 2), np.int64)
    prefix_sums, words, windows = _allocate_buffers(post_offsets)
    for index, post in enumerate(posts):
        start = post_offsets[post]
        stop = post_offsets[post + 1]
        window_count = _find_windows(widths[start:stop], words, windows)
        if window_count > 1:
            _compute_prefix_sums(rows, start, stop, weight_table, label, prefix_sums)
            excesses[index], window_index = _compute_excess(
                windows[:window_count], prefix_sums, stop - start, 0
            )
            bounds[index, _START] = start + windows[window_index, _START]
            bounds[index, _STOP] = start + windows[window_index, _STOP]
    return excesses, bounds


@kernel
def compute_window_excesses(
    post_offsets: NDArray[np.int64],
    rows: NDArray[np.int32],
    widths: NDArray[np.uint8],
    posts: NDArray[np.integer],
    weight_table: NDArray[np.floating],
) -> NDArray[np.float64]:
    """Return the window excesses of `posts` for every label; shape (label_count, len(posts))."""
    label_count = weight_table.shape[1] - 1
    excesses = np.zeros((label_count, posts.size))
    prefix_sums, words, windows = _allocate_buffers(post_offsets)
    for index, post in enumerate(posts):
        start = post_offsets[post]
        stop = post_offsets[post + 1]
        window_count = _find_windows(widths[start:stop], words, windows)
        if window_count <= 1:
            continue
        for label in range(label_count):
            column = label % _LABELS_PER_PASS
            if not column:
                _compute_prefix_sums(rows, start, stop, weight_table, label, prefix_sums)
            excesses[label, index], _ = _compute_excess(
                windows[:window_count], prefix_sums, stop - start, column
            )
    return excesses


@kernel
def _allocate_buffers(post_offsets: NDArray[np.int64]) -> _Buffers:
    capacity = 1
    for post in range(post_offsets.size - 1):
        capacity = max(capacity, post_offsets[post + 1] - post_offsets[post] + 1)
    return _Buffers(
        prefix_sums=np.zeros((capacity, _LABELS_PER_PASS + 1)),
        words=np.empty((capacity, 2), np.int64),
        windows=np.empty((capacity, 2), np.int64),
    )


@inline_kernel
def _compute_prefix_sums(
    rows: NDArray[np.int32],
    start: int,
    stop: int,
    weight_table: NDArray[np.floating],
    first_label: int,
    prefix_sums: NDArray[np.float64],
) -> None:
    """Set `prefix_sums[n]` to the sums over the first n of `rows[start:stop]`.

    Its columns are the weights of three labels from `first_label`, then the feature count.
    """
    count_column = np.uint64(weight_table.shape[1] - 1)
    first_column = np.uint64(first_label)
    second_column = min(np.uint64(first_label + 1), count_column)
    third_column = min(np.uint64(first_label + 2), count_column)
    first_sum = second_sum = third_sum = feature_count = 0.0
    for entry in range(start, stop):
        upcoming_row = rows[np.uint64(min(entry + _PREFETCH_DISTANCE, rows.size - 1))]
        prefetch(weight_table, upcoming_row * weight_table.shape[1])
        weights = weight_table[np.uint64(rows[np.uint64(entry)])]
        first_sum += weights[first_column]
        second_sum += weights[second_column]
        third_sum += weights[third_column]
        feature_count += weights[count_column]
        output = prefix_sums[np.uint64(entry - start + 1)]
        output[0] = first_sum
        output[1] = second_sum
        output[2] = third_sum
        output[3] = feature_count


@inline_kernel
def _find_windows(
    widths: NDArray[np.uint8], words: NDArray[np.int64], windows: NDArray[np.int64]
) -> int:
    """Fill `windows` with each maximal range of words within `_WINDOW_WIDTH`; return the count.

    A word is a row with a nonzero width, and the zero-width rows that follow it.
    """
    word_count = 0
    cumulative_width = 0
    for entry, width in enumerate(widths):
        cumulative_width += width
        words[np.uint64(word_count), _START] = entry
        words[np.uint64(word_count), _CUMULATIVE_WIDTH] = cumulative_width
        word_count += width > 0
    window_count = 0
    first_word = 0
    window_start = 0
    preceding_width = 0  # Of the words before `first_word`.
    for word in range(1, word_count):
        word_start = words[word, _START]
        cumulative_width = words[word, _CUMULATIVE_WIDTH]
        if cumulative_width - preceding_width > _WINDOW_WIDTH:
            windows[window_count, _START] = window_start
            windows[window_count, _STOP] = word_start
            window_count += 1
            while first_word < word and cumulative_width - preceding_width > _WINDOW_WIDTH:
                preceding_width = words[first_word, _CUMULATIVE_WIDTH]
                first_word += 1
            window_start = words[first_word, _START]
    windows[window_count, _START] = window_start
    windows[window_count, _STOP] = widths.size
    return window_count + 1


@inline_kernel
def _find_max_window(
    windows: NDArray[np.int64], prefix_sums: NDArray[np.float64], column: int
) -> tuple[float, int]:
    """Return the length-normalized score and the index of the window with the largest sum."""
    max_sum = -np.inf
    max_index = 0
    for index in range(len(windows)):
        start = np.uint64(windows[index, _START])
        stop = np.uint64(windows[index, _STOP])
        window_sum = prefix_sums[stop, column] - prefix_sums[start, column]
        is_larger = window_sum > max_sum
        max_sum = window_sum if is_larger else max_sum
        max_index = index if is_larger else max_index
    max_start = windows[max_index, _START]
    max_stop = windows[max_index, _STOP]
    feature_count = max(prefix_sums[max_stop, -1] - prefix_sums[max_start, -1], 0.0)
    return max_sum * _compute_length_scale_inline(feature_count), max_index


@inline_kernel
def _compute_excess(
    windows: NDArray[np.int64], prefix_sums: NDArray[np.float64], row_count: int, column: int
) -> tuple[float, int]:
    """Return the window excess of a post with `row_count` rows, and its maximum window's index."""
    window_score, window_index = _find_max_window(windows, prefix_sums, column)
    length_scale = _compute_length_scale_inline(prefix_sums[row_count, -1])
    return max(window_score - length_scale * prefix_sums[row_count, column], 0.0), window_index
