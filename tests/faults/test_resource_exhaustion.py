"""A full disk, memory exhaustion and a corrupt model file."""

import psutil
from sqlalchemy import select, update

from bayesgate.db.tables.registry import models, version_files
from bayesgate.settings import MB
from tests.faults.helpers import build_unique_word_csv, export_samples, limit_memory, limit_resource
from tests.support.api import (
    SPAM,
    assert_success,
    classify_text,
    make_posts,
    parse_error,
    send_feedback,
    train_model,
    upload_and_train,
)


def test_full_disk_rejects_writes_until_space_is_freed(cluster, model_name):
    """With Postgres, the server's disk stores only temporary upload and export files."""
    first_client, path = cluster.first_client, f"/models/{model_name}"
    upload_and_train(first_client, model_name)
    prediction = classify_text(cluster.second_client, SPAM, model_name)
    with limit_resource(cluster.list_http_workers(), psutil.RLIMIT_FSIZE, lambda _: 0):
        for response in (
            first_client.post(f"{path}/samples", json=make_posts()[:1]),
            first_client.post(f"{path}/samples", content=build_unique_word_csv(100, 10)),
            first_client.post(f"{path}/samples", files={"file": "text,label\na,ham"}),
            first_client.get(f"{path}/samples?format=csv"),
        ):
            assert parse_error(response) == (503, "disk_full")
        if not cluster.database_url:
            response = first_client.post(f"{path}/feedback", json={"text": "a", "label": "ham"})
            assert parse_error(response) == (503, "disk_full")
        assert (
            classify_text(first_client, SPAM, model_name)
            == classify_text(cluster.second_client, SPAM, model_name)
            == prediction
        )
        assert first_client.get("/metrics").is_success
    assert len(export_samples(first_client, model_name)) == 200
    send_feedback(first_client, "a", "ham", model_name)
    assert train_model(first_client, model_name)["samples"] == 201


def test_out_of_memory_training_fails_only_its_job(cluster, model_name):
    first_client = cluster.first_client
    upload_and_train(first_client, model_name)
    assert_success(first_client.patch(f"/models/{model_name}", json={"auto_train": False}))
    prediction = classify_text(first_client, SPAM, model_name)
    upload_id = assert_success(
        first_client.post(f"/models/{model_name}/samples", content=build_unique_word_csv(200, 1000))
    )["upload"]
    with limit_memory(cluster.list_job_workers(), 20 * MB):
        response = first_client.post(f"/models/{model_name}/train?wait=true")
    assert parse_error(response) == (503, "out_of_memory")
    assert classify_text(cluster.second_client, SPAM, model_name) == prediction
    assert_success(first_client.delete(f"/models/{model_name}/uploads/{upload_id}"))
    assert train_model(first_client, model_name)["version"] == 2


def test_corrupt_or_newer_model_file_is_rejected_and_live_version_is_kept(cluster, model_name):
    first_client, second_client, path = (
        cluster.first_client,
        cluster.second_client,
        f"/models/{model_name}",
    )
    upload_and_train(first_client, model_name)
    prediction = classify_text(second_client, SPAM, model_name)
    file = first_client.get(f"{path}/versions/1/export").content
    corrupt_file = file[:-99] + bytes([file[-99] ^ 1]) + file[-98:]
    for content in (corrupt_file, file[:-1], file[:12], b""):
        assert parse_error(first_client.post(f"{path}/versions", content=content)) == (
            422,
            "bad_model_file",
        )
    newer_file = file[:10] + b"\xff\xff" + file[12:]
    assert parse_error(first_client.post(f"{path}/versions", content=newer_file)) == (
        422,
        "newer_model_file",
    )

    for content, cause in ((corrupt_file, "checksum"), (newer_file, "newer release")):
        number = assert_success(first_client.post(f"{path}/versions?promote=never", content=file))[
            "version"
        ]
        model_id = select(models.c.id).where(models.c.name == model_name).scalar_subquery()
        version_condition = (version_files.c.model_id == model_id) & (
            version_files.c.number == number
        )
        with cluster.begin_write() as connection:
            connection.execute(update(version_files).where(version_condition).values(data=content))
        response = second_client.put(f"{path}/live", json={"version": number})
        assert parse_error(response) == (503, "version_unreadable") and cause in response.text
        assert second_client.get(f"{path}/versions/{number}/export").content == content
    assert classify_text(second_client, SPAM, model_name) == prediction
