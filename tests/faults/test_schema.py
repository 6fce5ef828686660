"""Schemathesis generates requests from the OpenAPI document, and validates the responses."""

import os
import re
import subprocess
from pathlib import Path

from tests.support.api import assert_success, send_feedback, train_model, upload_and_train
from tests.support.processes import COMMAND

CHECKS = (
    "not_a_server_error",
    "status_code_conformance",
    "content_type_conformance",
    "response_schema_conformance",
)
# Generated model names would almost all return 404, so the path parameters are fixed.
TRAINED_MODEL_CONFIG = """
[parameters]
"path.name" = "comments"
"path.n" = 1

[[operations]]
include-name = "DELETE /models/{name}"
enabled = false
"""


def run_schemathesis(server, directory, config, *options):
    """Run Schemathesis, and return the summary line with the request count."""
    (directory / "schemathesis.toml").write_text(config)
    command = [Path(COMMAND).with_name("schemathesis"), "run", f"{server.url}/openapi.json"]
    command += ["--header", f"Authorization: Bearer {server.key}", "--checks", ",".join(CHECKS)]
    command += ["--seed", "1", "--request-timeout", "120", "--suppress-health-check", "all"]
    environment = os.environ | {"NO_PROXY": "*", "NO_COLOR": "1"}
    result = subprocess.run(
        [*command, *options], cwd=directory, env=environment, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout[-9000:] + result.stderr
    return re.search(r"\d+ generated.*", result.stdout)[0]


def test_generated_requests_get_documented_responses(
    cluster, tmp_path, is_full_run, report_measurements
):
    server = cluster.servers[0]
    upload_and_train(cluster.first_client, "comments")
    train_model(cluster.first_client, "comments")
    send_feedback(cluster.first_client, "a post", "ham", "comments", id=0)
    assert_success(
        cluster.first_client.patch("/models/comments", json={"policy": {"flag": ["spam"]}})
    )
    short_options = ("--phases", "examples,fuzzing", "--max-examples", "3")
    options = ("--max-examples", "50") if is_full_run else short_options
    report_measurements(trained=run_schemathesis(server, tmp_path, TRAINED_MODEL_CONFIG, *options))
    if is_full_run:
        report_measurements(any_name=run_schemathesis(server, tmp_path, "", *options))
