"""Fixtures that share one real server. The commands only use HTTP, so SQLite is sufficient."""

import json
import os
import secrets
from contextlib import closing

import pytest
from click.testing import CliRunner

from bayesgate.cli import main
from bayesgate.resources import get_resource_directory
from tests.support.processes import Launcher


class CommandRunner:
    """Runs commands in process, with the URL and key resolved from the server's data directory."""

    def __init__(self, data_directory):
        self.data_directory = data_directory

    def invoke_command(self, *arguments, stdin=None, **variables):
        """Return click's result. `variables` are set in the command's environment."""
        environment = {name: None for name in os.environ if name.startswith("BAYESGATE_")}
        environment |= {"BAYESGATE_DATA_DIR": str(self.data_directory), **variables}
        return CliRunner().invoke(
            main, list(map(str, arguments)), input=stdin, env=environment, catch_exceptions=False
        )

    def run_text(self, *arguments, **options):
        """Assert that the command succeeds, and return its standard output."""
        result = self.invoke_command(*arguments, **options)
        assert result.exit_code == 0, result.output
        return result.stdout

    def run_json(self, *arguments, **options):
        return json.loads(self.run_text(*arguments, "--json", **options))

    def run_json_lines(self, *arguments, **options):
        lines = self.run_text(*arguments, "--json", **options).splitlines()
        return [json.loads(line) for line in lines]

    def run_failing(self, *arguments, **options):
        """Assert that the command fails with no standard output, and return its standard error."""
        result = self.invoke_command(*arguments, **options)
        assert result.exit_code != 0
        assert result.stdout == ""
        return result.stderr


@pytest.fixture(scope="session")
def examples_directory():
    return get_resource_directory("examples")


@pytest.fixture(scope="session")
def cli(tmp_path_factory):
    directory = tmp_path_factory.mktemp("cli")
    with closing(Launcher(directory, None)) as launcher:
        launcher.serve(admin_key="")
        yield CommandRunner(directory / "data")


@pytest.fixture(scope="session")
def trained_model(cli, examples_directory):
    """The name of a model trained on comments.csv. Tests must not modify it."""
    cli.run_text("upload", "comments", examples_directory / "comments.csv")
    cli.run_text("train", "comments")
    return "comments"


@pytest.fixture
def model_name():
    """A unique name that no model has yet."""
    return f"model-{secrets.token_hex(4)}"
