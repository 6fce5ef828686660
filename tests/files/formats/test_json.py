import io
import json
import tracemalloc

import pytest

from bayesgate.domain.inputs import InputSchema, Sample
from bayesgate.errors import InvalidError
from bayesgate.files import ReadOptions, convert_record, read_samples
from bayesgate.settings import Settings
from tests.support.files import capture_read_error, read_file, read_posts, read_vectors

RECORDS = [{"text": "hello", "label": 1.0}, {"text": "你好", "label": True}]
LAYOUTS = {
    "array": json.dumps(RECORDS),
    "indented": json.dumps(RECORDS, indent=2),
    "samples": json.dumps({"samples": RECORDS}),
    "other wrapper": json.dumps({"meta": {"n": 2}, "comments": RECORDS, "next": None}),
    "lines": "\r\n\r\n".join(map(json.dumps, RECORDS)),
    "indented objects": "\n".join(json.dumps(record, indent=2) for record in RECORDS),
    "other keys": json.dumps(
        [{"Comment": record["text"], "Class": record["label"]} for record in RECORDS]
    ),
    "nested": json.dumps([{"row": record} for record in RECORDS]),
    "arrays": '[["text", "label"], ["hello", 1], ["你好", true]]',
    "columns": '{"text": ["hello", "你好"], "label": [1, true]}',
    "pandas": '{"text": {"0": "hello", "1": "你好"}, "label": {"0": 1, "1": true}}',
    "pandas split": '{"columns": ["text", "label"], "data": [["hello", 1], ["你好", true]]}',
}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_all_layouts_yield_identical_samples(layout, encoding):
    assert read_posts(LAYOUTS[layout].encode(encoding)) == [("hello", "1"), ("你好", "true")]


def test_unused_keys_are_reported_as_ignored():
    reader, samples = read_file('{"text": "hi", "links": [{"to": "x"}], "label": "ok", "id": 7}')
    assert samples == [Sample({"text": "hi"}, "ok", "7")]
    assert reader.read_as["ignored_columns"] == ["links"]


@pytest.mark.parametrize("template", ["[{0}]", "{0}\n{0}"])
def test_unpaired_surrogates_and_nul_are_replaced(template):
    data = template.format(r'{"text": "\ude00a\u0000\ud83d\u0041", "label": "ok"}')
    assert read_posts(data)[0] == ("\ufffda\ufffd\ufffdA", "ok")


def test_record_with_tokens_and_features_keeps_both():
    reader, samples = read_file('[{"tokens": ["A", "b"], "features": {"age": 3}, "label": "x"}]')
    assert reader.schema == InputSchema(True, ("age",))
    assert samples[0].input == {"tokens": ["A", "b"], "features": [3]}


@pytest.mark.parametrize("is_nested", [True, False])
def test_key_after_the_head_adds_a_column(is_nested):
    features = [{"a": 1.5}] * 2_500 + [{"b": "x"}]
    records = [
        ({"features": vector} if is_nested else vector) | {"label": "y"} for vector in features
    ]
    reader, samples = read_file(json.dumps(records))
    assert (reader.schema.columns, samples[-1].input["features"]) == (("a", "b"), [None, "x"])


def test_options_select_label_and_id_keys():
    data = '[{"features": [1, 2], "target": "a", "ref": 7}]'
    samples = read_file(data, label_column="target", id_column="ref")[1]
    assert samples == [Sample({"features": [1, 2]}, "a", "7")]


def test_record_with_several_labels_is_rejected():
    assert capture_read_error('[{"text": "hi", "labels": [1, 2]}]').code == "several_labels"


def test_flat_records_are_parsed_as_a_table():
    data = '[{"id": 1, "size": "1.5", "sex": "NA", "wet": true, "label": "a"}]'
    assert read_vectors(data) == [([1.5, None, True], "a")]


@pytest.mark.parametrize(
    ("record", "expected_message"),
    [
        ('{"features": [NaN, 1], "label": "a"}', "column '0': NaN"),
        ('{"features": [1, 1e999], "label": "a"}', "column '1': Infinity"),
        ('{"features": [1], "label": "a"}', "Expected 2 values"),
        ('{"features": [1, [2]], "label": "a"}', "column '1'"),
        ('{"features": [1, 2], "label": ["a", "b"]}', "one label"),
        ('{"text": "hi", "label": "a"}', "has a post"),
        ('{"features": [1, 2], "lab', "not valid JSON"),
        ("7", "JSON object"),
    ],
)
def test_invalid_record_is_reported_or_skipped(record, expected_message):
    valid_line = '{"features": [1, 2], "label": "a"}\n'
    data = f"{valid_line}{valid_line}{record}\n{valid_line}"
    detail = capture_read_error(data).detail
    assert detail.startswith("Row 3")
    assert expected_message in detail
    assert len(read_vectors(data, on_error="skip")) == 3


@pytest.mark.parametrize("suffix", ["", ",", ",]", "] and more"])
def test_malformed_array_is_rejected_despite_on_error_skip(suffix):
    assert (
        capture_read_error(json.dumps(RECORDS)[:-1] + suffix, on_error="skip").code
        == "invalid_json"
    )


@pytest.mark.parametrize("comment", ["// saved on Monday", "```json"])
def test_leading_comment_error_names_its_line(comment):
    assert "JSON at line 1" in capture_read_error(f"{comment}\n{LAYOUTS['indented']}").detail


def test_two_record_lists_are_rejected_as_ambiguous():
    assert (
        capture_read_error(json.dumps({"train": RECORDS, "test": RECORDS})).code == "ambiguous_json"
    )


@pytest.mark.parametrize("template", ["[{}]", '{{"samples": [{}]}}'])
def test_large_array_is_streamed_with_bounded_memory(template):
    record = json.dumps({"text": "wörd " * 1_000, "label": "ok"})
    data = template.format(",".join([record] * 6_000)).encode()
    tracemalloc.start()
    reader = read_samples(io.BytesIO(data), ReadOptions(), Settings())
    match_count = sum(sample.input["text"] == "wörd " * 1_000 for sample in reader)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert match_count == 6_000
    assert peak_bytes < len(data) / 3


def test_convert_record_maps_features_to_model_schema():
    record = {"features": {"B": " x "}, "label": 1.0}
    sample = convert_record(record, Settings(), InputSchema(False, ("a", "b")))
    assert sample == Sample({"features": [None, "x"]}, "1")
    assert convert_record(record, Settings(), None).input == {"features": {"B": "x"}}


@pytest.mark.parametrize(
    ("record", "code"),
    [
        ({"features": {"a": 1, "typo": 2}, "label": "x"}, "unknown_column"),
        ({"features": [1, 2], "label": "x"}, "wrong_length"),
        ({"features": [1], "label": " "}, "no_label"),
        ({"features": [None], "label": "x"}, "no_content"),
        ({"text": "a", "tokens": ["a"], "label": "x"}, "malformed_value"),
    ],
)
def test_convert_record_rejects_invalid_record(record, code):
    with pytest.raises(InvalidError) as exception_info:
        convert_record(record, Settings(), InputSchema(False, ("a",)))
    assert exception_info.value.code == code


def test_records_keyed_by_row_number_are_parsed():
    data = '{"0": {"text": "hi", "label": "ok"}, "1": {"text": "buy", "label": "spam"}}'
    assert read_posts(data) == [("hi", "ok"), ("buy", "spam")]
