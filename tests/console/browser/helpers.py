"""User actions and API setup helpers for the browser tests."""

import csv
import io
import random
import string

import pytest
from playwright.sync_api import expect

from tests.support.api import assert_success, upload_and_train
from tests.support.processes import wait_until

LATENCY_MS = 400


def add_latency(page):
    """Add `LATENCY_MS` to every request of `page`, and return `page`."""
    if page.context.browser.browser_type.name != "chromium":
        pytest.skip("network emulation needs the Chrome DevTools Protocol")
    session = page.context.new_cdp_session(page)
    session.send("Network.enable")
    conditions = {"offline": False, "downloadThroughput": -1, "uploadThroughput": -1}
    session.send("Network.emulateNetworkConditions", conditions | {"latency": LATENCY_MS})
    return page


def make_distinct_texts(count):
    """Return `count` texts, no two of which are near-duplicates."""
    generator = random.Random(0)
    return [
        " ".join("".join(generator.choices(string.ascii_lowercase, k=6)) for _ in range(5))
        for _ in range(count)
    ]


def sign_in(page, key, base_url=""):
    page.goto(f"{base_url}/console/sign-in")
    page.get_by_label("Key").fill(key)
    page.keyboard.press("Enter")
    expect(page.get_by_role("button", name="Sign out")).to_be_visible()


def press_control(page, name, role="button"):
    """Activate a control with Enter, which bypasses the page's double-click filter."""
    page.get_by_role(role, name=name, exact=True).press("Enter")


def confirm_dialog(page):
    page.locator("dialog .primary").press("Enter")


def expect_toast(page, expected_text):
    expect(page.locator("#toast")).to_contain_text(expected_text)
    page.wait_for_load_state()
    page.keyboard.press("Escape")


def build_file_payload(name, content):
    return {"name": name, "mimeType": "application/octet-stream", "buffer": content}


def select_csv_file(page, name, rows):
    text = io.StringIO()
    csv.writer(text).writerows(rows)
    page.get_by_label("File of samples").set_input_files(
        build_file_payload(name, text.getvalue().encode())
    )


def classify_post(page, text):
    page.wait_for_url("**/try")
    page.get_by_role("textbox", name="Post", exact=True).fill(text)
    press_control(page, "Classify")
    expect(page.locator("#prediction:not([inert]) .prediction")).to_be_visible()


def press_keys(page, keys):
    """Press each of `keys`, and wait for its request to complete before the next."""
    for key in keys:
        page.keyboard.press(key)
        expect(page.locator("[aria-busy]")).to_have_count(0)


def get_feed_actions(api_client, name):
    """Return the latest action in the decision feed, by post ID."""
    feed = assert_success(api_client.get(f"/models/{name}/decisions?limit=1000"))["items"]
    return {entry["id"]: entry["action"] for entry in feed}


def create_key(api_client, name, role="moderate"):
    return assert_success(api_client.post("/keys", json={"name": name, "role": role}))


def get_pending_ids(api_client, name):
    items = assert_success(api_client.get(f"/models/{name}/review?kind=post&limit=1000"))["items"]
    return {item["id"] for item in items}


def enqueue_posts(api_client, name, texts):
    items = [{"text": text, "id": f"post-{index}"} for index, text in enumerate(texts)]
    assert_success(api_client.post("/classify/batch", json={"model": name, "items": items}))
    wait_until(lambda: len(get_pending_ids(api_client, name)) == len(texts))


def create_model_with_queue(api_client, name, texts):
    """Create a ham/spam model that queues every post, queue `texts`, and return the review URL."""
    upload_and_train(api_client, name)
    policy = {"flag": ["spam"], "review_at": 0, "block_at": "never"}
    settings = {"policy": policy, "review_queue": True, "auto_train": False}
    assert_success(api_client.patch(f"/models/{name}", json=settings))
    enqueue_posts(api_client, name, texts)
    return f"/console/models/{name}/review"


def get_corrections(api_client, name):
    """Return the label and actor of each correction, by sample ID."""
    samples = assert_success(api_client.get(f"/models/{name}/samples?order=newest&limit=1000"))[
        "items"
    ]
    return {
        sample["id"]: (sample["label"], sample["actor"])
        for sample in samples
        if sample["corrected"]
    }
