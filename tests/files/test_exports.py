import csv
import io
from functools import partial

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bayesgate.domain.inputs import InputSchema, Sample, to_match_key
from bayesgate.files import write_csv, write_jsonl
from tests.support.files import read_file

EDGE_CASE_STRINGS = [
    "NA",
    "null",
    "=1+1",
    "'=1",
    "'",
    "0123",
    "1.0",
    "1,5",
    "TRUE",
    "-1",
    "@you",
    "text",
]
EDGE_CASE_STRINGS += ["hi;=1+1;", "a;'=1", "a\n'b", "a\n - b", 'a;"@b']
TEXTS = st.sampled_from(EDGE_CASE_STRINGS) | st.text(
    st.characters(codec="utf-8", exclude_characters="\0"), max_size=12
).filter(str.strip)
NAMES = TEXTS.map(str.strip)
IDS = st.none() | NAMES.filter(lambda name: "\n" not in name and "\r" not in name)
VALUES = (
    NAMES
    | st.booleans()
    | st.integers(-(2**62), 2**62)
    | st.floats(allow_nan=False, allow_infinity=False)
)
POSTS = st.fixed_dictionaries({"text": TEXTS}) | st.fixed_dictionaries(
    {"tokens": st.lists(TEXTS, min_size=1, max_size=3)}
)


@st.composite
def draw_dataset(draw):
    has_posts = draw(st.booleans())
    columns = draw(st.lists(NAMES, min_size=not has_posts, max_size=3, unique_by=to_match_key))
    samples = []
    for _ in range(draw(st.integers(1, 4))):
        item = draw(POSTS) if has_posts else {}
        if columns:
            item["features"] = [draw(VALUES), *(draw(st.none() | VALUES) for _ in columns[1:])]
        samples.append(Sample(item, draw(NAMES), draw(IDS), author=draw(st.none() | NAMES)))
    return InputSchema(has_posts, tuple(columns)), samples


@pytest.mark.parametrize("write_export", [partial(write_csv, include_authors=True), write_jsonl])
@settings(derandomize=True, deadline=None, max_examples=150)
@given(draw_dataset(), st.booleans())
def test_export_round_trip_preserves_samples(write_export, dataset, has_model_schema):
    schema, samples = dataset
    reader, parsed_samples = read_file(
        b"".join(write_export(samples, schema)), model_schema=schema if has_model_schema else None
    )
    assert (reader.schema, parsed_samples) == (schema, samples)


def test_csv_export_with_apostrophes_is_not_detected_as_single_quoted():
    samples = [Sample({"text": "'quoted'"}, "ok")] * 3
    _, parsed_samples = read_file(b"".join(write_csv(samples, InputSchema(True))))
    assert parsed_samples == samples


def test_csv_export_escapes_formulas():
    texts = ["=1+1", "+1", "-1+2", "@SUM(A1)", " =1", "\t=1"]
    samples = [Sample({"text": text, "features": [text]}, text, text) for text in texts]
    data = b"".join(write_csv(samples, InputSchema(True, ("=x",)))).decode("utf-8-sig")
    header, *rows = csv.reader(io.StringIO(data))
    assert header == ["id", "label", "text", "tokens", "features.=x"]
    assert {cell[0] for row in rows for cell in row if cell} == {"'"}


@pytest.mark.parametrize("delimiter", ",;\t")
@pytest.mark.parametrize("text", ["hi;=1+1;", "hi\n=1+1", "hi\r+1", "hi\t@a", 'hi;"=1', "hi; -1"])
def test_csv_export_escapes_formulas_after_other_delimiters(text, delimiter):
    inputs = [{"text": text, "features": [text]}, {"tokens": [text]}]
    samples = [Sample(item, text, text, author=text) for item in inputs]
    data = b"".join(write_csv(samples, InputSchema(True, (text,)), include_authors=True)).decode(
        "utf-8-sig"
    )
    rows = csv.reader(io.StringIO(data, newline=""), delimiter=delimiter)
    assert not [cell for row in rows for cell in row if cell.lstrip().startswith(tuple("=+-@"))]


@pytest.mark.parametrize("write_export", [write_csv, write_jsonl])
def test_export_pads_features_of_columns_added_later(write_export):
    samples = [Sample({"features": [1]}, "x"), Sample({"features": {"b": 2}}, "x")]
    parsed_samples = read_file(b"".join(write_export(samples, InputSchema(False, ("a", "b")))))[1]
    assert [sample.input["features"] for sample in parsed_samples] == [[1, None], [None, 2]]
