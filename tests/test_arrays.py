from itertools import pairwise

import numpy as np
import pytest

from bayesgate.arrays import compute_offsets, select_ragged_rows

RAGGED_ROWS = [[1, 2], [], [3], [4, 5, 6]]


@pytest.mark.parametrize("row_indices", [[], [1], [0, 1, 2, 3], [3, 1, 0, 3]])
def test_select_ragged_rows_matches_list_indexing(row_indices):
    offsets = compute_offsets(np.array([len(row) for row in RAGGED_ROWS]))
    values = np.arange(1, 7)

    new_offsets, new_values = select_ragged_rows(offsets, values, np.array(row_indices, np.int64))

    actual = [new_values[start:stop].tolist() for start, stop in pairwise(new_offsets)]
    assert actual == [RAGGED_ROWS[index] for index in row_indices]
