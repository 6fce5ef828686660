"""Keys, metrics, backups and upgrades, on running processes."""

import re
import subprocess
from collections import Counter
from contextlib import ExitStack
from functools import partial
from itertools import count

from prometheus_client.parser import text_string_to_metric_families

from tests.conftest import create_postgres_database
from tests.faults.helpers import export_samples, repeat_in_threads
from tests.faults.postgres import find_postgres_program
from tests.support.api import (
    HAM,
    SPAM,
    assert_success,
    classify_text,
    create_key_headers,
    parse_error,
    send_feedback,
    upload_and_train,
    upload_samples,
)
from tests.support.processes import build_auth_header, wait_until

ROLES = ["classify", "feedback", "moderate", "admin"]


def test_roles_on_replica_match_openapi_document(cluster, model_name):
    first_client, second_client = cluster.first_client, cluster.second_client
    upload_samples(first_client, model_name)
    keys = {role: create_key_headers(first_client, role) for role in ROLES}
    out_of_scope_key = create_key_headers(first_client, "admin", ["another"])
    operations = [
        # `moderate` is the lowest of ROLES that includes `metrics`.
        (method, path, role[1].replace("metrics", "moderate"))
        for path, methods in assert_success(second_client.get("/openapi.json"))["paths"].items()
        for method, operation in methods.items()
        if (role := re.search(r"Role: `(\w+)`", operation.get("description", "")))
    ]
    assert len(operations) > 30
    for method, path, required_role in operations:

        def send_request(headers, model="absent", method=method, path=path):
            url = re.sub(r"{.*?}", "1", path.replace("{name}", model))
            body = {"model": model} | ({"items": []} if "batch" in path else {"text": "a"})
            body = {"name": model} if (method, path) == ("post", "/models") else body
            return second_client.request(method, url, headers=headers, json=body)

        assert parse_error(send_request({"Authorization": ""})) == (401, "missing_key"), path
        assert parse_error(send_request(build_auth_header("x" * 20))) == (401, "invalid_key"), path
        for role, headers in keys.items():
            status = send_request(headers).status_code
            assert (status == 403) == (ROLES.index(role) < ROLES.index(required_role)), (path, role)
            assert status not in (401, 500), (path, role)
        first_client.delete("/models/absent")  # POST /models created it.
        forbidden_response = send_request(out_of_scope_key, model_name)
        assert (
            forbidden_response.text.replace(model_name, "absent")
            == send_request(out_of_scope_key).text
        ), path
        if path != "/starters":  # Starters are public package data.
            assert (
                forbidden_response.status_code in (403, 404)
                or forbidden_response.json()["items"] == []
            ), path


def test_metrics_count_every_process_once(cluster, model_name):
    upload_and_train(cluster.first_client, model_name)
    assert_success(
        cluster.first_client.patch(f"/models/{model_name}", json={"policy": {"flag": ["spam"]}})
    )
    wait_until(lambda: classify_text(cluster.second_client, HAM, model_name, version=1)["action"])

    def sum_metrics():
        totals = Counter()
        for number in range(len(cluster.servers)):
            text = (cluster.first_client, cluster.second_client)[number].get("/metrics").text
            for sample in (
                sample
                for family in text_string_to_metric_families(text)
                for sample in family.samples
            ):
                if (sample.labels.get("model"), sample.labels.get("action")) == (
                    model_name,
                    "allow",
                ):
                    totals["verdicts"] += sample.value
                totals["views"] += sample.name == "bayesgate_view_age_seconds"
        return totals

    for client in (cluster.first_client, cluster.second_client) * 10:
        assert classify_text(client, HAM, model_name)["action"] == "allow"
    wait_until(lambda: sum_metrics() == {"verdicts": 20, "views": 2}, timeout_seconds=10)


def test_backup_taken_under_writes_restores_consistently(cluster, model_name, tmp_path):
    """Uses the commands in docs/deployment.md."""
    first_client, sequence = cluster.first_client, count()
    upload_and_train(first_client, model_name)
    send_feedback(first_client, "a correction", "spam", model_name)
    key, prediction = (
        create_key_headers(first_client, "classify"),
        classify_text(first_client, SPAM, model_name, version=1),
    )

    def upload_batch(client):
        batch = next(sequence)
        upload_samples(
            client, model_name, [{"text": f"{batch} {n}", "label": "ham"} for n in range(100)]
        )

    run = partial(subprocess.run, check=True, cwd=tmp_path)
    with ExitStack() as stack:
        with repeat_in_threads(
            partial(upload_batch, cluster.second_client), interval_seconds=0.05
        ) as written:
            wait_until(lambda: written)
            if url := cluster.database_url:
                run(
                    [find_postgres_program("pg_dump"), "--format=custom", "--file=monday.dump", url]
                )
                url = stack.enter_context(create_postgres_database())
                run(
                    [
                        find_postgres_program("pg_restore"),
                        "--no-owner",
                        f"--dbname={url}",
                        "monday.dump",
                    ]
                )
            else:
                backup = cluster.launcher.start("backup", tmp_path / "bayesgate.db")
                assert backup.popen.wait() == 0
        restored_server = cluster.launcher.serve(
            "--no-worker", data_dir=tmp_path, database_url=url or ""
        )
        stack.callback(restored_server.kill)
        samples = len(export_samples(restored_server.client, model_name))
        assert (
            samples
            == assert_success(restored_server.client.get(f"/models/{model_name}"))["samples"]
        )
        assert samples > 201 and samples % 100 == 1
        upload_samples(restored_server.client, "after")
        restored_server.client.headers.update(key)
        assert classify_text(restored_server.client, SPAM, model_name, version=1) == prediction
        assert (
            classify_text(restored_server.client, "a correction", model_name)["basis"]
            == "correction"
        )


def test_newer_database_is_rejected_and_unmodified(launch, database, settings):
    with database.begin_write() as connection:
        connection.exec_driver_sql("UPDATE alembic_version SET version_num = '9999'")
    database.close()

    def dump_database():
        if database.file:
            return database.file.read_bytes()
        dump = subprocess.check_output(
            [find_postgres_program("pg_dump"), settings.database_url.get_secret_value()]
        )
        return re.sub(rb"\\(un)?restrict \w+", b"", dump)  # These lines contain a random token.

    dump_before = dump_database()
    for process in (launch.start("serve", "--port", 0), launch.start("worker")):
        assert process.popen.wait() == 1
        assert "newer release" in process.output and "Traceback" not in process.output
    assert dump_database() == dump_before
