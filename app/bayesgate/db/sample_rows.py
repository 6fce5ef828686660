"""The stored representation of a sample, and conversions to and from it."""

import zlib
from collections.abc import Iterable, Sequence
from itertools import count, repeat
from typing import NamedTuple, Self

import orjson

from bayesgate.domain.inputs import Input, Sample

_ROW_INDEX_BITS = 32  # A position is (batch number << _ROW_INDEX_BITS) + row index.


class SampleRow(NamedTuple):
    """A row of the `samples` table, with fields in column order."""

    model_id: int
    position: int
    key: str
    label_id: int
    digest: int | None
    text: str | None
    tokens: str | None
    features: str | None
    author: str | None
    weight: float | None
    selection_probability: float | None
    replaced_by: int | None = None
    correction: int | None = None
    is_override: bool | None = None  # The column `pinned`.
    actor: str | None = None

    @property
    def id(self) -> str:
        """The sample id: `key` without its model id prefix."""
        return self.key.partition(":")[2]

    @property
    def batch(self) -> int:
        """The number of the batch that contains this row."""
        return get_batch_number(self.position)

    @property
    def deduplication_key(self) -> int | None:
        """The deduplication key of the input if this row is a correction, else None."""
        return None if self.correction is None else xor_model_id(self.model_id, self.correction)

    @property
    def content(self) -> tuple[str | None, str | None, str | None]:
        """The serialized input: (text, tokens, features)."""
        return self.text, self.tokens, self.features

    @property
    def revision(self) -> str:
        """A token that changes whenever the sample changes.

        An in-place edit changes the checksum; any other change gives the sample a new position.
        """
        editable_fields = orjson.dumps([self.label_id, self.author, self.weight, *self.content])
        return f"{self.position:x}-{zlib.crc32(editable_fields):x}"

    def to_input(self, column_count: int = 0) -> Input:
        """Deserialize the input, padding its features to `column_count`."""
        return decode_input(self.text, self.tokens, self.features, column_count)

    def inherit_metadata(self, previous_row: SampleRow | None) -> Self:
        """Return this row, with its unset author and weights copied from `previous_row`."""
        if previous_row is None:
            return self
        return self._replace(
            author=self.author or previous_row.author,
            weight=self.weight or previous_row.weight,
            selection_probability=self.selection_probability or previous_row.selection_probability,
        )

    def is_visible(self, staged_positions: range) -> bool:
        """Return whether this row is published and has not been replaced by a published row."""
        is_replaced = self.replaced_by is not None and self.replaced_by not in staged_positions
        return not is_replaced and self.position not in staged_positions


def build_rows(
    model_id: int,
    first_position: int,
    samples: Sequence[Sample],
    *,
    ids: Iterable[str],
    label_ids: Iterable[int],
    digests: Iterable[int | None],
) -> list[SampleRow]:
    """Return one row per sample, at consecutive positions from `first_position`.

    The rows are built column by column, which avoids several function calls per row.
    """
    inputs = [sample.input for sample in samples]
    key_prefix = build_sample_key(model_id, "")
    row_values = zip(
        repeat(model_id),
        count(first_position),
        [key_prefix + sample_id for sample_id in ids],
        label_ids,
        [None if digest is None else xor_model_id(model_id, digest) for digest in digests],
        [item.get("text") for item in inputs],
        [_encode_json(item["tokens"]) if "tokens" in item else None for item in inputs],
        [_encode_json(item["features"]) if "features" in item else None for item in inputs],
        [sample.author for sample in samples],
        [sample.weight for sample in samples],
        [sample.selection_probability for sample in samples],
        *map(repeat, SampleRow._field_defaults.values()),
        strict=False,
    )
    return list(map(tuple.__new__, repeat(SampleRow), row_values))


def decode_input(
    text: str | None, tokens: str | None, features: str | None, column_count: int
) -> Input:
    """Deserialize an input from its three columns.

    Features are padded with None to `column_count`, for columns added after the row was stored.
    Sparse features are a dict, and their `column_count` is 0.
    """
    item: Input = {} if text is None else {"text": text}
    if tokens is not None:
        item["tokens"] = orjson.loads(tokens)
    if features is not None or column_count:
        values = orjson.loads(features) if features else []
        if len(values) < column_count:
            values += [None] * (column_count - len(values))
        item["features"] = values
    return item


def build_sample_key(model_id: int, sample_id: str) -> str:
    """Return the value of the `key` column: `sample_id` prefixed with `model_id`."""
    return f"{model_id}:{sample_id}"


def xor_model_id(model_id: int, digest: int) -> int:
    """Return `digest` XOR `model_id`. Applying it twice restores `digest`."""
    return digest ^ model_id


def get_batch_number(position: int) -> int:
    """Return the number of the batch that contains `position`."""
    return position >> _ROW_INDEX_BITS


def get_batch_positions(batch_number: int) -> range:
    """Return the range of positions reserved for the batch `batch_number`."""
    return range(batch_number << _ROW_INDEX_BITS, (batch_number + 1) << _ROW_INDEX_BITS)


def _encode_json(value: object) -> str:
    return orjson.dumps(value).decode()
