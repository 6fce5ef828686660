"""Options that control how a file is parsed."""

from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, Field, field_validator, model_validator

from bayesgate.domain.inputs import MAX_NAME_LENGTH
from bayesgate.domain.text import clean_text


class ReadOptions(BaseModel):
    """Overrides for the inferred file layout. A column is given by name or zero-based index."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    text_column: str | None = Field(
        None, description="The text column, or several to concatenate: `title,body`."
    )
    label_column: str | None = Field(None, description="The label column.")
    label_columns: list[str] = Field([], description="One 0/1 column for each label: `a,b,c`.")
    multi_label: bool | None = Field(
        None, description="Whether a new model's samples have any number of labels."
    )
    label: str | None = Field(
        None, max_length=MAX_NAME_LENGTH, description="One label for every sample in the file."
    )
    weight_column: str | None = Field(None, description="The column of positive sample weights.")
    id_column: str | None = Field(
        None, description="The id column; a row with a known id replaces the stored sample."
    )
    author_column: str | None = Field(
        None, description="The column of author ids to store with the samples."
    )
    feature_columns: list[str] = Field([], description="Feature columns, separated by commas.")
    add_features: list[str] = Field(
        [], description="Feature columns to use in addition to the inferred ones."
    )
    ignore_columns: list[str] = Field([], description="Columns to ignore, separated by commas.")
    category_columns: list[str] = Field(
        [], description="Features to parse as categories, even if their values are numeric."
    )
    sparse: bool | None = Field(
        None, description="Whether a new model's features are sparse, with any set of names."
    )
    header: bool | None = Field(None, description="Whether the file has a header row.")
    delimiter: str | None = Field(None, description="One character, or `tab` or `space`.")
    decimal: Literal["point", "comma"] | None = Field(None, description="The decimal separator.")
    encoding: str | None = Field(
        None, description="The character encoding, such as `utf-8` or `cp1250`."
    )
    sheet: str | None = Field(None, description="A workbook's sheet, by name or index.")
    part: str | None = Field(
        None, description="A member of a zip archive, or a key of a JSON object."
    )
    cutoff: float | None = Field(
        None,
        allow_inf_nan=False,
        description="Converts scores to labels: `1` at or above this threshold, `0` below it.",
    )
    label_map: list[str] = Field([], description="Renames labels: `0:ok,1:toxicity`.")
    several_labels: Literal["refuse", "majority"] = Field(
        "refuse", description="How to handle a row whose annotators disagree."
    )
    on_error: Literal["refuse", "skip"] = Field(
        "refuse", description="Whether a malformed row rejects the file or is skipped."
    )

    @field_validator("label_map")
    @classmethod
    def _validate_label_map(cls, entries: list[str]) -> list[str]:
        if not all(old_label and new_label for old_label, new_label in _parse_label_pairs(entries)):
            raise ValueError("expected the format OLD:NEW,OLD:NEW")
        return entries

    @field_validator("label")
    @classmethod
    def _clean_label(cls, label: str | None) -> str | None:
        if label is not None and not (label := clean_text(label).strip()):
            raise ValueError("expected a label that is not blank")
        return label

    @model_validator(mode="after")
    def _check_single_label_source(self) -> Self:
        if sum(map(bool, (self.label, self.label_column, self.label_columns))) > 1:
            raise ValueError("label, label_column and label_columns are mutually exclusive")
        return self

    @property
    def is_multi_label(self) -> bool:
        """`multi_label`, which defaults to true if `label_columns` is set."""
        return bool(self.label_columns) if self.multi_label is None else self.multi_label

    def parse_label_map(self) -> dict[str, str]:
        """Return `label_map` as a mapping from file label to replacement label."""
        return dict(_parse_label_pairs(self.label_map))

    def get_text_and_label_columns(self) -> list[str]:
        """Return whichever of `text_column` and `label_column` are set."""
        return [name for name in (self.text_column, self.label_column) if name is not None]


def split_names(entries: list[str]) -> list[str]:
    """Return the distinct names in `entries`, each a name or a comma-separated list of names."""
    names = (name.strip() for entry in entries for name in entry.split(","))
    return list(dict.fromkeys(filter(None, names)))


def _parse_label_pairs(entries: list[str]) -> list[tuple[str, str]]:
    """Split `entries` into (old label, new label) pairs.

    An entry with exactly one colon is a single pair, so that a label may contain a comma.
    """
    pairs = []
    for entry in entries:
        pair_texts = [entry] if entry.count(":") == 1 else entry.split(",")
        for pair_text in filter(str.strip, pair_texts):
            old_label, _, new_label = clean_text(pair_text).rpartition(":")
            pairs.append((old_label.strip(), new_label.strip()))
    return pairs
