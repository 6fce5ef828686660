import contextlib
import csv
import io
import json

import orjson
from hypothesis import given, settings
from hypothesis import strategies as st

from bayesgate.domain.inputs import InputSchema
from bayesgate.errors import BayesgateError
from tests.support.files import (
    build_workbook,
    read_file,
    read_posts,
    read_vectors,
    serialize_workbook,
)

DETERMINISTIC_SETTINGS = settings(derandomize=True, deadline=None, max_examples=300)
FILE_FORMATS = st.sampled_from([",", ";", "\t", "|", "json", "jsonl", "xlsx"])
ENCODINGS = st.sampled_from(["utf-8", "utf-8-sig", "utf-16"])
LINE_ENDS = st.sampled_from(["\n", "\r\n", "\r"])
LABELS = st.sampled_from(["ok", "spam", "垃圾", "1", "not sure"])
CHARACTERS = st.sampled_from(",;|\"'\\ \n=") | st.characters(categories=["L", "N", "P", "S"])
TEXTS = st.text(CHARACTERS, min_size=1, max_size=20).filter(str.strip)
COLUMNS = st.sampled_from(
    [
        st.integers(-(10**9), 10**9),
        st.integers(-(10**6), 10**6).map(lambda hundredths: hundredths / 100),
        st.booleans(),
        st.sampled_from(["red", "dark blue", "绿", "a,b", 'the "best"']),
    ]
)


def serialize_table(header, rows, file_format, encoding, line_end):
    if file_format == "xlsx":
        return serialize_workbook(build_workbook(Data=[header, *rows]))
    records = [dict(zip(header, row, strict=True)) for row in rows]
    if file_format == "json":
        return json.dumps(records, indent=1).encode(encoding)
    if file_format == "jsonl":
        return line_end.join(json.dumps(record, ensure_ascii=False) for record in records).encode(
            encoding
        )
    lines = []
    for row in [header, *rows]:
        line = io.StringIO()
        # Semicolon-delimited files use a decimal comma.
        cells = [
            str(cell).replace(".", ",") if file_format == ";" and isinstance(cell, float) else cell
            for cell in row
        ]
        csv.writer(line, delimiter=file_format).writerow(cells)
        lines.append(line.getvalue().removesuffix("\r\n"))
    return line_end.join(lines).encode(encoding)


@DETERMINISTIC_SETTINGS
@given(
    st.lists(st.tuples(TEXTS, LABELS), min_size=1),
    st.booleans(),
    FILE_FORMATS,
    ENCODINGS,
    LINE_ENDS,
)
def test_posts_round_trip_through_every_format(
    rows, is_label_first, file_format, encoding, line_end
):
    order = slice(None, None, -1 if is_label_first else 1)
    data = serialize_table(
        ["text", "label"][order], [row[order] for row in rows], file_format, encoding, line_end
    )
    assert read_posts(data) == rows


@DETERMINISTIC_SETTINGS
@given(st.data(), st.lists(COLUMNS, min_size=1, max_size=4), FILE_FORMATS, ENCODINGS, LINE_ENDS)
def test_features_round_trip_through_every_format(data, columns, file_format, encoding, line_end):
    row = st.tuples(columns[0], *(st.none() | column for column in columns[1:]), LABELS)
    rows = data.draw(st.lists(row, min_size=1, max_size=8))
    header = [*(f"f{index}" for index in range(len(columns))), "label"]
    vectors = read_vectors(serialize_table(header, rows, file_format, encoding, line_end))
    assert vectors == [(list(row[:-1]), row[-1]) for row in rows]


BYTE_FRAGMENTS = st.sampled_from(
    [
        *(bytes([byte]) for byte in b',,;\t\n\n\r"\\ []{}:\0\xff\xe4'),
        *b'text label id 1 2.5 a NaN "text" "label" "features" "tokens" "\\ud83d" null'.split(),
        *[b"text,label\n", b"a,b,label\n", b"id,label,text,tokens\n", b"id,label,features.a\n"],
        *[b"\xff\xfe", b"PK\x03\x04", b'{"samples":[', b"two words here,x\n", b"1,2,x\n"],
        *[b"\x1f\x8b", b"__label__a ", b"'", b"#", b"id,annotator,annotation_id,text,a\n"],
    ]
)
KEYS = st.sampled_from(["text", "tokens", "features", "label", "id", "samples", "a", "", "\ud83d"])
KEYS |= st.sampled_from(
    ["from_name", "value", "choices", "status", "_server_id", "author", "train"]
)
JSON_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | KEYS | st.just(10**400),
    lambda children: st.lists(children, max_size=3) | st.dictionaries(KEYS, children, max_size=4),
    max_leaves=12,
)
FILE_CONTENTS = (
    st.binary()
    | st.lists(BYTE_FRAGMENTS, max_size=30).map(b"".join)
    | st.lists(JSON_VALUES, max_size=3).map(
        lambda values: "\n".join(map(json.dumps, values)).encode()
    )
)
OPTIONS = st.fixed_dictionaries(
    {
        "model_schema": st.sampled_from(
            [None, None, InputSchema(True), InputSchema(False, ("a",)), InputSchema(True, ("0",))]
        )
    },
    optional={
        "on_error": st.just("skip"),
        "header": st.booleans(),
        "cutoff": st.just(0.5),
        "part": st.just("samples"),
        "label_column": st.sampled_from(["0", "1", "label"]),
        "ignore_columns": st.sampled_from([["0"], ["label"]]),
    },
)


@settings(DETERMINISTIC_SETTINGS, max_examples=1_000)
@given(FILE_CONTENTS, OPTIONS)
def test_arbitrary_bytes_yield_storable_samples_or_bayesgate_error(data, options):
    with contextlib.suppress(BayesgateError):
        reader, samples = read_file(data, **options)
        assert reader.received_count == len(samples) + reader.skipped_count
        receipt = [reader.read_as, reader.problems, reader.warnings, list(map(list, samples))]
        assert b"\\u0000" not in orjson.dumps(receipt)  # orjson also rejects surrogates.
