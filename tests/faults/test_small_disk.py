"""Fills a small tmpfs. Only `--full` collects this, and it needs root."""

import shutil
import subprocess
import tempfile
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path

import psycopg
import pytest

from tests.faults.held_traffic import HeldTraffic
from tests.faults.helpers import build_unique_word_csv, export_samples
from tests.faults.postgres import TemporaryPostgres
from tests.support.api import (
    assert_success,
    classify_text,
    parse_error,
    send_feedback,
    train_model,
    upload_and_train,
)
from tests.support.processes import Launcher, wait_until


@pytest.fixture
def disk():
    with tempfile.TemporaryDirectory() as directory:
        subprocess.run(["mount", "-t", "tmpfs", "-o", "size=48m", "tmpfs", directory], check=True)
        yield Path(directory)
        subprocess.run(["umount", "--lazy", directory], check=True)


@pytest.fixture(params=["sqlite", "postgres"])
def launch(request, disk, tmp_path):
    """Postgres's tables are on the small disk; its WAL is not, as a full WAL stops the server."""
    with ExitStack() as stack:
        url = None
        if request.param == "postgres":
            postgres = stack.enter_context(closing(TemporaryPostgres()))
            (disk / "tables").mkdir()
            shutil.chown(disk / "tables", "postgres")
            with psycopg.connect(postgres.url, autocommit=True) as admin:
                admin.execute(f"CREATE TABLESPACE small LOCATION '{disk}/tables'")
                admin.execute("CREATE DATABASE small TABLESPACE small")
            url = f"{postgres.url.rpartition('/')[0]}/small"
        yield stack.enter_context(closing(Launcher(tmp_path, url)))


def fill_disk(file, free_bytes):
    file.write_bytes(bytes(shutil.disk_usage(file.parent).free - free_bytes))


def test_full_disk_is_reported_and_live_version_survives_restart(launch, disk):
    serve = partial(launch.serve, "--workers", 2, data_dir=disk / "data")
    server = serve()
    client = server.client
    upload_and_train(client)
    assert_success(client.patch("/models/m", json={"auto_train": False}))
    prediction = classify_text(client)
    assert_success(client.post("/models/m/samples", content=build_unique_word_csv(200, 1000)))
    fill_disk(disk / "filler", free_bytes=2**19)
    assert parse_error(client.post("/models/m/train?wait=true")) == (503, "disk_full")
    fill_disk(disk / "more filler", free_bytes=0)
    for row_count in (10_000, 70_000):
        response = client.post("/models/m/samples", content=build_unique_word_csv(row_count, 20))
        assert parse_error(response) == (503, "disk_full")
    assert classify_text(client) == prediction

    server.kill()
    client = serve().client
    assert classify_text(client) == prediction
    assert len(export_samples(client, "m")) == 400
    (disk / "filler").unlink()
    send_feedback(client, "room again", "ham")
    assert train_model(client)["samples"] == 401


def test_full_disk_loses_no_queued_post(launch, disk, report_measurements):
    serve = partial(launch.serve, data_dir=disk / "data")
    server = serve()
    traffic = HeldTraffic(server)
    with traffic.send_posts(server):
        fill_disk(disk / "filler", free_bytes=2**20)
        wait_until(lambda: len(traffic.unqueued_ids) > 1_000, timeout_seconds=300)
        server.kill()
    (disk / "filler").unlink()
    report_measurements(**traffic.check_feed(serve()))
