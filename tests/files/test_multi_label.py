"""Tests for reading and exporting samples that have any number of labels."""

import json

import pytest

from bayesgate.domain.inputs import InputSchema, Sample
from bayesgate.domain.label_sets import join_labels, split_labels
from bayesgate.errors import InvalidError
from bayesgate.files import convert_record, write_csv, write_jsonl
from bayesgate.settings import Settings
from tests.support.files import capture_read_error, capture_remedies, read_file

TEXTS = ["I will find you, fool", "what a fool you are", "thanks for the recipe"]
EXPECTED_LABELS = [["insult", "threat"], ["insult"], []]
INDICATOR_CSV = 'text,threat,insult\n"{}",1,1\n{},0,1\n{},0,0\n'.format(*TEXTS)


def build_jsonl(*fields):
    return "\n".join(
        json.dumps({"text": text} | record) for text, record in zip(TEXTS, fields, strict=True)
    )


def build_csv(*cells):
    return "text,label\n" + "".join(
        f'"{text}","{cell}"\n' for text, cell in zip(TEXTS, cells, strict=True)
    )


def read_label_sets(data, **options):
    return [split_labels(sample.label) for sample in read_file(data, **options)[1]]


LIST_FILES = {
    "labels": build_jsonl(*({"labels": labels} for labels in EXPECTED_LABELS)),
    "mixed": build_jsonl({"labels": ["threat", "insult"]}, {"label": "insult"}, {"label": []}),
    "spacy": build_jsonl(
        *({"cats": {"threat": t, "insult": i}} for t, i in [(1, 1), (0, 1), (0, 0)])
    ),
    "hash": build_csv("threat#insult", "insult", ""),
    "pandas": build_csv("['threat', 'insult']", "['insult']", "[]"),
    "fasttext": "__label__threat __label__insult {}\n__label__insult {}\n{}\n".format(*TEXTS),
    "svmlight": "threat,insult 1:1 2:1\ninsult 2:1\n 3:1\n",
}


@pytest.mark.parametrize("name", LIST_FILES)
def test_label_lists_require_multi_label(name):
    assert read_label_sets(LIST_FILES[name], multi_label=True) == EXPECTED_LABELS
    assert capture_remedies(LIST_FILES[name])["multi_label"] == ("true",)


@pytest.mark.parametrize("separator", [",", "; ", "|"])
def test_separators_split_multi_label_cell(separator):
    data = build_csv(f"C#{separator}java", "C#", "#spam")
    assert read_label_sets(data, multi_label=True) == [["C#", "java"], ["C#"], ["#spam"]]


@pytest.mark.parametrize(
    "data",
    [
        INDICATOR_CSV,
        "Post,Labels of the post,\n" + INDICATOR_CSV,
        INDICATOR_CSV + "Total,1,2\n",
        INDICATOR_CSV.replace("1", "1.00E+00").replace(",0", ",０"),
        INDICATOR_CSV.replace("1", "TRUE").replace("0", "FALSE"),
        INDICATOR_CSV.replace("1", "x").replace("0", ""),
        build_jsonl(
            *(
                {"threat": threat, "insult": insult}
                for threat, insult in [(1, 1), (0, True), (0, 0.0)]
            )
        ),
    ],
)
@pytest.mark.parametrize("options", [{"label_columns": ["threat,insult"]}, {"multi_label": True}])
def test_indicator_columns_are_read(data, options):
    reader, samples = read_file(data, **options)
    assert [split_labels(sample.label) for sample in samples] == EXPECTED_LABELS
    assert [sample.input["text"] for sample in samples] == TEXTS
    assert reader.read_as["label_columns"] == ["threat", "insult"]
    assert (reader.multi_label, reader.read_as["ignored_columns"]) == (True, [])


def test_indicator_columns_are_not_features():
    reader, samples = read_file("age,a,b,plan\n31,1,1,pro\n45,0,0,free\n", label_columns=["a,b"])
    assert reader.schema.columns == ("age", "plan")
    assert [split_labels(sample.label) for sample in samples] == [["a", "b"], []]


def test_indicator_columns_are_rejected_for_single_label_model():
    assert capture_remedies(INDICATOR_CSV)["label_columns"] == ("threat,insult",)
    assert "multi_label" in capture_read_error(INDICATOR_CSV).detail
    options = {"label_columns": ["threat,insult"], "multi_label": False}
    assert "multi_label" in capture_remedies(INDICATOR_CSV, **options)


def test_indicator_scores_require_cutoff():
    data = INDICATOR_CSV.replace("0", "0.2").replace("1", "0.7")
    assert "cutoff" in capture_remedies(data, label_columns=["threat,insult"])
    assert read_label_sets(data, label_columns=["threat,insult"], cutoff=0.5) == EXPECTED_LABELS


def test_blank_label_is_skipped_if_file_has_explicit_negatives():
    reader, samples = read_file(INDICATOR_CSV + "not labelled yet,,\n", multi_label=True)
    assert (len(samples), reader.skipped_count) == (3, 1)
    assert read_label_sets(build_csv("a#b", "[]", ""), multi_label=True) == [["a", "b"], []]
    assert "empty label cell" in read_file(LIST_FILES["hash"], multi_label=True)[0].warnings[0]


def test_label_map_applies_to_each_label():
    options = {"multi_label": True, "label_map": ["threat:violence,insult:ok"]}
    assert read_label_sets(INDICATOR_CSV, **options) == [["violence"], [], []]


def test_limits_apply_to_labels_and_not_to_sets():
    labels = ["a" * 200, "b" * 200]
    data = build_jsonl({"labels": labels}, {"labels": labels[:1]}, {"labels": labels[1:]})
    assert read_label_sets(data, multi_label=True, limits=Settings(max_labels=2))[0] == labels


def test_single_record_with_labels():
    record = {"text": "hi", "labels": ["b", "a", "b"]}
    assert convert_record(record, Settings(), None, multi_label=True).label == join_labels("ab")
    with pytest.raises(InvalidError, match="multi_label"):
        convert_record(record, Settings(), None)


@pytest.mark.parametrize("write_samples", [write_csv, write_jsonl])
def test_multi_label_export_round_trip(write_samples):
    label_sets = [["=1+1", "a,b;-c", "C#"], ["insult"], []]
    samples = [
        Sample({"text": text}, join_labels(labels), f"id{index}", author="ann")
        for index, (text, labels) in enumerate(zip(TEXTS, label_sets, strict=True))
    ]
    options = {"include_authors": True} if write_samples is write_csv else {}
    data = b"".join(write_samples(samples, InputSchema(True), multi_label=True, **options))
    assert read_file(data, multi_label=True)[1] == samples
