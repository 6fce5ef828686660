"""Browser tests that no review decision is lost or applied to a post that was not displayed."""

import pytest
from playwright.sync_api import expect

from tests.console.browser.helpers import (
    create_key,
    create_model_with_queue,
    get_corrections,
    get_pending_ids,
    make_distinct_texts,
    press_control,
    press_keys,
    sign_in,
)
from tests.support.api import SPAM, assert_success, classify_text
from tests.support.processes import wait_until

TEXTS = make_distinct_texts(12)
MOBILE_VIEWPORT = {"width": 360, "height": 640}
# Dispatches the second click of a double click in the worst case: right after the DOM is updated.
SECOND_CLICK_SCRIPT = """() => addEventListener("click", ({clientX, clientY, timeStamp}) => {
    const click = new MouseEvent("click", {clientX, clientY, bubbles: true, detail: 1});
    Object.defineProperty(click, "timeStamp", {value: timeStamp + 200});
    const dispatchClick = () =>
        document.elementFromPoint(clientX, clientY).dispatchEvent(click);
    addEventListener("decided", dispatchClick, {once: true});
}, {once: true, capture: true})"""


@pytest.mark.parametrize("gesture", ["click", "tap"])
def test_double_click_submits_one_decision(
    open_console, console_server, api_client, browser, gesture
):
    if gesture == "tap" and browser.browser_type.name != "chromium":
        pytest.skip("Playwright sends no taps over WebDriver BiDi")
    page = open_console(
        console_server.url, console_server.key, viewport=MOBILE_VIEWPORT, has_touch=gesture == "tap"
    )
    page.goto(create_model_with_queue(api_client, gesture, TEXTS))
    for index in 3, 4, 5:
        item = page.locator(".review-item").nth(index)
        item.evaluate("item => item.scrollIntoView({block: 'end'})")
        box = item.get_by_role("button", name="spam").bounding_box()
        position = {"x": box["x"] + box["width"] - 5, "y": box["y"] + box["height"] / 2}
        page.evaluate(SECOND_CLICK_SCRIPT)
        page.wait_for_timeout(500)  # Longer than a double click.
        (page.touchscreen.tap if gesture == "tap" else page.mouse.click)(**position)
        expect(item.locator(".decided")).to_be_visible()
        expect(page.locator("[aria-busy]")).to_have_count(0)
    assert set(get_corrections(api_client, gesture)) == {"post-3", "post-4", "post-5"}


def test_shortcut_applies_only_to_item_in_viewport(page, api_client):
    page.goto(create_model_with_queue(api_client, "scrolled", TEXTS))
    page.evaluate("scrollTo(0, document.body.scrollHeight)")
    current_item = page.locator(".review-item.current")
    expect(current_item).to_be_in_viewport()
    visible_index = TEXTS.index(current_item.locator(".post").inner_text())
    press_keys(page, "1")
    assert visible_index > 0
    assert set(get_corrections(api_client, "scrolled")) == {f"post-{visible_index}"}


def test_failed_decision_reopens_its_item_without_moving_the_focus(page, api_client):
    page.goto(create_model_with_queue(api_client, "refused", TEXTS[:3]))
    page.evaluate("window.originalFetch = fetch; window.fetch = () => Promise.reject(); 0")
    press_keys(page, "2")
    expect(page.locator(".review-item").first.get_by_role("alert")).to_contain_text(
        "cannot be reached"
    )
    page.evaluate("window.fetch = window.originalFetch; 0")
    expect(page.locator("#toast.error")).to_contain_text("not saved")
    press_keys(page, "k2")
    assert get_corrections(api_client, "refused") == {"post-0": ("spam", "admin")}


def test_undo_restores_queue_position_and_allows_a_new_decision(page, api_client):
    page.goto(create_model_with_queue(api_client, "undone", TEXTS[:3]))
    press_keys(page, "1u2")
    assert get_corrections(api_client, "undone") == {"post-0": ("spam", "admin")}
    expect(page.locator("#pending-count")).to_have_text("2")
    press_keys(page, "u")
    expect(page.locator("#pending-count")).to_have_text("3")
    page.reload()
    expect(page.locator(".review-item .post")).to_have_text(TEXTS[:3])


def test_duplicates_share_one_item_and_any_post_can_be_dismissed(page, api_client):
    review_url = create_model_with_queue(api_client, "copies", [" ", TEXTS[0], TEXTS[1]])
    classify_text(api_client, TEXTS[1], "copies", id="again")
    page.goto(review_url)
    expect(page.locator(".review-item").last).to_contain_text("2 copies")
    expect(page.locator(".review-item.current")).to_contain_text("This post is blank.")
    press_keys(page, "1xxux")
    expect(page.locator("#pending-count")).to_have_text("1")
    press_keys(page, "2")
    feed = assert_success(api_client.get("/models/copies/decisions"))["items"]
    expected_actions = {"post-0": None, "post-1": None, "post-2": "block", "again": "block"}
    assert {entry["id"]: entry["action"] for entry in feed} == expected_actions


def test_decision_on_stale_text_of_edited_post_is_rejected(page, api_client):
    page.goto(create_model_with_queue(api_client, "edited", TEXTS[:1]))
    classify_text(api_client, SPAM, "edited", id="post-0")
    wait_until(lambda: SPAM in api_client.get("/models/edited/review").text)
    press_keys(page, "1")
    expect(page.get_by_role("alert")).to_be_visible()
    assert (get_corrections(api_client, "edited"), get_pending_ids(api_client, "edited")) == (
        {},
        {"post-0"},
    )
    page.reload()
    expect(page.locator(".review-item .post")).to_have_text([SPAM])


@pytest.mark.parametrize("padding", ["\n" * 50, " thanks for the lovely recipe." * 300], ids=len)
def test_padded_post_displays_evidence_and_expands_to_full_text(page, api_client, padding):
    name = f"padded-{len(padding)}"
    text = f"Good morning!{padding} cheap casino chips{padding}"
    page.set_viewport_size(MOBILE_VIEWPORT)
    page.goto(create_model_with_queue(api_client, name, [text]))
    expect(page.locator(".review-item mark.red", has_text="casino")).to_be_in_viewport()
    press_keys(page, "2")
    page.goto(f"/console/models/{name}/samples")
    page.get_by_text("The whole post").click()
    full_text = page.locator(".full-text .post")
    assert full_text.text_content() == text
    assert full_text.evaluate("post => post.scrollHeight - post.clientHeight") <= 1


def test_page_detects_sign_in_with_another_key_in_another_tab(page, api_client):
    page.goto(create_model_with_queue(api_client, "tabs", TEXTS[:1]))
    sign_in(page.context.new_page(), create_key(api_client, "Second tab")["key"])
    expect(page.locator("#toast")).to_contain_text("Another tab has signed in")
    page.bring_to_front()
    press_control(page, "Reject as spam")
    expect(page.get_by_role("alert")).to_contain_text("signed in as 'Second tab'")
    assert get_corrections(api_client, "tabs") == {}


def test_revoked_session_redirects_to_sign_in(open_console, console_server, api_client):
    key = create_key(api_client, "Leaver")
    review_url = create_model_with_queue(api_client, "revoked", TEXTS[:1])
    page = open_console(console_server.url, key["key"])
    page.goto(review_url)
    samples_page = page.context.new_page()
    samples_page.goto("/console/models/revoked/samples")
    assert_success(api_client.delete(f"/keys/{key['id']}"))
    press_control(samples_page, "Export CSV", "link")
    expect(samples_page.get_by_role("heading", name="Sign in")).to_be_visible()
    page.bring_to_front()
    press_control(page, "Reject as spam")
    expect(page.locator("#toast")).to_contain_text("nothing was changed")
    page.get_by_label("Key").fill(console_server.key)
    page.keyboard.press("Enter")
    expect(page.locator(".review-item.current")).to_contain_text(TEXTS[0])
