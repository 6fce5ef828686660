import time

import pytest

from bayesgate.db.repositories import models, promotion_history
from bayesgate.domain.pagination import PageRequest
from bayesgate.domain.registry import PromotionEvent
from bayesgate.services.samples import history
from bayesgate.services.training import jobs
from tests.support.api import assert_success
from tests.support.samples import SAMPLES_PATH, build_numbered_records, build_record


def add_promotion_events(context, actor, event_count=1):
    with context.database.begin_write() as connection:
        model = models.get_model(connection, "m")
        for version_number in range(event_count):
            promotion_history.add_event(
                connection,
                model.id,
                PromotionEvent("promote", version_number, None, actor, "", time.time()),
            )


@pytest.fixture
def populated_history(idle_client, context):
    assert_success(
        idle_client.post(
            SAMPLES_PATH, json=build_numbered_records(3), params={"filename": "good.json"}
        )
    )
    add_promotion_events(context, "admin")
    add_promotion_events(context, jobs.AUTO_TRAIN_ACTOR, 30)
    undone_receipt = assert_success(
        idle_client.post(
            SAMPLES_PATH, json=[build_record("a", "x")], params={"filename": "bad.json"}
        )
    )
    add_promotion_events(context, jobs.AUTO_TRAIN_ACTOR)
    assert_success(idle_client.delete(f"/models/m/uploads/{undone_receipt['upload']}"))
    assert_success(idle_client.delete(SAMPLES_PATH, params={"q": "number 2", "label": "ok"}))
    assert_success(idle_client.delete(SAMPLES_PATH, params={"q": "no match"}))


def read_all_pages(context, limit):
    page = history.list_history(context, "m", PageRequest(limit))
    items = page.items
    while page.next:
        page = history.list_history(context, "m", PageRequest(limit, int(page.next)))
        items += page.items
    return items


@pytest.mark.parametrize("limit", [1, 2, 100])
def test_history_groups_consecutive_automatic_promotions(context, populated_history, limit):
    items = read_all_pages(context, limit)
    actions = ["delete", "undo_upload", "promote", "upload", "retrain", "promote", "upload"]
    assert [item.action for item in items] == actions
    deletion_entry, undo_entry, *_, promotion_group, _, first_upload = items
    assert (deletion_entry.actor, deletion_entry.count, deletion_entry.filters) == (
        "admin",
        1,
        ("label", "q"),
    )
    assert (undo_entry.file_name, first_upload.file_name, first_upload.count) == (
        "bad.json",
        "good.json",
        3,
    )
    assert len(promotion_group.events) == 30
    assert "number" not in repr(items)


def test_promotion_group_beyond_scan_limit_continues_on_next_page(
    context, populated_history, monkeypatch
):
    monkeypatch.setattr(history, "_MAX_SCANNED_ENTRIES", 12)
    assert [
        len(item.events) for item in read_all_pages(context, 9) if item.action == "retrain"
    ] == [
        8,
        12,
        10,
    ]


def test_history_route_lists_only_promotions(idle_client, populated_history):
    items = assert_success(idle_client.get("/models/m/history"))["items"]
    assert [item["action"] for item in items] == ["promote"] * 32
