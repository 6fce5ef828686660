"""The commands in the docs succeed, and their links resolve."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support.classifiers import EXAMPLES_DIRECTORY

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def run_curl_blocks(page, server, directory, **variables):
    """Run the page's curl commands, and return their JSON responses."""
    blocks = re.findall(r"```sh\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    script = "".join(block for block in blocks if "curl " in block)
    shell_prelude = (
        'set -e; curl() { command curl --noproxy "*" -sS --fail-with-body "$@" && echo; }\n'
    )
    process = subprocess.run(
        ["bash", "-c", shell_prelude + script.replace("http://127.0.0.1:8000", server.url)],
        cwd=directory,
        env=os.environ | variables,
        capture_output=True,
        text=True,
    )
    assert process.returncode == 0, process.stdout + process.stderr
    return [json.loads(line) for line in process.stdout.splitlines()]


@pytest.mark.parametrize("database_url", [None])
def test_readme_and_guide_commands_succeed(launch, tmp_path):
    server = launch.serve(data_dir=tmp_path / "bayesgate-data", admin_key="")
    shutil.copytree(EXAMPLES_DIRECTORY, tmp_path / "examples")
    starter_model, starter_prediction, receipt, version, prediction = run_curl_blocks(
        "README.md", server, tmp_path
    )
    assert (
        starter_model["samples"],
        starter_prediction["label"],
        starter_prediction["action"],
    ) == (0, "toxicity", "review")
    assert (receipt["added"], version["live"], prediction["label"]) == (205, True, "abusive")

    shutil.copy(EXAMPLES_DIRECTORY / "comments.csv", tmp_path / "export.csv")
    key = (tmp_path / "bayesgate-data" / "admin.key").read_text().strip()
    variables = {"URL": server.url, "AUTH": f"Authorization: Bearer {key}"}
    server.client.delete(
        "/models/forum", headers={"Authorization": f"Bearer {key}"}
    ).raise_for_status()
    responses = run_curl_blocks("docs/moderating.md", server, tmp_path, **variables)
    assert [response["action"] for response in responses if "basis" in response] == ["review"]
    assert [response["live"] for response in responses if "metrics" in response] == [True, True]


def list_anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_internal_links_resolve(page):
    for name, anchor in re.findall(r"\]\((?!http)([^#)]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists(), name
        assert not anchor or anchor in list_anchors(target), f"{name}#{anchor}"


@pytest.mark.parametrize("database_url", [None])
def test_python_examples_succeed(server, tmp_path, monkeypatch):
    shutil.copytree(EXAMPLES_DIRECTORY, tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.DOTALL)
    namespace = {"url": server.url, "key": server.key}
    exec("".join(blocks), namespace)
    assert namespace["probabilities"].shape == (2, 3)
