"""Tests for reading and exporting sparse features."""

import json

import pytest

from bayesgate.domain.inputs import InputSchema
from bayesgate.files import write_csv, write_jsonl
from bayesgate.settings import Settings
from tests.support.files import (
    capture_read_error,
    capture_remedies,
    load_input_file,
    read_file,
    read_vectors,
)

SPARSE_SCHEMA = InputSchema(False, sparse=True)
VECTORS = [({f"f{index}": 2, f"g{index}": 1}, f"c{index % 2}") for index in range(30)]


def test_svmlight_file_yields_sparse_samples():
    reader, samples = read_file(load_input_file("libsvm.txt"))
    assert (reader.schema, reader.read_as["format"], len(samples)) == (SPARSE_SCHEMA, "svmlight", 6)
    assert (samples[0].input, samples[0].label) == ({"features": {"1": 0.5, "2": 3, "4": 1}}, "1")


def test_svmlight_comments_query_ids_and_empty_rows():
    data = "# Generated\r\n+1 qid:3 0:1e-3\t999999:-2 # a, b\r\n\r\n-1\r\n1.0 7:.5\r\n"
    assert read_vectors(data) == [({"0": 0.001, "999999": -2}, "+1"), ({}, "-1"), ({"7": 0.5}, "1")]


@pytest.mark.parametrize("line", ["1 3:nan", "1 3:1e999", "1 3", "1 3:1 3:2", "1 3:1:2", "1 a:1"])
def test_malformed_svmlight_line_is_named(line):
    assert capture_read_error("0 1:1 2:1\n" * 9 + line).detail.startswith("Row 10")


def test_svmlight_is_rejected_for_dense_model():
    schema = InputSchema(False, ("1", "2", "3", "4"))
    assert "sparse" in capture_read_error(load_input_file("libsvm.txt"), model_schema=schema).detail


@pytest.mark.parametrize("is_flat", [False, True])
def test_sparse_objects_are_not_subject_to_max_columns(is_flat):
    records = [
        (vector if is_flat else {"features": vector}) | {"label": y} for vector, y in VECTORS
    ]
    data = "\n".join(map(json.dumps, records))
    assert read_vectors(data, limits=Settings(max_columns=5)) == VECTORS
    assert len(read_file(data, sparse=False)[0].schema.columns) == 60


def test_table_is_sparse_if_wide_requested_or_for_sparse_model():
    data = "a,b,c,label\n0,2,0,x\n0,0,0,y\n"
    expected = [({"b": 2}, "x"), ({}, "y")]
    limits = Settings(max_columns=2)
    assert capture_remedies(data.replace("0", "1"), limits=limits) == {"sparse": ("true",)}
    assert read_vectors(data, limits=limits) == expected
    assert read_vectors(data, sparse=True) == expected
    assert read_vectors(data, model_schema=SPARSE_SCHEMA) == expected


@pytest.mark.parametrize("write_samples", [write_csv, write_jsonl])
def test_sparse_export_round_trip(write_samples):
    vectors = [{"a;=b": 1, "A": 2.5}, {}, *(vector for vector, _ in VECTORS)]
    data = "\n".join(json.dumps({"features": vector, "label": "x"}) for vector in vectors)
    samples = read_file(data)[1]
    reader, exported_samples = read_file(b"".join(write_samples(samples, SPARSE_SCHEMA)))
    assert [sample.input["features"] for sample in exported_samples] == vectors
    assert reader.schema == SPARSE_SCHEMA
