"""Encodes strings as the arrays of code points that the kernels read."""

import codecs
from collections.abc import Sequence
from itertools import accumulate

import numpy as np
from numpy.typing import NDArray

from bayesgate.domain.inputs import Input

# `(code_points, offsets)`: text `i` is `code_points[offsets[i] : offsets[i + 1]]`. It is a plain
# tuple because every request builds one.
type EncodedTexts = tuple[NDArray[np.uint32], NDArray[np.int64]]


def encode_code_points(text: str) -> NDArray[np.uint32]:
    """Return the code points of `text`, lone surrogates included; shape (len(text),)."""
    encoded, _ = codecs.utf_32_le_encode(text, "surrogatepass")
    # A writable buffer, because numba takes microseconds to infer the type of a read-only array.
    return np.frombuffer(bytearray(encoded), np.uint32)


def encode_texts(texts: Sequence[str]) -> EncodedTexts:
    """Return the concatenated code points of `texts`, and their offsets."""
    return encode_code_points("".join(texts)), _compute_text_offsets(texts)


def _compute_text_offsets(texts: Sequence[str]) -> NDArray[np.int64]:
    return np.fromiter(accumulate(map(len, texts), initial=0), np.int64, len(texts) + 1)


class TextBatch(list[Input]):
    """Inputs that have only a `text` field, joined and encoded once for all consumers."""

    def __init__(self, inputs: Sequence[Input], texts: Sequence[str]) -> None:
        super().__init__(inputs)
        self.joined_text = "".join(texts)
        self.encoded = encode_code_points(self.joined_text), _compute_text_offsets(texts)
