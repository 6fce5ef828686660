"""Browser tests that decisions on a multi-label model store whole label sets."""

from playwright.sync_api import expect

from tests.console.browser.helpers import (
    classify_post,
    enqueue_posts,
    expect_toast,
    get_feed_actions,
    make_distinct_texts,
    press_control,
    press_keys,
)
from tests.support.api import assert_success

MODEL_URL = "/console/models/sets"


def apply_labels(container, labels):
    container.get_by_text("Several labels").click()
    for label in labels:
        container.get_by_role("checkbox", name=label).check()
    press_control(container, "Apply these labels")


def test_label_sets_are_applied_in_review_samples_and_playground(slow_page, api_client):
    def get_labels(sample_id):
        return assert_success(api_client.get(f"/models/sets/samples/{sample_id}"))["labels"]

    page = slow_page
    model = {"name": "sets", "starters": ["insult", "threat"], "review_queue": True}
    assert_success(api_client.post("/models", json=model))
    settings = {"policy": {"review_at": 0}, "auto_train": False}
    assert_success(api_client.patch("/models/sets", json=settings))
    enqueue_posts(api_client, "sets", make_distinct_texts(3))
    page.goto(f"{MODEL_URL}/review")
    item = page.locator(".review-item").first
    apply_labels(item, [])
    expect_toast(page, "at least one label")
    item.get_by_text("Several labels").click()
    apply_labels(item, ["insult", "threat"])
    expect(item).to_contain_text("Rejected as insult, threat.")
    press_keys(page, "sjs")
    apply_labels(page.locator("#bulk-decisions"), ["insult", "threat"])
    expect(page.get_by_text("Rejected 2 posts as insult, threat.")).to_be_visible()
    assert list(get_feed_actions(api_client, "sets").values()) == ["block"] * 3
    assert get_labels("post-0") == get_labels("post-2") == ["insult", "threat"]

    page.goto(f"{MODEL_URL}/samples")
    row = page.locator(".sample").last
    row.get_by_role("checkbox", name="threat").uncheck()
    press_control(row, "Save")
    expect(row).to_contain_text("Relabelled.")
    assert get_labels("post-0") == ["insult"]
    press_control(row, "Undo")
    expect(row.get_by_role("checkbox", name="threat")).to_be_checked()
    assert get_labels("post-0") == ["insult", "threat"]

    page.goto(f"{MODEL_URL}/try")
    classify_post(page, "what a fine morning it is for a long walk")
    apply_labels(page.locator("#prediction"), ["insult", "threat"])
    expect(page.get_by_text("Labelled as insult, threat.")).to_be_visible()
    press_control(page, "Classify")
    expect(page.locator(".prediction bdi")).to_have_text("insult, threat")
    for path in "", "/versions/1", "/settings", "/history", "/rules":
        assert page.goto(MODEL_URL + path).status == 200
