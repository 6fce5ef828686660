"""End-to-end browser tests of the main workflows."""

import json
import shlex
import subprocess

from playwright.sync_api import expect

from tests.console.browser.helpers import (
    build_file_payload,
    classify_post,
    confirm_dialog,
    create_model_with_queue,
    enqueue_posts,
    expect_toast,
    get_pending_ids,
    press_control,
    press_keys,
    select_csv_file,
)
from tests.support.api import (
    HAM,
    SPAM,
    assert_success,
    classify_text,
    get_live_version,
    make_posts,
    train_model,
    upload_and_train,
)
from tests.support.processes import wait_until

SCRIPT_MARKUP = "<script>alert(1)</script><img src=x onerror=alert(2)>\"'"
UNSAFE_TEXTS = [
    SCRIPT_MARKUP,
    "\u202eمرحبا שלום",
    "👩‍👩‍👧🎉",
    "\x1b[2J\x1b]0;title\x07",
    "W" * 10_000,
]


def run_example_code(page, element_id):
    """Run the displayed curl command, and return its JSON output."""
    command = page.locator(f"#{element_id}").inner_text().replace("\\\n", "")
    arguments = [*shlex.split(command), "--noproxy", "*"]
    return json.loads(subprocess.run(arguments, check=True, capture_output=True).stdout)


def test_first_visit_creates_a_connected_model_that_learns_and_accepts_mapped_labels(
    page, api_client
):
    page.goto("/console/new")
    press_control(page, "Start this model")
    press_control(page, "Create the key")
    expect(page.locator("#classify-code")).to_contain_text(page.locator("#secret").inner_text())
    assert run_example_code(page, "classify-code")["action"] == "review"
    press_control(page.get_by_label("Model"), "Review", "link")
    press_control(page, "Reject as toxicity")
    wait_until(lambda: get_live_version(api_client, "forum") == 2)
    press_control(page, "Undo")
    press_control(page, "Overview", "link")
    expect(page.locator("#status")).to_contain_text("It starts to block after")
    press_control(page, "Try it", "link")
    classify_post(page, "shut up, you stupid idiot, nobody wants you here")
    expect(page.locator("#prediction .tag.large")).to_have_text("Review")
    expect(page.locator("#score")).to_contain_text("nothing is blocked")
    expect(page.locator("#prediction .bars .tag").first).to_contain_text("starter")
    assert assert_success(api_client.get("/models/forum"))["review_queue"]

    page.goto("/console/models/forum/upload")
    select_csv_file(
        page,
        "old.csv",
        [["text", "label"], *([*sample.values()] for sample in make_posts(("1", "0")))],
    )
    page.locator("[name='label:1']").select_option("spam")
    expect(page.locator("#preview:not(.stale)")).to_be_visible()
    page.locator("[name='label:0']").select_option("ok")
    press_control(page, "Add only")
    expect(page.get_by_role("heading", name="200 samples")).to_be_visible()
    assert assert_success(api_client.get("/models/forum"))["labels"] == {"spam": 100, "ok": 100}


def test_upload_train_review_and_rollback_workflow(page, api_client):
    page.goto("/console/new")
    page.get_by_role("button", name="comments.csv").click()
    expect(page.get_by_text("205 rows:")).to_be_visible()
    assert api_client.get("/models/comments").status_code == 404
    press_control(page, "Add and train")
    expect_toast(page, "Training has finished. Version 1 is live.")

    classify_post(page, "shut up, you idiot")
    expect(page.locator(".prediction")).to_contain_text("abusive")
    expect(page.locator(".highlighted mark", has_text="idiot")).to_be_visible()
    press_control(page, "Label as normal")
    wait_until(lambda: get_live_version(api_client, "comments") == 2)
    press_control(page, "Classify")
    expect(page.locator(".prediction")).to_have_text("normal 100%")

    press_control(page, "Settings", "link")
    page.wait_for_url("**/settings")
    page.get_by_label("Retrain after decisions").uncheck()
    page.get_by_label("Queue posts for review").check()
    press_control(page, "Save settings")
    expect(page.locator("#toast")).to_have_text("The settings are saved.")
    press_control(page, "Report", "link")
    page.wait_for_url("**/versions/2")
    page.get_by_label("abusive", exact=True).check()
    press_control(page, "Save unwanted labels")
    expect_toast(page, "saved")
    plot = page.locator(".plot .hit-area")
    plot.hover(position={"x": 5, "y": 50})
    page.mouse.down()
    plot.hover(position={"x": plot.bounding_box()["width"] / 4, "y": 50}, force=True)
    page.mouse.up()
    expect(page.locator("[data-threshold=review]")).to_have_text("25%")
    page.get_by_role("slider", name="Review threshold").press("Home")
    expect(page.locator("[data-action=allow] td")).to_have_text(["0", "0"])
    page.get_by_role("slider", name="Review threshold").press("ArrowRight")
    page.get_by_role("slider", name="Block threshold").fill("91")
    expect(page.locator("[aria-busy]")).to_have_count(0)
    displayed_counts = page.locator("[data-action] td").all_inner_texts()
    press_control(page, "Save thresholds")
    expect(page.locator("#toast")).to_have_text("The thresholds are saved.")
    thresholds = assert_success(api_client.get("/models/comments/versions/2"))["bands"]
    assert assert_success(api_client.get("/models/comments"))["policy"]["review_at"] == 0.01
    rows = [thresholds[action] for action in ("allow", "review", "block")]
    assert displayed_counts == [
        str(count) for row in rows for count in (row["posts"] - row["unwanted"], row["unwanted"])
    ]

    assert_success(
        api_client.patch("/models/comments", json={"policy": {"flag": ["abusive"], "review_at": 0}})
    )
    enqueue_posts(api_client, "comments", ["qqqq zzzz", "xxxx jjjj", "wwww kkkk"])
    press_control(page, "Review", "link")
    expect(page.locator(".review-item.current")).to_contain_text("qqqq zzzz")
    press_keys(page, "31uj2")
    stored_labels = [
        api_client.get(f"/models/comments/samples/post-{index}").json().get("label")
        for index in range(3)
    ]
    assert stored_labels == ["spam", None, "normal"]
    assert get_pending_ids(api_client, "comments") == {"post-1"}

    press_control(page, "Versions", "link")
    page.wait_for_url("**/versions")
    page.get_by_label("Reason for rolling back").fill("Too strict")
    press_control(page, "Roll back to version 1")
    confirm_dialog(page)
    expect(page.locator("#toast")).to_have_text("Version 1 is live again.")
    assert get_live_version(api_client, "comments") == 1
    press_control(page, "Make live")
    confirm_dialog(page)
    expect(page.locator("#toast")).to_have_text("Version 2 is live.")
    press_control(page, "History", "link")
    expect(page.get_by_text("Too strict")).to_be_visible()
    expect(page.get_by_text("Uploaded 205 samples from comments.csv")).to_be_visible()
    press_control(page, "Sign out")
    expect(page.get_by_role("heading", name="Sign in")).to_be_visible()


def test_version_is_imported_and_evaluated_on_a_file(page, api_client):
    upload_and_train(api_client, "source")
    export_file = build_file_payload(
        "source.bayesgate", api_client.get("/models/source/versions/1/export").content
    )
    for url, model_name in ("/console/models/source/versions", "source"), ("/console/new", "copy"):
        page.goto(url)
        page.get_by_text("Import a version").click()
        page.get_by_label("Exported version").set_input_files(export_file)
        if model_name == "copy":
            page.get_by_label("Name of the imported model").fill("copy")
        press_control(page, "Import")
        expect_toast(page, "The version is imported.")
        assert get_live_version(api_client, model_name) == 1
    press_control(page, "Evaluate on a file", "link")
    page.wait_for_url("**/evaluate")
    rows = [[SPAM, "spam"], [HAM, "ham"], [f"{HAM}!", "ham"], [f"{HAM}?", "spam"]]
    select_csv_file(page, "test.csv", [["text", "label"], *rows])
    expect(page.locator(".metric-value").first).to_have_text("75%")
    assert assert_success(api_client.get("/models/copy"))["samples"] == 0


def test_rule_is_added_reported_in_prediction_and_removed(page, api_client):
    create_model_with_queue(api_client, "ruled", [])
    page.goto("/console/models/ruled/rules")
    assert_success(
        api_client.put(
            "/models/ruled/rules", json={"rules": [{"word": "theirs", "action": "review"}]}
        )
    )
    page.get_by_label("Then").select_option("block")
    page.get_by_label("One on each line").fill("lovely recipe\n\nsecond")
    press_control(page, "Add rules")
    expect(page.get_by_role("heading", name="3 rules")).to_be_visible()
    press_control(page, "Try it", "link")
    classify_post(page, HAM)
    expect(page.locator("#prediction")).to_contain_text("The rule to block lovely recipe decided")
    page.goto("/console/models/ruled/rules?q=LOVELY")
    press_control(page, "Remove")
    confirm_dialog(page)
    expect(page.get_by_role("heading", name="2 rules")).to_be_visible()
    assert classify_text(api_client, HAM, "ruled")["action"] == "review"


def test_key_secret_is_displayed_once_and_key_is_revoked(page, console_server):
    page.goto("/console/keys")
    page.get_by_label("Name").fill(SCRIPT_MARKUP)
    press_control(page, "Create key")
    headers = {"Authorization": f"Bearer {page.locator('#secret').inner_text()}"}
    assert console_server.client.get("/models", headers=headers).status_code == 200
    press_control(page.get_by_role("listitem").filter(has_text=SCRIPT_MARKUP), "Revoke")
    confirm_dialog(page)
    expect(page.locator("#toast")).to_have_text("The key is revoked.")
    expect(page.locator("#secret")).to_have_count(0)
    assert console_server.client.get("/models", headers=headers).status_code == 401


def test_highlight_offsets_are_correct_after_non_bmp_characters(page, console_server):
    upload_and_train(console_server.client, "marks", algorithm="multinomial")
    page.goto("/console/models/marks/try")
    text = "👩‍👩‍👧🎉 𝒳 <b>\ncheap 🎉🎉 recipe"
    classify_post(page, text)
    expect(page.locator(".highlighted mark")).to_have_text(["cheap", "recipe"])
    assert page.locator(".highlighted").text_content() == text


def test_unsafe_text_is_escaped_and_fits_mobile_viewport(page, console_server):
    def assert_page_is_safe():
        assert page.locator("main script, main img").count() == 0
        assert page.evaluate("document.documentElement.scrollWidth") <= 360, page.url

    api_client = console_server.client
    labels = [text[:256] for text in UNSAFE_TEXTS]
    page.set_viewport_size({"width": 360, "height": 740})
    page.goto("/console/new")
    pairs = zip(UNSAFE_TEXTS, labels, strict=True)
    rows = [[f"{text} {index}", label] for text, label in pairs for index in range(5)]
    file_name = "".join(UNSAFE_TEXTS) + ".csv"
    select_csv_file(page, file_name, [["text", "label"], *rows])
    expect(page.get_by_text("25 rows:")).to_be_visible()
    assert page.locator("#file-name").text_content() == file_name
    assert_page_is_safe()
    page.get_by_label("Model name").fill("hostile")
    press_control(page, "Add and train")
    classify_post(page, " ".join(UNSAFE_TEXTS))
    expect(page.locator(".highlighted")).to_contain_text(
        f"{SCRIPT_MARKUP} {UNSAFE_TEXTS[1]} {UNSAFE_TEXTS[2]} ␛[2J"
    )
    assert_page_is_safe()

    policy = {"flag": [SCRIPT_MARKUP], "review_at": 0, "block_at": "never"}
    settings = {"policy": policy, "review_queue": True, "auto_train": False}
    assert_success(api_client.patch("/models/hostile", json=settings))
    train_model(api_client, "hostile", promote="never")
    enqueue_posts(api_client, "hostile", UNSAFE_TEXTS)
    assert_success(api_client.patch("/models/hostile", json={"shadow_version": 2}))
    paths = "/samples /uploads /rules /versions /versions/1 /versions/2 /history /settings /connect"
    for path in ["", *paths.split(), "/../..", "/review"]:
        page.goto(f"/console/models/hostile{path}")
        assert_page_is_safe()
    expect(page.locator(".review-item .post").first).to_have_text(SCRIPT_MARKUP)
    press_keys(page, "12345")
    wait_until(lambda: not get_pending_ids(api_client, "hostile"))
    samples = [
        assert_success(api_client.get(f"/models/hostile/samples/post-{index}"))
        for index in range(5)
    ]
    assert [sample["text"] for sample in samples] == UNSAFE_TEXTS
    assert {sample["label"] for sample in samples} == set(labels)
