import gzip
import io
import json
import random
import time
import zipfile

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from bayesgate.errors import InvalidError, TooLargeError
from bayesgate.files import ReadOptions, read_column_names, read_samples
from bayesgate.files.formats import parquet
from bayesgate.settings import Settings
from tests.support.files import (
    LABELLED_POSTS,
    build_workbook,
    capture_read_error,
    capture_remedies,
    load_input_file,
    read_file,
    read_posts,
    serialize_workbook,
)

CSV_CONTENT = gzip.decompress(load_input_file("posts.csv.gz"))
LOW_UPLOAD_LIMIT = Settings(max_upload_bytes=1_000_000)


def build_zip(members, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(file := io.BytesIO(), "w", method) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return file.getvalue()


def build_parquet(columns, metadata=None, **options):
    pq.write_table(pa.table(columns, metadata=metadata), file := io.BytesIO(), **options)
    return file.getvalue()


@pytest.mark.parametrize("name", ["posts.parquet", "posts.csv.gz", "posts.zip"])
def test_container_formats_yield_all_samples(name):
    assert read_posts(load_input_file(name)) == LABELLED_POSTS


@pytest.mark.parametrize("name", ["posts.parquet", "posts.csv.gz", "posts.zip"])
def test_truncated_container_is_rejected(name):
    assert "truncated" in capture_read_error(load_input_file(name)[:-30]).detail


def test_zip_with_negative_offset_is_rejected(tmp_path):
    data = load_input_file("posts.zip")
    (path := tmp_path / "a.zip").write_bytes(data[:60] + data[80:])
    with path.open("rb") as file, pytest.raises(InvalidError, match="corrupt"):
        read_samples(file, ReadOptions(), Settings())


def test_zip_with_several_members_requires_part():
    workbook = serialize_workbook(build_workbook(Data=[["text", "label"], *LABELLED_POSTS[:2]]))
    data = build_zip(
        {
            "d/train.csv": CSV_CONTENT,
            "d/test.xlsx": workbook,
            "__MACOSX/d/._train.csv": "",
            "d/": "",
        }
    )
    assert capture_remedies(data) == {"part": ("d/train.csv", "d/test.xlsx")}
    assert read_posts(data, part="d/train.csv") == read_posts(data, part="train") == LABELLED_POSTS
    assert read_posts(data, part="test.xlsx") == LABELLED_POSTS[:2]
    assert capture_read_error(data, part="other").code == "unknown_part"


def test_json_with_several_splits_requires_part():
    data = load_input_file("splits.json")
    assert capture_remedies(data) == {"part": ("train", "val", "test")}
    assert read_posts(data, part="train") == LABELLED_POSTS
    assert read_posts(build_zip({"all.json": data}), part="val") == LABELLED_POSTS[:2]
    assert capture_read_error(data, part="other").code == "unknown_part"
    columns = {"text": ["hi", "buy"], "label": ["ok", "spam"]}
    assert len(read_posts(json.dumps({"train": columns, "test": columns}), part="test")) == 2


@pytest.mark.parametrize(
    "data",
    [
        gzip.compress(gzip.compress(CSV_CONTENT)),
        build_zip({"a.csv": CSV_CONTENT}, zipfile.ZIP_BZIP2),
        build_zip(
            {"mimetype": "application/vnd.oasis.opendocument.spreadsheet", "content.xml": ""}
        ),
    ],
    ids=["nested gzip", "bzip2", "ods"],
)
def test_unsupported_archives_are_rejected(data):
    assert capture_read_error(data).code == "unsupported_format"


def test_hugging_face_class_indices_are_mapped_to_names():
    features = {
        "text": {"_type": "Value"},
        "label": {"_type": "ClassLabel", "names": ["ok", "spam"]},
    }
    columns = {"text": ["buy", "hi", "withheld"], "label": [1, 0, -1], "author": ["Name"] * 3}
    data = build_parquet(columns, {"huggingface": json.dumps({"info": {"features": features}})})
    reader, samples = read_file(data)
    assert [(sample.label, sample.author) for sample in samples] == [("spam", None), ("ok", None)]
    assert (reader.skipped_count, reader.read_as["ignored_columns"]) == (1, ["author"])


def test_parquet_feature_columns_are_parsed():
    columns = {"__index_level_0__": [4, 9], "x": [1.5, float("nan")], "wet": [True, False]}
    data = build_parquet(columns | {"label": pa.array(["a", "b"]).dictionary_encode()})
    assert [sample.input["features"] for sample in read_file(data)[1]] == [
        [1.5, True],
        [None, False],
    ]


def test_parquet_nanosecond_times_are_read_without_pandas():
    times = pa.array([1_700_000_000_123_456_789] * 2, pa.timestamp("ns"))
    columns = {
        "text": ["buy now", "good day"],
        "label": ["spam", "ok"],
        "created": times,
        "created_utc": times.cast(pa.timestamp("ns", "Europe/Oslo")),
        "edits": pa.ListArray.from_arrays([0, 1, 2], pa.StructArray.from_arrays([times], ["at"])),
        "delay": pa.array([1, 2], pa.duration("ns")),
    }
    [sample, _] = read_file(build_parquet(columns), add_features=["created"])[1]
    assert sample.input == {"text": "buy now", "features": ["2023-11-14 22:13:20.123456789"]}


@pytest.mark.parametrize("labels", [["spam", "ok"], [0, 2]])
def test_stale_hugging_face_metadata_is_ignored(labels):
    class_label = {"_type": "ClassLabel", "names": ["negative", "positive"]}
    info = {"info": {"features": {"label": class_label, "dropped": class_label}}}
    table = pa.table({"text": ["buy now", "good day"], "label": labels})
    file = io.BytesIO()
    pq.write_table(table.replace_schema_metadata({"huggingface": json.dumps(info)}), file)
    assert [label for _, label in read_posts(file.getvalue())] == list(map(str, labels))


def test_missing_pyarrow_error_names_the_package_extra(monkeypatch):
    monkeypatch.setattr(parquet, "find_spec", lambda name: None)
    assert "bayesgate[parquet]" in capture_read_error(load_input_file("posts.parquet")).detail


def test_read_column_names_ignores_role_options():
    file = io.BytesIO(gzip.compress(b"a,b,c\n1,2,3\n"))
    options = ReadOptions(label_column="z")
    assert read_column_names(file, options, Settings()) == ["a", "b", "c"]
    assert read_column_names(io.BytesIO(b"%PDF-1"), options, Settings()) == []


def build_modified_workbook(member, old_bytes, new_bytes, padding_bytes=0):
    with zipfile.ZipFile(
        io.BytesIO(serialize_workbook(build_workbook(Data=[["text", "label"], *LABELLED_POSTS])))
    ) as workbook:
        members = {name: workbook.read(name) for name in workbook.namelist()}
    assert old_bytes in members[member]
    members["padding"] = random.Random(0).randbytes(padding_bytes)
    return build_zip(members | {member: members[member].replace(old_bytes, new_bytes, 1)})


def build_repeated_string_parquet():
    posts = pa.DictionaryArray.from_arrays(pa.array([0] * 100_000), pa.array(["x" * 4_000_000]))
    return build_parquet({"text": posts}, compression="zstd", store_schema=False)


DECOMPRESSION_BOMBS = {
    "gzip": lambda: (gzip.compress(b"a,b\n" * 300_000), LOW_UPLOAD_LIMIT),
    "zip": lambda: (build_zip({"a.csv": b"a,b\n" * 300_000}), LOW_UPLOAD_LIMIT),
    "zip of many files": lambda: (
        build_zip({f"{index:01000}": "" for index in range(5_000)}),
        None,
    ),
    "parquet rows": lambda: (
        build_parquet({"text": pa.nulls(5_000_000, pa.string())}),
        LOW_UPLOAD_LIMIT,
    ),
    "parquet strings": lambda: (build_repeated_string_parquet(), None),
    "xlsx cells": lambda: (
        build_modified_workbook(
            "xl/worksheets/sheet1.xml", b"</row>", b"<c/>" * 8_000_000 + b"</row>"
        ),
        None,
    ),
    "xlsx styles": lambda: (
        build_modified_workbook(
            "xl/styles.xml", b"<fonts", b"<a/>" * 8_000_000 + b"<fonts", padding_bytes=200_000
        ),
        None,
    ),
}


@pytest.mark.parametrize("bomb_name", DECOMPRESSION_BOMBS)
def test_decompression_bomb_is_rejected_without_in_process_parsing(bomb_name):
    data, limits = DECOMPRESSION_BOMBS[bomb_name]()
    start_time = time.process_time()
    assert isinstance(capture_read_error(data, limits=limits), TooLargeError)
    assert time.process_time() - start_time < 1


def test_large_workbook_is_parsed_in_subprocess():
    rows = [(f"post number {index}", "ok") for index in range(5_000)]
    data = serialize_workbook(
        build_workbook(One=[["text", "label"], *rows], Two=[["text", "label"], *rows[:2]])
    )
    assert capture_remedies(data) == {"sheet": ("One", "Two")}
    assert read_posts(data, sheet="One") == rows
