"""Browser tests of settings that must survive other changes, and of recovery from failures."""

from playwright.sync_api import expect

from tests.console.browser.helpers import (
    confirm_dialog,
    create_model_with_queue,
    expect_toast,
    press_control,
)
from tests.support.api import assert_success
from tests.support.processes import wait_until
from tests.support.webhook_receiver import run_webhook_receiver


def test_clearing_last_flagged_label_keeps_other_policy_fields(page, api_client):
    create_model_with_queue(api_client, "toggled", ["a fine thing to read"])
    original_policy = assert_success(api_client.get("/models/toggled"))["policy"]
    page.goto("/console/models/toggled/settings")
    for is_flagged in (False, True):
        page.locator("[name=flag][value=spam]").set_checked(is_flagged)
        press_control(page, "Save unwanted labels")
        expect_toast(page, "saved")
    assert assert_success(api_client.get("/models/toggled"))["policy"] == original_policy


def test_removed_rules_are_restored_from_history(page, api_client):
    assert_success(api_client.post("/models", json={"name": "restored"}))
    rules = [{"word": "<b>casino</b>", "action": "block"}]
    for new_rules in (rules, []):
        assert_success(api_client.put("/models/restored/rules", json={"rules": new_rules}))
    page.goto("/console/models/restored/history")
    expect(page.get_by_text("Removed: <b>casino</b> (block)")).to_be_visible()
    press_control(page, "Restore rules")
    confirm_dialog(page)
    expect_toast(page, "undone")
    assert assert_success(api_client.get("/models/restored/rules"))["rules"] == rules


def test_webhook_entry_is_skipped_and_delivery_is_resumed(page, api_client):
    create_model_with_queue(api_client, "hooked", ["a fine thing to read", "another fine thing"])
    with run_webhook_receiver() as receiver:
        receiver.status = 410
        assert_success(api_client.patch("/models/hooked", json={"webhook": receiver.webhook}))
        for post_id in ("post-0", "post-1"):
            body = {"id": post_id, "label": "ham"}
            assert_success(api_client.post("/models/hooked/feedback", json=body))
        wait_until(lambda: api_client.get("/models/hooked").json()["webhook"]["disabled"])
        receiver.status = 204
        page.goto("/console/models/hooked/settings")
        press_control(page, "Skip this decision")
        expect(page.locator("dialog")).to_contain_text("post-0")
        confirm_dialog(page)
        expect_toast(page, "skipped")
        press_control(page, "Retry now")
        wait_until(lambda: receiver.accepted_ids == ["post-1"])
    history_page = page.context.new_page()  # A reload of `page` could interrupt the navigation.
    history_page.goto("/console/models/hooked/history")
    expect(history_page.get_by_text("Skipped a webhook delivery")).to_be_visible()
