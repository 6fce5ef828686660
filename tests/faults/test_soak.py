"""Mixed traffic on every process: ten minutes of it in the full form."""

import random
import time
from collections import Counter
from functools import partial
from pathlib import Path
from statistics import median

from bayesgate.settings import MB
from tests.faults.helpers import (
    export_samples,
    has_no_active_job,
    list_all_items,
    repeat_in_threads,
)
from tests.support.api import (
    assert_success,
    classify_text,
    send_feedback,
    train_model,
    upload_samples,
)
from tests.support.processes import wait_until

LABELS = ("ham", "spam")


def generate_post(rng, label):
    """Return words correlated with `label`, from a vocabulary of 10,000."""
    first_word_index = 2000 * LABELS.index(label)
    return " ".join(
        f"w{rng.randrange(first_word_index, first_word_index + 8000):x}z" for _ in range(12)
    )


def generate_samples(rng, count):
    return [{"text": generate_post(rng, label), "label": label} for label in LABELS * (count // 2)]


def classify_single(client, model_name, rng):
    classify_text(
        client, generate_post(rng, rng.choice(LABELS)), model_name, explain=rng.random() < 0.1
    )


def classify_batch(client, model_name, rng):
    items = [{"text": sample["text"]} for sample in generate_samples(rng, 100)]
    assert_success(client.post("/classify/batch", json={"model": model_name, "items": items}))


def submit_correction(client, model_name, rng):
    """Relabel one of 300 posts, so that the sample count stays bounded."""
    number = rng.randrange(300)
    send_feedback(
        client,
        generate_post(random.Random(number), "ham"),
        rng.choice(LABELS),
        model_name,
        id=number,
    )


def upload_and_undo(client, model_name, rng):
    receipt = upload_samples(client, model_name, generate_samples(rng, 200))
    assert_success(client.delete(f"/models/{model_name}/uploads/{receipt['upload']}"))


def read_lists(client, model_name, _rng):
    for path in ("samples?q=wabz", "review", "versions", "history"):
        assert_success(client.get(f"/models/{model_name}/{path}"))
    assert client.get("/metrics").is_success and len(export_samples(client, model_name)) >= 2000


def create_and_delete_model(client, model_name, rng):
    other = f"{model_name}-{rng.getrandbits(32)}"
    upload_samples(client, other, generate_samples(rng, 100))
    train_model(client, other)
    classify_single(client, other, rng)
    assert_success(client.delete(f"/models/{other}"))


WEIGHTS = {
    classify_single: 60,
    submit_correction: 30,
    classify_batch: 6,
    upload_and_undo: 2,
    read_lists: 1,
    create_and_delete_model: 1,
}


def get_disk_bytes(cluster):
    if cluster.database_url is None:
        directory = Path(cluster.processes[0].env["BAYESGATE_DATA_DIR"])
        return sum(file.stat().st_size for file in directory.iterdir())
    with cluster.begin_write() as connection:
        return connection.exec_driver_sql("SELECT pg_database_size(current_database())").scalar()


def test_mixed_traffic_causes_no_errors_or_resource_growth(
    cluster, model_name, is_full_run, report_measurements
):
    upload_samples(cluster.first_client, model_name, generate_samples(random.Random(0), 2000))
    train_model(cluster.first_client, model_name)
    settings = {"policy": {"flag": ["spam"], "review_at": 0.4}, "review_queue": True}
    assert_success(cluster.first_client.patch(f"/models/{model_name}", json=settings))
    workers = cluster.list_http_workers() + cluster.list_job_workers()

    def run_random_action(client, rng):
        [action] = rng.choices(list(WEIGHTS), list(WEIGHTS.values()))
        action(client, model_name, rng)
        return action.__name__

    tasks = [
        partial(run_random_action, cluster.create_client(n), random.Random(n)) for n in range(4)
    ]
    measurements = []
    with repeat_in_threads(
        *tasks, interval_seconds=0.05 if is_full_run else 0
    ) as completed_actions:
        for _ in range(120 if is_full_run else 1):
            time.sleep(5 if is_full_run else 2)
            measurements.append(
                [get_disk_bytes(cluster), *(worker.memory_info().rss for worker in workers)]
            )
    wait_until(lambda: has_no_active_job(cluster.first_client, model_name))
    jobs = Counter(
        job["state"] for job in list_all_items(cluster.first_client, f"/models/{model_name}/jobs")
    )
    assert list(jobs) == ["succeeded"] and jobs["succeeded"] > 1
    assert len(list_all_items(cluster.first_client, f"/models/{model_name}/versions")) <= 8
    if is_full_run:
        # The first half fills the caches and the review queue, and lets Postgres start to vacuum.
        earlier_usage, later_usage = (
            [round(median(series) / MB) for series in zip(*part, strict=True)]
            for part in (measurements[60:80], measurements[100:])
        )
        report_measurements(
            **Counter(completed_actions),
            jobs=jobs.total(),
            disk_then_memory_mb=(earlier_usage, later_usage),
        )
        assert all(
            later_mb <= 1.1 * earlier_mb + 10
            for earlier_mb, later_mb in zip(earlier_usage[1:], later_usage[1:], strict=True)
        )
        # Postgres's files grow and shrink with each vacuum, so the bound is their earlier peak.
        assert later_usage[0] <= 1.2 * max(disk for disk, *_ in measurements[:80]) / MB + 10
