"""Tests for plain text, label directories, Orange files, keyed records and binary files."""

import io
import json
import random
import zipfile

import pytest
from pydantic import ValidationError

from bayesgate.files import ReadOptions
from tests.support.files import (
    capture_read_error,
    capture_remedies,
    load_input_file,
    read_file,
    read_posts,
    read_vectors,
)


def build_zip(files):
    output = io.BytesIO()
    with zipfile.ZipFile(output, "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return output.getvalue()


@pytest.mark.parametrize(
    "data",
    [
        load_input_file("one-post-a-line.txt").decode(),
        "Cheap pills, write to me\nDaily signals, join now\nEarn from home, no skills needed\n",
        '"Wow" is what you will say\nFollow me for more\nWin a phone; it is free\n',
        "Follow me for more\n",
        "加群领取红包，名额有限\n点击链接,马上赚钱\n免费送手机啦\n",
    ],
)
def test_one_post_per_line_requires_label_option(data):
    assert read_posts(data, label="spam") == [(line, "spam") for line in data.splitlines()]
    assert "label" in capture_remedies(data)


@pytest.mark.parametrize(
    "data",
    [
        '"Win, today"\n"Two\nlines here"\n',
        'comment_text\n"Win, today"\n"Two\nlines here"\n',
        'user,text,label\nann,"Win, today",ok\nbob,"Two\nlines here",\n',
        '{"text": "Win, today"}\n{"text": "Two\\nlines here", "label": "ok"}\n',
        '{"body": "Win, today"}\n{"body": "Two\\nlines here"}\n',
    ],
)
def test_label_option_applies_to_tables_and_records(data):
    assert read_posts(data, label="spam") == [("Win, today", "spam"), ("Two\nlines here", "spam")]


@pytest.mark.parametrize("options", [{"label": " "}, {"label": "a", "label_column": "b"}])
def test_invalid_label_option_is_rejected(options):
    with pytest.raises(ValidationError):
        ReadOptions(**options)


def test_label_space_post_layout_is_named():
    assert (
        "a space and a post" in capture_read_error(load_input_file("label-space-post.txt")).detail
    )


@pytest.mark.parametrize(
    "data",
    [
        "age;w;label\n31;2,5;a\n45;;b\n",
        '{"features": {"age": 31}, "w": 2.5, "label": "a"}\n'
        '{"features": {"age": 45}, "label": "b"}',
    ],
)
def test_weight_column_is_not_a_feature(data):
    reader, samples = read_file(data, weight_column="w")
    assert [sample.weight for sample in samples] == [2.5, None]
    assert (reader.schema.columns, reader.read_as["weight_column"]) == (("age",), "w")


@pytest.mark.parametrize("weight", ["0", "-1", "heavy"])
def test_invalid_weight_names_its_row(weight):
    data = f"text,w,label\nhi there,1,a\nbye now,{weight},b\n"
    assert capture_read_error(data, weight_column="w").detail.startswith("Row 3, column 'w'")


def test_directories_are_labels():
    posts = read_posts(load_input_file("folder-per-label.zip"))
    assert [label for _, label in posts] == ["ok"] * 4 + ["spam"] * 4
    assert posts[0][0] == "Thanks, that fixed my printer"


def test_part_selects_split_of_label_directories():
    files = {
        f"data/{split}/{label}/{index}.txt": f"{split} post,\n{index}"
        for split in ("train", "test")
        for label in ("pos", "neg")
        for index in range(2)
    }
    data = build_zip(files | {"data/train/README": "notes"})
    assert capture_remedies(data) == {"part": ("data/train", "data/test")}
    reader, samples = read_file(data, part="train")
    assert (samples[0].input["text"], len(samples), reader.skipped_count) == (
        "train post,\n0",
        4,
        1,
    )


def test_directories_of_tables_are_not_labels():
    files = {f"{year}/{index}.csv": "text,label\nhi,ok\n" for year in "ab" for index in range(2)}
    assert capture_read_error(build_zip(files)).code == "ambiguous_part"


def test_orange_declarations_are_not_samples():
    reader, samples = read_file(load_input_file("orange.tab"))
    assert (len(samples), reader.skipped_count) == (8, 0)
    assert "types and flags" in reader.warnings[0]


def test_orange_flags_assign_roles():
    header = "size\tkind\tcategory\tnote\ncontinuous\ta b\td\tstring\n\tclass\t\tignore\n"
    assert read_vectors(header + "1.5\ta\tu\tp\n2\tb\tv\tq\n") == [
        ([1.5, "u"], "a"),
        ([2, "v"], "b"),
    ]


def test_one_letter_categories_are_not_orange_types():
    assert len(read_vectors("cap\tring\tlabel\n" + "c\td\ts\nt\ts\td\n" * 3)) == 6


def test_records_under_ids_are_read():
    assert len(read_posts(load_input_file("records-under-ids.json"))) == 6
    records = {"a": {"body": "hi there", "label": "x"}, "b": {"body": "bye", "label": "y", "n": 1}}
    assert read_posts(json.dumps(records)) == [("hi there", "x"), ("bye", "y")]


def test_nan_in_unused_key_is_ignored():
    data = load_input_file("nan-in-unused-key.jsonl")
    assert len(read_posts(data)) == len(read_posts(data.replace(b"NaN", b"Infinity"))) == 8
    assert read_vectors(data, add_features=["likes"])[0] == ([None], "ok")


@pytest.mark.parametrize(
    "data",
    [
        b"\xff\xd8\xff\xe0\0\x10JFIF",
        b"GIF89a\x01\0",
        b"RIFF\x24\0\0\0WEBPVP8 ",
        random.Random(0).randbytes(999),
    ],
    ids=["jpeg", "gif", "webp", "random"],
)
def test_binary_file_is_not_reported_as_encoding_error(data):
    assert capture_read_error(data).detail.startswith("Not a text or table file")


def test_cp950_punctuation_is_exact():
    text = "這個軟體真的很好用～謝謝‧大家"
    assert read_posts(f"內容,標籤\n{text},正常\n".encode("cp950")) == [(text, "正常")]
