"""Browser tests that each form stores exactly the values that it displayed."""

import csv

import pytest
from playwright.sync_api import expect

from tests.console.browser.helpers import (
    confirm_dialog,
    expect_toast,
    press_control,
    select_csv_file,
)
from tests.support.api import (
    SPAM,
    assert_success,
    classify_text,
    make_posts,
    send_feedback,
    train_model,
    upload_and_train,
    upload_samples,
)

CSV_ROWS = [["text", "label"], *([sample["text"], sample["label"]] for sample in make_posts())]


def get_role_select(page, column_index):
    return page.locator(f"[name='role:{column_index}']")


def wait_for_preview(page):
    expect(page.locator("#preview:not(.stale) h2").first).to_be_visible()


def submit_upload(page, expected_count):
    press_control(page, "Add only")
    expect(page.get_by_role("heading", name=f"{expected_count} samples")).to_be_visible()


def test_ambiguous_column_roles_are_resolved_in_the_form(page, api_client):
    page.goto("/console/new")
    rows = [[*row, "web" if index % 2 else "app"] for index, row in enumerate(CSV_ROWS[1:])]
    select_csv_file(page, "my export.csv", [["text", "first", "second"], *rows])
    expect(page.get_by_role("alert")).to_contain_text("not clear which column is the label")
    assert "label_column" not in page.locator("main").inner_text()
    press_control(page, "Use column “first” as the label")
    expect(page.get_by_text("200 rows:")).to_be_visible()
    get_role_select(page, 2).select_option("feature")
    expect(page.locator(".features").first).to_contain_text("app")
    submit_upload(page, 200)
    model = assert_success(api_client.get("/models/my-export"))
    assert model["shape"] == {"posts": True, "columns": ["second"], "sparse": False}
    assert model["labels"] == {"spam": 100, "ham": 100}


@pytest.mark.parametrize("order", [1, -1])
def test_upload_is_independent_of_option_selection_order(page, api_client, order):
    page.goto("/console/new")
    rows = [[index % 3, index % 2, index / 7, index % 4 // 2, index / 3] for index in range(40)]
    select_csv_file(
        page, f"order{order + 1}.csv", [["zone", "odd", "width", "pair", "depth"], *rows]
    )
    selections = [("role:0", "category"), ("header", "false"), ("role:1", "label")][::order]
    for field, value in [*selections, ("header", "true")]:
        wait_for_preview(page)
        page.locator("#file-options").evaluate("options => options.open = true")
        page.locator(f"[name='{field}']").select_option(value)
    expect(page.get_by_text("40 rows:")).to_be_visible()
    submit_upload(page, 40)
    model = assert_success(api_client.get(f"/models/order{order + 1}"))
    assert sorted(model["shape"]["columns"]) == ["depth", "pair", "width", "zone"]
    assert model["labels"] == {"0": 20, "1": 20}


@pytest.mark.parametrize(
    ("rows", "expected_detail"),
    [(CSV_ROWS[:50], "label"), ([CSV_ROWS[0], ["no label", ""], ["", "spam"]], "row")],
)
def test_invalid_file_does_not_create_a_model(page, api_client, rows, expected_detail):
    page.goto("/console/new")
    select_csv_file(page, "useless.csv", rows)
    expect(page.get_by_role("alert")).to_contain_text(expected_detail, ignore_case=True)
    expect(page.get_by_role("button", name="Add and train")).to_have_count(0)
    assert api_client.get("/models/useless").status_code == 404


def test_large_file_requires_a_new_preview_after_an_option_changes(page, api_client):
    page.goto("/console/new")
    rows = [[*row, f"board {index % 4}", "x" * 101_000] for index, row in enumerate(CSV_ROWS[1:])]
    select_csv_file(page, "large.csv", [["text", "label", "board", "signature"], *rows])
    expect(page.get_by_text("200 rows:")).to_be_visible()
    for change_option in (
        lambda: get_role_select(page, 2).select_option("label"),
        lambda: page.get_by_label("Model name").fill("boards"),
    ):
        change_option()
        expect(page.get_by_role("button", name="Add only")).to_be_hidden()
        press_control(page, "Read again")
        expect(page.locator("#preview .bars")).to_contain_text("board 3", use_inner_text=True)
        wait_for_preview(page)
    submit_upload(page, 200)
    assert assert_success(api_client.get("/models/boards"))["labels"] == {
        f"board {index}": 50 for index in range(4)
    }
    assert api_client.get("/models/large").status_code == 404


def test_new_model_upload_does_not_modify_an_existing_model(page, api_client):
    upload_samples(api_client, "train", make_posts(("a", "b")))
    page.goto("/console/new")
    select_csv_file(page, "train.csv", CSV_ROWS)
    expect(page.get_by_label("Model name")).to_have_value("train-2")
    upload_samples(api_client, "train-2", make_posts(("a", "b")))
    press_control(page, "Add only")
    expect_toast(page, "already")
    page.get_by_label("Model name").fill("train")
    press_control(page, "Call it train-3")
    wait_for_preview(page)
    submit_upload(page, 200)
    labels = [
        set(assert_success(api_client.get(f"/models/{name}"))["labels"])
        for name in ("train", "train-2", "train-3")
    ]
    assert labels == [{"a", "b"}, {"a", "b"}, {"spam", "ham"}]


def test_playground_classifies_the_selected_input_mode(page, api_client):
    rows = [
        {"features": {"size": index % 2 * 50 + index / 9}, "label": "ab"[index % 2]}
        for index in range(40)
    ]
    upload_samples(api_client, "sizes", rows)
    train_model(api_client, "sizes")
    page.goto("/console/models/sizes/try")
    predicted_label = page.locator("#prediction:not([inert]) .prediction bdi")
    page.get_by_label("Paste a row").check()
    page.get_by_label("A whole row").fill("52")
    press_control(page, "Classify")
    expect(predicted_label).to_have_text("b")
    page.get_by_label("Fill in the columns").check()
    expect(predicted_label).to_have_count(0)
    page.get_by_label("size").fill("2")
    press_control(page, "Classify")
    expect(predicted_label).to_have_text("a")
    page.get_by_label("size").fill("huge")
    press_control(page, "Classify")
    expect(page.get_by_role("alert")).to_contain_text("huge")
    expect(page.locator(".prediction")).to_have_count(0)


def test_disabled_blocking_persists_after_training_and_stale_form_submissions(page, api_client):
    upload_and_train(api_client, "gentle")
    assert_success(
        api_client.patch(
            "/models/gentle", json={"policy": {"flag": ["spam"], "max_wrong_blocks": 0.1}}
        )
    )
    assert classify_text(api_client, SPAM, "gentle")["action"] == "block"
    settings_page = page.context.new_page()
    stale_page = page.context.new_page()
    settings_page.goto("/console/models/gentle/settings")
    for tab in page, stale_page:
        tab.goto("/console/models/gentle/versions/1")
    page.bring_to_front()
    page.get_by_role("slider", name="Block threshold").press("End")
    expect(page.locator("[data-threshold=block]")).to_have_text("nothing is blocked")
    expect(page.locator("[data-action=block] td")).to_have_text(["0", "0"])
    press_control(page, "Save thresholds")
    expect_toast(page, "saved")
    settings_page.bring_to_front()
    press_control(settings_page, "Save unwanted labels")
    expect_toast(settings_page, "saved")
    stale_page.bring_to_front()
    stale_page.get_by_role("slider", name="Block threshold").press("ArrowRight")
    press_control(stale_page, "Save thresholds")
    expect_toast(stale_page, "Someone has changed this")
    train_model(api_client, "gentle", promote="always")
    assert classify_text(api_client, SPAM, "gentle")["action"] == "review"
    policy = assert_success(api_client.get("/models/gentle"))["policy"]
    assert (policy["block_at"], policy["max_wrong_blocks"]) == ("never", 0.1)


def test_relabel_requires_save_and_refreshes_counts(page, api_client):
    upload_samples(api_client, "counts")
    assert_success(api_client.patch("/models/counts", json={"auto_train": False}))
    send_feedback(api_client, "a needle", "spam", "counts", id="n", actor="site")
    page.goto("/console/models/counts/samples?label=spam")
    row = page.locator(".sample").first
    matches = page.locator("#matches strong")
    expect(matches).to_have_text("101 samples")
    row.get_by_label("Label").select_option("ham")
    assert assert_success(api_client.get("/models/counts/samples/n"))["label"] == "spam"
    press_control(row, "Save")
    expect(row).to_contain_text("Corrected by admin")
    expect(matches).to_have_text("100 samples")
    expect(page.locator("#label-filter")).to_contain_text("ham (101)")
    press_control(row, "Undo")
    expect(matches).to_have_text("101 samples")

    send_feedback(api_client, "a needle", "ham", "counts", id="n", actor="site")
    press_control(row, "Delete")
    page.keyboard.press("Escape")
    press_control(page, "Delete all 101")
    confirm_dialog(page)
    expect(page.locator("#toast.error")).to_be_visible()
    assert assert_success(api_client.get("/models/counts"))["samples"] == 201
    row.get_by_label("Label").select_option("ham")
    press_control(row, "Save")
    expect(row.get_by_role("alert")).to_contain_text("site")


def test_consecutive_confirmation_dialogs_resolve_independently(page, api_client):
    upload_samples(api_client, "asking")
    page.goto("/console/models/asking/samples?label=spam")
    expect(page.locator("#matches strong")).to_have_text("100 samples")
    page.evaluate("""() => {
        document.querySelector(".sample form[data-confirm]").requestSubmit();
        const dialog = document.getElementById("confirm");
        const closed = new Promise((resolve) => dialog.addEventListener("close", resolve));
        dialog.close();
        document.querySelector("#matches form").requestSubmit();
        return closed.then(() => null);
    }""")
    confirm_dialog(page)
    expect_toast(page, "Deleted")
    assert assert_success(api_client.get("/models/asking"))["samples"] == 100


def test_samples_are_searched_exported_and_deleted(page, api_client):
    other_samples = [{"text": f"hay {index}", "label": "ham"} for index in range(12_000)]
    upload_samples(
        api_client, "stack", [{"id": "a/1", "text": "the needle", "label": "spam"}, *other_samples]
    )
    page.goto("/console/models/stack/samples")
    press_control(page, "Older samples", "link")
    expect(page.locator("#samples li")).to_have_count(60)
    page.get_by_role("searchbox").fill("needle")
    press_control(page, "Search")
    expect(page.locator("#samples .post")).to_have_text(["the needle"])
    with page.expect_download() as download:
        press_control(page, "Export matches as CSV", "link")
    [row] = csv.DictReader(download.value.path().read_text("utf-8-sig").splitlines())
    assert (row["id"], row["label"]) == ("a/1", "spam")
    page.get_by_role("button", name="Delete", exact=True).click()
    page.locator("dialog .primary").click()
    expect(page.get_by_text("No sample matches.")).to_be_visible()
    expect(page.get_by_role("heading", name="12,000 samples")).to_be_visible()
    assert assert_success(api_client.get("/models/stack"))["samples"] == 12_000
