"""Browser tests on a slow connection, of the actions that could mislabel or lose data."""

from playwright.sync_api import expect

from tests.console.browser.helpers import (
    LATENCY_MS,
    add_latency,
    build_file_payload,
    confirm_dialog,
    create_model_with_queue,
    expect_toast,
    get_corrections,
    get_feed_actions,
    get_pending_ids,
    make_distinct_texts,
    press_control,
    press_keys,
    select_csv_file,
)
from tests.support.api import (
    HAM,
    SPAM,
    assert_success,
    classify_text,
    make_posts,
    send_feedback,
    train_model,
    upload_and_train,
    upload_samples,
)
from tests.support.processes import wait_until

TEXTS = make_distinct_texts(60)
SPAM_WAVE = [
    f"Win {index} cheap casino chips today at https://scam.example" for index in range(240)
]


def type_keys(page, keys):
    """Press `keys` without waiting for a response, then wait for every request."""
    page.keyboard.type(keys)
    expect(page.locator("[aria-busy]")).to_have_count(0)


def get_model(api_client, name):
    return assert_success(api_client.get(f"/models/{name}"))


def test_fast_keys_apply_in_order_to_the_displayed_posts(slow_page, api_client):
    slow_page.goto(create_model_with_queue(api_client, "fast", TEXTS[:6]))
    type_keys(slow_page, "2211u2")
    labels = {name: label for name, (label, _) in get_corrections(api_client, "fast").items()}
    assert labels == {"post-0": "spam", "post-1": "spam", "post-2": "ham", "post-3": "spam"}
    expect(slow_page.locator(".current .post")).to_have_text(TEXTS[4])
    durations = slow_page.evaluate(
        "performance.getEntriesByType('resource').filter(entry => entry.name.endsWith('/decide'))"
        ".map(entry => entry.duration)"
    )
    assert min(durations) >= 0.9 * LATENCY_MS

    slow_page.keyboard.type("11")
    slow_page.keyboard.press("Enter")  # Follows the link to the next page, before either response.
    expect(slow_page.get_by_text("Nothing to review")).to_be_visible()
    assert len(get_corrections(api_client, "fast")) == 6


def test_keys_past_the_last_post_do_not_relabel_samples(slow_page, api_client):
    upload_samples(api_client, "past", [{"text": "buy cheap pills now today", "label": "ham"}])
    slow_page.goto(create_model_with_queue(api_client, "past", TEXTS[:1]))
    type_keys(slow_page, "2222")
    assert set(get_corrections(api_client, "past")) == {"post-0"}
    press_control(slow_page, "Possibly mislabelled samples", "link")
    expect(slow_page.locator(".review-item .post")).to_have_text(["buy cheap pills now today"])


def test_reloading_a_decided_last_page_shows_earlier_pending_posts(slow_page, api_client):
    slow_page.goto(create_model_with_queue(api_client, "last", TEXTS[:26]))
    press_control(slow_page, "Next page", "link")
    expect(slow_page.locator(".review-item.current .post")).to_have_text(TEXTS[25])
    press_keys(slow_page, "1")
    slow_page.reload()
    expect(slow_page.locator(".review-item")).to_have_count(25)


def test_backlog_of_300_posts_with_a_spam_wave_takes_61_decisions(page, api_client):
    texts = [*TEXTS[:10], *SPAM_WAVE[:120], *TEXTS[10:], *SPAM_WAVE[120:]]
    page.goto(create_model_with_queue(api_client, "backlog", texts))
    group = page.locator(".review-item", has_text="240 similar posts")
    expect(group.locator(".post-previews li")).to_have_count(3)
    decision_count = 0
    while posts := page.locator(".item-content > .post").all_inner_texts():
        expect(page.locator(".review-item.current")).to_be_visible()
        type_keys(page, "".join("2" if "casino" in post else "1" for post in posts))
        decision_count += len(posts)
        with page.expect_navigation():
            page.keyboard.press("Enter")
    assert decision_count == 61
    assert get_feed_actions(api_client, "backlog") == {
        f"post-{index}": "block" if "casino" in text else "allow"
        for index, text in enumerate(texts)
    }
    assert len(get_corrections(api_client, "backlog")) == 63


def test_selection_and_search_are_decided_and_undone_in_bulk(slow_page, api_client):
    page = slow_page
    page.goto(create_model_with_queue(api_client, "bulk", [*TEXTS[:3], *SPAM_WAVE[:40]]))
    bulk_panel = page.locator("#bulk-decisions")
    type_keys(page, "sjjs")
    press_control(bulk_panel, "Approve as ham")
    expect(bulk_panel).to_contain_text("Approved 2 posts as ham.")
    expect(page.locator("#pending-count")).to_have_text("41")
    assert get_feed_actions(api_client, "bulk") == {"post-0": "allow", "post-2": "allow"}
    press_keys(page, "u")
    assert len(get_pending_ids(api_client, "bulk")) == 43

    press_keys(page, "jjj1s")  # Neither the key nor a selection approves the group's hidden posts.
    press_control(bulk_panel, "Approve as ham")
    expect_toast(page, "posts that are not shown")
    assert len(get_pending_ids(api_client, "bulk")) == 43

    page.get_by_role("searchbox").fill("casino")
    press_control(page, "Search")
    expect(page.get_by_label("Select all 40 posts found")).to_be_visible()
    press_control(page, "See all 40", "link")
    expect(page.locator(".review-item")).to_have_count(25)
    page.wait_for_load_state()
    press_keys(page, "1")
    page.get_by_label("Select all 40 posts in this group").check()
    classify_text(api_client, SPAM_WAVE[99], "bulk", id="unseen")
    press_control(bulk_panel, "Reject as spam")
    expect(bulk_panel).to_contain_text("Rejected 39 posts as spam.")
    assert get_pending_ids(api_client, "bulk") == {"post-0", "post-1", "post-2", "unseen"}


def test_rule_change_asks_first_and_offers_to_reject_its_matches(slow_page, api_client):
    page = slow_page
    create_model_with_queue(api_client, "ruled", [TEXTS[0], *SPAM_WAVE[:30]])
    rules = [{"word": "casino", "action": "review"}]
    assert_success(api_client.put("/models/ruled/rules", json={"rules": rules}))
    page.goto("/console/models/ruled/rules")
    page.get_by_label("Then").select_option("block")
    page.get_by_label("One on each line").fill("Casino")
    press_control(page, "Add rules")
    expect(page.locator("dialog")).to_contain_text("already a rule for 'casino' (review)")
    assert assert_success(api_client.get("/models/ruled/rules"))["rules"] == rules
    confirm_dialog(page)
    expect_toast(page, "saved")
    expect(page.locator("#rule-matches")).to_contain_text("30 pending posts")
    press_control(page, "Reject as spam")
    expect(page.get_by_text("Rejected 30 posts as spam.")).to_be_visible()
    assert get_pending_ids(api_client, "ruled") == {"post-0"}


def test_author_is_looked_up_erased_and_recorded_in_history(slow_page, api_client):
    page = slow_page
    create_model_with_queue(api_client, "erased", TEXTS[:1])
    send_feedback(api_client, TEXTS[1], "ham", "erased", author="u77")
    for index in 2, 3:
        classify_text(api_client, TEXTS[index], "erased", id=f"own-{index}", author="u77")
    page.goto("/console/models/erased/samples?q=u77")
    press_control(page, "See everything that they wrote", "link")
    expect(page.locator(".post")).to_have_text([TEXTS[2], TEXTS[3], TEXTS[1]])
    press_control(page, "Erase all 3")
    expect(page.locator("dialog")).to_contain_text("Erase 1 sample, with 2 pending posts?")
    confirm_dialog(page)
    expect_toast(page, "Deleted")
    assert get_pending_ids(api_client, "erased") == {"post-0"}

    page.goto("/console/models/erased/samples")
    press_control(page.locator(".sample").first, "Delete")
    confirm_dialog(page)
    expect_toast(page, "Deleted")
    page.goto("/console/models/erased/history")
    expect(page.locator("main strong", has_text="Deleted")).to_have_text(
        ["Deleted 1 sample", "Deleted 1 sample and 2 pending posts of one author"]
    )


def test_undone_relabel_restores_the_actor_and_undo_by_actor_states_its_effect(
    slow_page, api_client
):
    page = slow_page
    create_model_with_queue(api_client, "actors", TEXTS[:1])
    decision = {"id": "post-0", "label": "ham", "actor": "Ann"}
    assert_success(api_client.post("/models/actors/feedback", json=decision))
    page.goto("/console/models/actors/samples?actor=Ann")
    page.get_by_label("Label", exact=True).select_option("spam")
    press_control(page, "Save")
    press_control(page, "Undo")
    expect(page.locator(".sample")).to_contain_text("Corrected by Ann")
    assert get_corrections(api_client, "actors") == {"post-0": ("ham", "Ann")}
    page.reload()
    press_control(page, "Undo all 1")
    expect(page.locator("dialog")).to_contain_text("1 decided post will be pending again")
    confirm_dialog(page)
    expect_toast(page, "Undone")
    assert get_pending_ids(api_client, "actors") == {"post-0"}


def test_file_labels_are_mapped_for_upload_and_evaluation_with_stable_menus(slow_page, api_client):
    page = slow_page
    upload_and_train(api_client, "mapped")
    rows = [["text", "label"], [f"{SPAM}!", "1"], [f"{HAM}!", "0"], [f"{HAM}?", "0"], [HAM, "spam"]]
    menus = page.locator("[name^='label:']")
    for path in "versions/1/evaluate", "upload":
        page.goto(f"/console/models/mapped/{path}")
        select_csv_file(page, "numbers.csv", rows)
        for file_label, model_label in ("0", "ham"), ("1", "spam"):
            expect(page.get_by_role("alert")).to_contain_text("labels that the model lacks")
            page.locator(f"[name='label:{file_label}']").select_option(model_label)
            expect(page.locator("#preview:not(.stale)")).to_be_visible()
            names = menus.evaluate_all("menus => menus.map(menu => menu.name)")
            assert names == ["label:0", "label:1", "label:spam"]
        if "evaluate" in path:
            expect(page.locator(".metric-value").first).to_have_text("75%")
    press_control(page, "Add only")
    page.wait_for_url("**/samples")
    assert get_model(api_client, "mapped")["labels"].keys() == {"spam", "ham"}


def test_imported_version_labels_are_mapped_without_changing_its_scores(slow_page, api_client):
    page = slow_page
    upload_and_train(api_client, "target")
    upload_samples(api_client, "numbered", make_posts(("1", "0")))
    train_model(api_client, "numbered")
    assert_success(api_client.patch("/models/numbered", json={"policy": {"flag": ["1"]}}))
    export = api_client.get("/models/numbered/versions/1/export?settings=true").content
    page.goto("/console/models/target/versions")
    page.get_by_text("Import a version").click()
    page.get_by_label("Exported version").set_input_files(build_file_payload("v.bayesgate", export))
    page.get_by_label("When the import goes live").select_option("yes")
    press_control(page, "Import")
    page.locator("[name='label:0']").select_option("spam")
    page.locator("[name='label:1']").select_option("spam")
    press_control(page, "Import")
    expect_toast(page, "cannot merge labels")
    page.locator("[name='label:0']").select_option("ham")
    press_control(page, "Import")
    expect_toast(page, "imported")
    original = classify_text(api_client, SPAM, "numbered")
    imported = classify_text(api_client, SPAM, "target")
    assert (imported["version"], imported["label"]) == (2, "spam")
    assert imported["score"] == original["score"]


def test_only_the_moved_threshold_is_saved(slow_page, api_client):
    upload_and_train(api_client, "young")
    for moved, other in ("review", "block"), ("block", "review"):
        policy = {"flag": ["spam"], "review_at": None, "block_at": None}
        assert_success(api_client.patch("/models/young", json={"policy": policy}))
        slow_page.goto("/console/models/young/versions/1")
        slow_page.get_by_role("slider", name=f"{moved} threshold").press("ArrowLeft")
        press_control(slow_page, "Save thresholds")
        expect_toast(slow_page, "saved")
        policy = get_model(api_client, "young")["policy"]
        assert (type(policy[f"{moved}_at"]), policy[f"{other}_at"]) == (float, None)


def test_switching_off_the_queue_asks_with_the_post_count(slow_page, api_client):
    page = slow_page
    create_model_with_queue(api_client, "unticked", TEXTS[:3])
    page.goto("/console/models/unticked/settings")
    page.get_by_label("Queue posts for review").uncheck()
    press_control(page, "Save settings")
    expect(page.locator("dialog")).to_contain_text("This erases 3 pending posts")
    page.keyboard.press("Escape")
    expect(page.locator("[aria-busy]")).to_have_count(0)
    assert len(get_pending_ids(api_client, "unticked")) == 3
    press_control(page, "Save settings")
    expect(page.locator("dialog")).to_be_visible()
    confirm_dialog(page)
    expect_toast(page, "saved")
    page.goto("/console/models/unticked/history")
    expect(page.get_by_text("Erased 3 pending posts")).to_be_visible()


def test_touch_moves_no_threshold_and_shows_the_figures_of_a_day(
    open_console, console_server, api_client
):
    viewport = {"width": 360, "height": 640}
    page = add_latency(
        open_console(console_server.url, console_server.key, viewport=viewport, has_touch=True)
    )
    create_model_with_queue(api_client, "touched", TEXTS[:2])
    page.goto("/console/models/touched/versions/1")
    page.locator(".plot .hit-area").scroll_into_view_if_needed()
    box = page.locator(".plot .hit-area").bounding_box()
    initial_values = page.locator("[data-threshold]").all_inner_texts()
    session = page.context.new_cdp_session(page)
    for step, event_type in enumerate(["touchStart", *["touchMove"] * 5]):
        point = {"x": box["x"] + 60 + step, "y": box["y"] + 100 - 8 * step}
        session.send("Input.dispatchTouchEvent", {"type": event_type, "touchPoints": [point]})
    session.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})
    assert page.locator("[data-threshold]").all_inner_texts() == initial_values

    wait_until(lambda: api_client.get("/models/touched/stats").json()["days"][-1]["posts"])
    page.goto("/console/models/touched?days=7")
    page.locator(".daily").first.locator("g").last.tap()
    expect(page.locator(".day-figures").first).to_contain_text("0 allowed, 2 sent to review")
