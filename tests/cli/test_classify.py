import gzip
import json
import os
import select
import subprocess
import sys

import pytest

from bayesgate.cli.inputs import batch_rows

POSTS = ["you stupid idiot", "快来加群领红包", "thanks, great guide"]
LABELS = ["abusive", "spam", "normal"]
POSTS_CSV = 'id, Text\r\n1,you stupid idiot\r\n2,快来加群领红包\r\n\r\n3,"thanks, great guide"\r\n'


def get_labels(predictions):
    return [prediction["label"] for prediction in predictions]


def test_text_arguments_are_joined_with_spaces(cli, trained_model):
    header, row = cli.run_text("classify", trained_model, "you", "stupid", "idiot").splitlines()
    assert header == "Label\tProbability\tAction\tBasis\tInput"
    assert row.startswith("abusive\t")
    assert row.endswith("\tevidence\tyou stupid idiot")


def test_empty_text_argument_is_classified_without_reading_stdin(cli, trained_model):
    assert cli.run_json("classify", trained_model, "", stdin="stupid\n")["basis"] == "prior"


def test_explain_lists_top_contributions(cli, trained_model):
    row = cli.run_text("classify", trained_model, "stupid idiot", "--explain").splitlines()[1]
    assert "stupid +" in row.split("\t")[-1]


def test_stream_preserves_order_and_blank_lines_across_batches(cli, trained_model):
    stdin = "\n".join(["", *POSTS, *POSTS]) + "\n"
    predictions = cli.run_json_lines("classify", trained_model, "--batch-size", 2, stdin=stdin)
    assert predictions[0]["basis"] == "prior"
    assert get_labels(predictions[1:]) == LABELS * 2
    assert predictions[1] == cli.run_json("classify", trained_model, POSTS[0])
    assert (
        len(cli.run_text("classify", trained_model, "--batch-size", 2, stdin=stdin).splitlines())
        == 8
    )


@pytest.mark.parametrize(
    ("file_name", "content", "options"),
    [
        ("posts.txt", "\r\n".join(POSTS).encode("utf-8-sig"), []),
        ("posts.txt", "\n".join(POSTS).encode("gb18030"), ["--encoding", "gb18030"]),
        ("posts.CSV", POSTS_CSV.encode("utf-8-sig"), []),
        ("posts.txt.gz", gzip.compress("\n".join(POSTS).encode()), []),
        ("posts.csv", "\n".join(["text", *POSTS]).encode(), []),
        (
            "posts.csv.gz",
            gzip.compress("\n".join(["n;comment", *(f"1;{post}" for post in POSTS)]).encode()),
            [],
        ),
        ("posts.tsv", "\n".join(["body", *POSTS]).encode(), ["--text-column", "body"]),
        (
            "posts.jsonl",
            "".join(f'{{"text": "{post}", "label": 1}}\n' for post in POSTS).encode(),
            [],
        ),
    ],
)
def test_all_file_formats_give_same_labels(
    cli, trained_model, tmp_path, file_name, content, options
):
    (tmp_path / file_name).write_bytes(content)
    assert (
        get_labels(
            cli.run_json_lines("classify", trained_model, "-f", tmp_path / file_name, *options)
        )
        == LABELS
    )


@pytest.mark.parametrize(
    ("content", "options", "expected_message"),
    [
        ("加群".encode("gb18030"), [], "--encoding"),
        (b"hello", ["--encoding", "no-such"], "no-such"),
        (b"text,Text\nhello you,hello me\n", ["--format", "csv"], "--text-column Text"),
        (b'text\n"never closed\nhello\n', ["--format", "csv"], "line 3"),
    ],
)
def test_unparseable_input_is_rejected(cli, trained_model, content, options, expected_message):
    assert expected_message in cli.run_failing("classify", trained_model, *options, stdin=content)


def test_feature_vectors_are_accepted_as_csv_json_and_file(cli, examples_directory, model_name):
    cli.run_text("upload", model_name, examples_directory / "iris.csv")
    cli.run_text("train", model_name)
    for features in ("5.1, 3.5,1.4,0.2", "[5.1, 3.5, 1.4, 0.2]", '{"petal_length": 1.4}', ",,1.4,"):
        assert cli.run_json("classify", model_name, "--features", features)["label"] == "setosa"
    options = (
        "-f",
        examples_directory / "iris.csv",
        "--feature-columns",
        "petal_length,petal_width",
    )
    assert get_labels(cli.run_json_lines("classify", model_name, *options)[:50]) == ["setosa"] * 50


def test_table_is_parsed_with_model_input_schema(cli, examples_directory, model_name, tmp_path):
    cli.run_text("upload", model_name, examples_directory / "iris.csv")
    cli.run_text("train", model_name)
    csv_text = (examples_directory / "iris.csv").read_text()
    content_by_file_name = {
        "a.data": csv_text,
        "b.csv": csv_text.replace(",", ";").replace(".", ","),
    }
    content_by_file_name["c.data"] = csv_text.partition("\n")[2]
    content_by_file_name["d.csv"] = (
        ",".join(["id", "label", "features.petal_length"]) + "\n" + "1,x,1.4\n" * 50
    )
    for file_name, content in content_by_file_name.items():
        (tmp_path / file_name).write_text(content)
        predictions = cli.run_json_lines("classify", model_name, "-f", tmp_path / file_name)
        assert get_labels(predictions[:50]) == ["setosa"] * 50


@pytest.mark.parametrize(
    ("file_format", "invalid_row"),
    [("jsonl", "[1]"), ("jsonl", '{"text": "cut'), ("lines", "x" * 200_001)],
    ids=range(3),
)
def test_invalid_row_does_not_affect_other_rows(cli, trained_model, file_format, invalid_row):
    valid_rows = [json.dumps({"text": post}) if file_format == "jsonl" else post for post in POSTS]
    stdin = "\n".join([*valid_rows, invalid_row, *valid_rows])
    result = cli.invoke_command(
        "classify", trained_model, "--format", file_format, "--json", stdin=stdin
    )
    predictions = list(map(json.loads, result.stdout.splitlines()))
    assert (predictions.pop(3)["row"], get_labels(predictions), result.exit_code) == (
        4,
        LABELS * 2,
        1,
    )
    result = cli.invoke_command("classify", trained_model, "--format", file_format, stdin=stdin)
    assert result.stdout.splitlines()[4].startswith("-\t")
    assert result.stderr.startswith("Row 4: ")


@pytest.mark.parametrize(
    ("file_format", "line_template"), [("lines", "{}"), ("jsonl", '{{"text": "{}"}}')]
)
def test_batch_size_one_writes_each_prediction_before_eof(
    cli, trained_model, file_format, line_template
):
    command = [
        sys.executable,
        "-c",
        "from bayesgate.cli import main; main()",
        "classify",
        trained_model,
    ]
    command += ["--format", file_format, "--batch-size", "1", "--json"]
    environment = os.environ | {"BAYESGATE_DATA_DIR": str(cli.data_directory)}
    pipe = subprocess.PIPE
    with subprocess.Popen(
        command, stdin=pipe, stdout=pipe, env=environment, encoding="utf-8"
    ) as process:
        for post, label in zip(POSTS, LABELS, strict=True):
            print(line_template.format(post), file=process.stdin, flush=True)
            assert select.select([process.stdout], [], [], 60)[0]
            assert json.loads(process.stdout.readline())["label"] == label


def test_classify_role_key_can_classify_table(cli, trained_model):
    key = cli.run_json("keys", "create", "site", "--role", "classify")["key"]
    predictions = cli.run_json_lines(
        "classify", trained_model, "--format", "csv", stdin=POSTS_CSV, BAYESGATE_KEY=key
    )
    assert get_labels(predictions) == LABELS


def test_policy_adds_score_and_reason_columns(cli, examples_directory, model_name):
    cli.run_text("upload", model_name, examples_directory / "comments.csv")
    cli.run_text("train", model_name)
    cli.run_text("configure", model_name, "--flag", "abusive")
    stdin = "\n".join([*POSTS, "idiot", "Сегодня вечером мы все вместе идём гулять в большой парк"])
    predictions = cli.run_json_lines("classify", model_name, stdin=stdin)
    header, *rows = cli.run_text("classify", model_name, stdin=stdin).splitlines()
    assert header.endswith("\tInput\tScore\tReason")
    assert any("reason" in prediction for prediction in predictions)
    assert [row.split("\t")[-2:] for row in rows] == [
        [f"{prediction['score']:.3f}", prediction.get("reason", "-")] for prediction in predictions
    ]


def test_oversized_category_value_is_rejected(cli, trained_model):
    assert "200,001 characters" in cli.run_failing(
        "classify", trained_model, "--features", "x" * 200_001
    )


def test_remedies_are_formatted_as_options_and_commands(cli, model_name):
    error = cli.run_failing(
        "upload", model_name, "-", stdin="text,a,b\nhello there,p,q\nand again,p,q\n"
    )
    assert error.endswith("Add --label-column a or --label-column b.\n")
    cli.run_text("upload", model_name, "-", stdin="text,label\nhello,ok\n")
    assert f"`bayesgate train {model_name}`" in cli.run_failing("classify", model_name, "hello")


def test_batch_rows_splits_at_character_limit():
    batches = list(batch_rows([(1, {"text": "a" * 200_000})] * 50, 1000))
    assert len(batches) > 1
    assert sum(map(len, batches)) == 50
