"""Tests for the export formats of Label Studio, doccano, Argilla and fastText."""

import csv
import io
import json

import pytest

from tests.support.files import (
    LABELLED_POSTS,
    capture_read_error,
    capture_remedies,
    load_input_file,
    read_file,
    read_posts,
)

SPAM_TEXT = LABELLED_POSTS[0][0]
OK_TEXT = LABELLED_POSTS[1][0]
EXPECTED_POSTS = [(SPAM_TEXT, "spam"), (OK_TEXT, "ok")]


@pytest.mark.parametrize(
    "name", ["label-studio-full.json", "doccano-list.jsonl", "doccano-data.jsonl", "fasttext.txt"]
)
def test_tool_exports_yield_all_samples(name):
    assert read_posts(load_input_file(name)) == LABELLED_POSTS


def test_legacy_doccano_label_ids_are_mapped():
    assert (
        read_posts(load_input_file("doccano-old.jsonl"), label_map=["1:spam,2:ok"])
        == LABELLED_POSTS
    )


def test_hash_separated_labels_are_split():
    data = load_input_file("doccano-hash.csv")
    assert capture_read_error(data).detail.startswith(
        "Row 2, column 'label': There are several labels"
    )
    assert len(read_posts(data, on_error="skip")) == 4
    assert read_posts(data, label_map=["scam:spam"]) == LABELLED_POSTS


def test_hash_inside_single_label_is_preserved():
    labels = ["C#", "C", "#spam", "FOOD#PRICE"]
    assert [
        label
        for _, label in read_posts("text,label\n" + "".join(f"hi,{label}\n" for label in labels))
    ] == labels


def test_pandas_list_literal_labels_are_parsed():
    data = f"text,label\n\"{SPAM_TEXT}\",['spam']\n{OK_TEXT},['ok']\n"
    data += "Not yet,[]\nBoth,\"['ok', 'spam']\"\n"
    assert capture_read_error(data).code == "several_labels"
    assert read_posts(data, on_error="skip") == EXPECTED_POSTS


def test_fasttext_labels_are_parsed_at_any_position():
    assert read_posts(load_input_file("fasttext-tab-short.txt"))[0] == (
        "Cheap watches here.",
        "spam",
    )
    data = "no label, yet\nbuy now __label__spam\nnice __label__ok day\n__label__a __label__b x\n"
    assert capture_read_error(data).detail.startswith("Row 4")
    assert read_posts(data, on_error="skip") == [("buy now", "spam"), ("nice day", "ok")]


def build_task(text, *annotations, **data):
    prediction = {"result": [build_result("guess")], "score": 0.9}
    return {"id": len(text), "annotations": list(annotations), "predictions": [prediction]} | {
        "drafts": [prediction],
        "data": {"text": text, **data},
    }


def build_result(*choices, question="verdict"):
    return {"value": {"choices": choices}, "from_name": question, "to_name": "text", "id": "r"}


def build_annotation(*results, cancelled=False):
    return {"id": 1, "completed_by": 1, "result": results, "was_cancelled": cancelled}


def test_label_studio_annotation_overrides_imported_label():
    tasks = [
        build_task(text, build_annotation(build_result(label)), label="imported")
        for text, label in EXPECTED_POSTS
    ]
    tasks += [
        build_task(
            "Skipped it", build_annotation(build_result("ok"), cancelled=True), label="imported"
        )
    ]
    assert (
        read_posts(json.dumps([*tasks, build_task("Not seen yet", label="imported")]))
        == EXPECTED_POSTS
    )
    assert read_posts(json.dumps(tasks), label_column="data.label")[0] == (SPAM_TEXT, "imported")


def test_conflicting_label_studio_annotations_require_majority():
    votes = [build_annotation(build_result(label)) for label in ("ok", "spam", "Spam")]
    data = json.dumps([build_task(SPAM_TEXT, *votes), build_task(OK_TEXT, votes[0], votes[0])])
    assert capture_remedies(data)["several_labels"] == ("majority",)
    assert read_posts(data, several_labels="majority") == EXPECTED_POSTS
    tied_data = json.dumps([build_task(SPAM_TEXT, *votes[:2])])
    assert capture_read_error(tied_data, several_labels="majority").code == "several_labels"


def test_two_label_studio_questions_require_label_column():
    data = json.dumps(
        [
            build_task(
                SPAM_TEXT,
                build_annotation(build_result("spam"), build_result("en", question="tongue")),
            )
        ]
    )
    label_column, _ = capture_remedies(data)["label_column"]
    assert read_posts(data, label_column=label_column) == EXPECTED_POSTS[:1]


def serialize_flat_export(file_format, rows, question="choice", **imported_fields):
    records = [
        {"text": text, "id": len(text), question: label, "annotator": 1, "annotation_id": index}
        | {"created_at": "2026-03-01T10:00:00Z", "lead_time": 1.5 + index, **imported_fields}
        for index, (text, label) in enumerate(rows)
    ]
    if file_format == "json":
        return json.dumps(records)
    writer = csv.DictWriter(file := io.StringIO(), sorted(records[0]), quoting=csv.QUOTE_NONNUMERIC)
    writer.writeheader()
    for record in records:
        writer.writerow(
            {
                key: json.dumps(value) if isinstance(value, dict) else value
                for key, value in record.items()
            }
        )
    return file.getvalue()


@pytest.mark.parametrize("question", ["choice", "label", "sentiment"])
@pytest.mark.parametrize("file_format", ["json", "csv"])
def test_flat_label_studio_rows_are_merged_by_task(file_format, question):
    assert (
        read_posts(
            serialize_flat_export(
                file_format, [EXPECTED_POSTS[0], *EXPECTED_POSTS, ("Not yet", "")], question
            )
        )
        == EXPECTED_POSTS
    )
    for rows in (
        [(SPAM_TEXT, "ok"), *EXPECTED_POSTS],
        [*EXPECTED_POSTS, ("Both", {"choices": ["ok", "spam"]})],
    ):
        assert (
            capture_read_error(serialize_flat_export(file_format, rows, question)).code
            == "several_labels"
        )


@pytest.mark.parametrize("file_format", ["json", "csv"])
def test_flat_label_studio_with_imported_label_is_ambiguous(file_format):
    assert set(
        capture_remedies(serialize_flat_export(file_format, EXPECTED_POSTS, label="old"))[
            "label_column"
        ]
    ) == {
        "choice",
        "label",
    }


def test_flat_argilla_export_is_parsed():
    reader, samples = read_file(load_input_file("argilla-flat.json"))
    assert ([sample.label for sample in samples], reader.skipped_count) == (["spam", "ok"] * 2, 2)


def build_argilla_2_record(text, label, status):
    responses = {"toxic": [{"value": label, "user_id": "u"}]} if status == "submitted" else {}
    return {"id": text[:5], "fields": {"text": text}, "metadata": {"label": "imported"}} | {
        "suggestions": {"toxic": {"value": "guess", "score": 0.9, "agent": "model"}},
        "responses": responses,
        "status": "completed" if responses else "pending",
        "_server_id": text[:6],
    }


def build_argilla_2_flat_record(text, label, status):
    return {"id": text[:5], "status": "completed", "_server_id": text[:6], "text": text} | {
        "label.responses": [label],
        "label.responses.users": ["u"],
        "label.responses.status": [status],
        "label.suggestion": "guess",
    }


def build_argilla_1_feedback_record(text, label, status):
    responses = [{"user_id": "u", "value": label, "status": status}]
    return {"text": text, "label": responses, "label-suggestion": "guess", "external_id": None}


def build_argilla_1_record(text, label, status):
    return {"text": text, "inputs": {"text": text}, "prediction_agent": "model"} | {
        "prediction": [{"label": "guess", "score": 0.9}],
        "annotation": label,
        "annotation_agent": "u",
        "multi_label": False,
        "status": "Validated" if status == "submitted" else "Discarded",
    }


@pytest.mark.parametrize(
    "build_record",
    [
        build_argilla_2_record,
        build_argilla_2_flat_record,
        build_argilla_1_feedback_record,
        build_argilla_1_record,
    ],
)
def test_argilla_export_yields_only_submitted_responses(build_record):
    records = [build_record(*row, "submitted") for row in EXPECTED_POSTS] + [
        build_record("Thrown out", "ok", "discarded")
    ]
    assert read_posts(json.dumps(records)) == EXPECTED_POSTS


def test_suggestion_and_status_columns_are_not_inferred_as_label():
    records = [
        {"status": "pending", "text": text, "label.suggestion": label}
        for text, label in LABELLED_POSTS
    ]
    assert capture_read_error(json.dumps(records)).code == "ambiguous_label_column"
    assert read_posts(json.dumps(records), label_column="label.suggestion") == LABELLED_POSTS


def test_list_column_is_not_inferred_as_feature():
    data = json.dumps([{"size": 1, "tags": ["a"], "label": "x"}])
    assert read_file(data)[0].schema.columns == ("size",)


def test_prodigy_answers_are_honoured():
    data = load_input_file("prodigy-binary.jsonl")
    reader, samples = read_file(data)
    assert [sample.label for sample in samples] == ["SPAM"] * 3 + ["not_SPAM"] * 3
    assert "`answer` is 'ignore'" in reader.warnings[0]
    assert read_posts(data.replace(b"SPAM", b"Spam ", 1))[-1][1] == "not_SPAM"
    # Among several questions, rejecting one label does not determine the right one.
    data += b'\n{"text": "you clown", "label": "RUDE", "answer": "accept"}\n'
    assert [label for _, label in read_posts(data)] == ["SPAM"] * 3 + ["RUDE"]


def test_prodigy_choices_require_accepted_answer():
    tasks = [
        {"text": answer, "accept": ["ok"], "answer": answer} for answer in ("accept", "reject")
    ]
    assert read_posts(json.dumps(tasks)) == [("accept", "ok")]


def test_spacy_categories_are_labels():
    data = load_input_file("spacy-cats.jsonl")
    assert [label for _, label in read_posts(data)] == ["OK", "SPAM", "RUDE"] * 2
    assert "`cats`" in capture_read_error(data.replace(b"1.0", b"0.8")).detail


def test_doccano_fasttext_export_is_unquoted_without_comments():
    posts = [*LABELLED_POSTS, ('He said "no",\n\ntwice', "ok")]
    output = io.StringIO()
    rows = [[f"__label__{label} {text} __comment__check this"] for text, label in posts]
    csv.writer(output).writerows([*rows, [" not labelled, yet "]])
    reader, samples = read_file(output.getvalue())
    assert [(sample.input["text"], sample.label) for sample in samples] == posts
    assert reader.warnings[0].startswith("Rows skipped: 1 of 8.")


def test_label_studio_formula_escapes_are_removed():
    data = "annotation_id,annotator,id,sentiment,text\n1,1,1,'+1,'@ann thanks\n2,1,2,'-1,'tis bad\n"
    assert read_posts(data) == [("@ann thanks", "+1"), ("'tis bad", "-1")]
