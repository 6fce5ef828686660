"""Array operations that `bayes` and `features` share.

A ragged array is a pair `(offsets, values)` whose row `i` is `values[offsets[i] : offsets[i + 1]]`.
"""

import numpy as np
from numpy.typing import NDArray

from bayesgate.jit import kernel


def compute_offsets(row_lengths: NDArray[np.integer]) -> NDArray[np.int64]:
    """Return the offsets, of shape (row_count + 1,), of a ragged array with `row_lengths`."""
    return np.concatenate([[0], row_lengths.cumsum()])


def select_ragged_rows[T: np.generic](
    offsets: NDArray[np.int64], values: NDArray[T], rows: NDArray[np.integer]
) -> tuple[NDArray[np.int64], NDArray[T]]:
    """Return the offsets and values of a new ragged array that holds `rows`, in that order."""
    row_lengths = offsets[rows + 1] - offsets[rows]
    new_offsets = compute_offsets(row_lengths)
    shifts = np.repeat(offsets[rows] - new_offsets[:-1], row_lengths)
    return new_offsets, values[shifts + np.arange(new_offsets[-1])]


@kernel
def ensure_capacity[T: np.generic](array: NDArray[T], capacity: int) -> NDArray[T]:
    """Return `array` if it has at least `capacity` elements, or else a longer copy that does."""
    if capacity <= array.size:
        return array
    resized = np.empty(2 * capacity, array.dtype)
    for index in range(array.size):
        resized[index] = array[index]
    return resized
