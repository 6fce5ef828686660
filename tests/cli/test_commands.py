import socket
import subprocess
import sys

import pytest

from bayesgate.cli import main
from bayesgate.files import ReadOptions
from tests.support.processes import COMMAND


def test_help_does_not_import_heavy_dependencies():
    command = [sys.executable, "-X", "importtime", COMMAND, "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    imported_modules = {line.split("|")[-1].strip() for line in result.stderr.splitlines()}
    assert "click" in imported_modules
    assert not imported_modules & {
        "httpx2",
        "rich",
        "pydantic",
        "numba",
        "numpy",
        "sqlalchemy",
        "fastapi",
    }


@pytest.mark.parametrize("command", main.commands)
def test_every_command_is_documented(command, pytestconfig):
    assert f"`{command}" in (pytestconfig.rootpath / "docs" / "cli.md").read_text()


def test_upload_reports_row_counts_by_outcome(cli, model_name):
    csv_text = "post;verdict\nhello;ok\nhello;ok\nbuy now;spam\nno label;\n"
    result = cli.invoke_command(
        "upload",
        model_name,
        "-",
        "--text-column",
        "post",
        "--label-column",
        "verdict",
        stdin=csv_text,
    )
    assert "Received 4, added 2, updated 0, duplicates 1, skipped 1" in result.stdout
    assert "spam\t1\n" in result.stdout
    assert "label" in result.stderr


def test_upload_dry_run_does_not_create_model(cli, examples_directory, model_name):
    assert "nothing was stored" in cli.run_text(
        "upload", model_name, examples_directory / "iris.csv", "--dry-run"
    )
    assert model_name not in [item["name"] for item in cli.run_json("models")]


def test_training_options_are_sent_to_server(cli, examples_directory, model_name):
    cli.run_text("upload", model_name, examples_directory / "outing.csv")
    cli.run_text("train", model_name, "--algorithm", "categorical", "--alpha", "0")
    classify_arguments = ("classify", model_name, "--features", "rainy,hot,high,calm")
    assert cli.run_json(*classify_arguments)["probabilities"]["stay"] == pytest.approx(2 / 3)

    cli.run_text("train", model_name, "--priors", '{"go": 0.8, "stay": 0.2}', "--promote", "always")
    assert cli.run_json(*classify_arguments)["probabilities"]["stay"] == pytest.approx(1 / 3)


def test_failed_training_prints_job_error(cli, model_name):
    cli.run_text("upload", model_name, "-", stdin="text,label\nhello,ok\ngoodbye,ok\n")
    assert "label" in cli.run_failing("train", model_name)


def test_promote_and_rollback_change_live_version(cli, examples_directory, model_name):
    def list_live_versions():
        return [item["version"] for item in cli.run_json("versions", model_name) if item["live"]]

    cli.run_text("upload", model_name, examples_directory / "iris.csv")
    assert "Version 1" in cli.run_text("train", model_name, "--folds", "3")
    assert "is not live" in cli.run_text("train", model_name, "--promote", "never")
    assert list_live_versions() == [1]
    assert cli.run_text("promote", model_name, 2) == f"Version 2 of {model_name} is live.\n"
    assert list_live_versions() == [2]
    assert cli.run_text("rollback", model_name) == f"Version 1 of {model_name} is live.\n"
    assert "\n1\tlive\tmanual\t" in cli.run_text("versions", model_name)
    assert "\nvirginica\t" in cli.run_text("versions", model_name, 2)
    assert f"\n{model_name}\t150\t1\t" in cli.run_text("models")


def test_evaluate_defaults_to_live_version(cli, examples_directory, trained_model):
    report = cli.run_json("evaluate", trained_model, examples_directory / "comments.csv")
    assert report["metrics"]["accuracy"] > 0.9
    assert "on 205 samples" in cli.run_text(
        "evaluate", trained_model, examples_directory / "comments.csv"
    )


def test_version_export_and_import_preserve_probabilities(cli, trained_model, model_name, tmp_path):
    cli.run_text("export", trained_model, tmp_path / "version")
    assert "is live" in cli.run_text("import", model_name, tmp_path / "version")
    original, imported = (
        cli.run_json("classify", name, "cheap watches") for name in (trained_model, model_name)
    )
    assert original["probabilities"] == imported["probabilities"]


def test_exported_samples_can_be_uploaded(cli, trained_model, model_name):
    exported_samples = cli.run_text("export", trained_model, "--samples", "jsonl")
    assert cli.run_json("upload", model_name, "-", stdin=exported_samples)["added"] == 205


def test_failed_export_preserves_existing_file(cli, trained_model, tmp_path):
    output_path = tmp_path / "version"
    output_path.write_text("yesterday's export")
    assert "99" in cli.run_failing("export", trained_model, output_path, "--version", 99)
    assert output_path.read_text() == "yesterday's export"


def test_export_error_includes_unwritable_path(cli, trained_model, tmp_path):
    assert "missing" in cli.run_failing("export", trained_model, tmp_path / "missing" / "version")


def test_keys_are_created_listed_and_revoked(cli, trained_model, model_name):
    secret = cli.run_text(
        "keys", "create", model_name, "--role", "classify", "--model", trained_model
    ).strip()
    [key] = [key for key in cli.run_json("keys") if key["name"] == model_name]
    assert f"{key['id']}\t{model_name}\tclassify\t{trained_model}\t-\t-\n" in cli.run_text(
        "keys", "list"
    )

    cli.run_text("classify", trained_model, "hello", BAYESGATE_KEY=secret)
    assert "role" in cli.run_failing("train", trained_model, BAYESGATE_KEY=secret)
    cli.run_text("keys", "revoke", key["id"])
    assert "revoked" in cli.run_failing("classify", trained_model, "hello", BAYESGATE_KEY=secret)


def test_rejected_large_upload_prints_server_error(cli, model_name):
    large_csv = b"text,label\n" + b"hello,ok\n" * 2_000_000
    assert "key" in cli.run_failing(
        "upload", model_name, "-", stdin=large_csv, BAYESGATE_KEY="wrong"
    )


@pytest.mark.parametrize("name", ["comments?x=", "comments#", "../models/comments", ".."])
def test_model_name_cannot_alter_request_path(cli, trained_model, name):
    assert cli.run_failing("versions", name).startswith("Error: ")


def test_connection_error_includes_server_url(cli):
    with socket.socket() as unlistening_socket:
        unlistening_socket.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unlistening_socket.getsockname()[1]}"
        assert f"No response from {url}" in cli.run_failing(
            "models", "--url", url, BAYESGATE_KEY="key"
        )


def test_serve_error_includes_invalid_setting_name(cli):
    assert "BAYESGATE_ADMIN_KEY" in cli.run_failing("serve", BAYESGATE_ADMIN_KEY="short")


@pytest.mark.parametrize("command", ["upload", "evaluate"])
def test_every_read_option_has_cli_option(command):
    assert ReadOptions.model_fields.keys() <= {
        parameter.name for parameter in main.commands[command].params
    }
