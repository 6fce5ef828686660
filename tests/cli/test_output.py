import json
import os
import pty
import re
import subprocess
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from rich.cells import cell_len

from bayesgate.cli.output import escape_control_characters
from tests.support.processes import COMMAND

UNSAFE_LABEL = "[red]:smile:[/x]\x1b]0;title\x07\x9b2J\u202eשלום"
ESCAPED_LABEL = "[red]:smile:[/x]\\u001b]0;title\\u0007\\u009b2J\\u202eשלום"
TERMINAL_WIDTH = 150


@pytest.fixture(scope="module")
def unsafe_label_model(cli):
    samples = [
        {"text": "odd words", "label": UNSAFE_LABEL},
        {"text": "plain talk", "label": "plain"},
    ]
    assert ESCAPED_LABEL in cli.run_text("upload", "awkward", "-", stdin=json.dumps(samples))
    cli.run_text("train", "awkward")
    return "awkward"


def run_in_terminal(cli, *arguments):
    environment = {
        "PYTHONPATH": os.environ.get("PYTHONPATH", ""),
        "BAYESGATE_DATA_DIR": str(cli.data_directory),
        "TERM": "xterm",
        "COLUMNS": str(TERMINAL_WIDTH),
    }
    master_fd, slave_fd = pty.openpty()
    with subprocess.Popen([COMMAND, *arguments], env=environment, stdout=slave_fd, stderr=slave_fd):
        os.close(slave_fd)
        output = b""
        with os.fdopen(master_fd, "rb", buffering=0) as terminal, suppress(OSError):
            while chunk := terminal.read(4096):
                output += chunk
    return output.decode()


def test_terminal_table_escapes_and_truncates_user_text(cli, unsafe_label_model):
    output = run_in_terminal(cli, "classify", unsafe_label_model, "odd words 🎉 " + "w" * 10_000)
    text = re.sub(r"\x1b\[[01]m", "", output)  # Strip the header's bold escape sequences.
    assert "─" in text
    assert ESCAPED_LABEL in text
    assert not set(text) & set("\x1b\x07\x9b\u202e")
    assert max(map(cell_len, text.splitlines())) <= TERMINAL_WIDTH
    assert len(text.splitlines()) < 20


def test_upload_shows_progress_bar_in_terminal(cli, examples_directory, model_name):
    assert "━" in run_in_terminal(cli, "upload", model_name, examples_directory / "iris.csv")


def test_export_to_terminal_is_rejected(cli, unsafe_label_model):
    assert "Specify FILE" in run_in_terminal(cli, "export", unsafe_label_model, "--samples", "csv")


def test_json_output_is_escaped_and_round_trips(cli, unsafe_label_model):
    output = cli.run_text("classify", unsafe_label_model, "odd words", "--json")
    assert ESCAPED_LABEL in output
    assert json.loads(output)["label"] == UNSAFE_LABEL


def test_newlines_and_tabs_are_escaped_in_tsv_output(cli, unsafe_label_model):
    _, row = cli.run_text("classify", unsafe_label_model, "plain\ntalk\tmore").splitlines()
    assert row.split("\t")[4] == "plain\\u000atalk\\u0009more"


def test_extra_argument_is_escaped_in_usage_error(cli, examples_directory):
    error = cli.run_failing("upload", "m", examples_directory / "iris.csv", "\x1b]0;title\x07.csv")
    assert "\\u001b]0;title\\u0007.csv" in error


def test_missing_file_name_is_escaped_in_error(cli, unsafe_label_model):
    assert "\\x1b[2J" in cli.run_failing("upload", unsafe_label_model, "no\x1b[2Jfile")


@settings(derandomize=True)
@given(st.text())
def test_escaping_preserves_json_value(text):
    assert json.loads(escape_control_characters(json.dumps(text, ensure_ascii=False))) == text
