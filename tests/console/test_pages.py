import html
import json
import re

import pytest

from bayesgate.services.samples import queries
from tests.console.helpers import crawl_pages, extract_links, on_both_databases
from tests.support.api import (
    HAM,
    SPAM,
    assert_success,
    classify_text,
    get_live_version,
    make_posts,
    send_feedback,
    train_model,
    upload_and_train,
    upload_samples,
)
from tests.support.processes import wait_until

MODEL_URL = "/console/models/m"


@on_both_databases
def test_search_scans_bounded_rows_per_page_and_returns_every_match(
    client, admin_browser, monkeypatch
):
    texts = [f"{'needle' if index < 40 or index == 150 else 'hay'} {index}" for index in range(200)]
    upload_samples(client, samples=[{"text": text, "label": "a"} for text in texts])
    monkeypatch.setattr(queries, "MAX_SCANNED_ROWS", 40)
    matches_by_page = []
    url = f"{MODEL_URL}/samples?q=NEEDLE"
    while url:
        page = admin_browser.get(url)
        matches_by_page.append(re.findall(r"needle \d+", page.text))
        url = next((link for link in extract_links(page) if "cursor=" in link), None)
    assert [len(matches) for matches in matches_by_page] == [0, 1, 0, 0, 30, 10]
    assert [text for matches in matches_by_page for text in matches] == [
        text for text in texts[::-1] if "needle" in text
    ]


def test_every_page_renders_for_version_without_metrics(client, admin_browser):
    upload_samples(client, samples=[{"text": "good", "label": "a"}, {"text": "bad", "label": "b"}])
    assert "Nothing is live" in admin_browser.get(MODEL_URL).text
    assert [train_model(client)["metrics"] for _ in range(2)] == [None, None]
    assert_success(client.patch("/models/m", json={"policy": {"flag": ["b"]}}))
    assert (
        "too few samples to measure" in crawl_pages(admin_browser)[f"{MODEL_URL}/versions/1"].text
    )


def test_page_size_is_bounded_with_1000_labels(client, admin_browser):
    samples = [
        {"text": f"w{index} x{variant}", "label": f"l{index}"}
        for index in range(1000)
        for variant in range(2)
    ]
    upload_samples(client, samples=samples)
    train_model(client, algorithm="multinomial", evaluation={"folds": 2})
    pages = [page for url, page in crawl_pages(admin_browser).items() if "export" not in url]
    response = admin_browser.post(f"{MODEL_URL}/try", data={"text": "w7"})
    pages.append(response)
    assert max(len(page.text) for page in pages) < 250_000
    assert response.text.count(" data-label>") == 3
    assert "label=l999" in admin_browser.get(f"{MODEL_URL}/versions/1?label=l999").text


def test_table_with_2000_columns_is_uploaded_rendered_and_classified(client, admin_browser):
    rows = [[f"c{index}" for index in range(2000)] + ["label"]]
    rows += [
        [str(row % 2 * 10 + (row + index) % 3) for index in range(2000)] + ["ab"[row % 2]]
        for row in range(8)
    ]
    file = "\n".join(map(",".join, rows))
    preview = admin_browser.post("/console/new/reading?model=m", content=file).text
    assert preview.count('name="role:') == 60
    options = {"new": "yes", "role:0": "ignore", "role:1": "feature"}
    admin_browser.post(f"{MODEL_URL}/upload", params=options, content=file).raise_for_status()
    assert len(train_model(client, algorithm="gaussian")["shape"]["columns"]) == 1999
    assert (
        max(
            len(page.text)
            for url, page in crawl_pages(admin_browser).items()
            if "export" not in url
        )
        < 100_000
    )
    response = admin_browser.post(f"{MODEL_URL}/try", data={"row": ",".join(["11"] * 1999)})
    assert '"prediction"><bdi>b<' in response.text


@pytest.mark.parametrize("has_column_names", [True, False])
def test_playground_correction_preserves_feature_types(client, admin_browser, has_column_names):
    def build_features(index):
        values = [index + 0.5, f"00{index % 2}", index % 2 == 0]
        return (
            dict(zip(("age", "code", "new"), values, strict=True)) if has_column_names else values
        )

    samples = [
        {"text": f"w{index % 2}", "features": build_features(index), "label": index % 2}
        for index in range(20)
    ]
    upload_samples(client, samples=samples)
    train_model(client)
    assert admin_browser.get(f"{MODEL_URL}/try").text.count('name="cell"') == 3
    response = admin_browser.post(
        f"{MODEL_URL}/try", data={"text": "w1", "cell": ["3.50", "001", "FALSE"]}
    )
    item = html.unescape(re.search(r'name="input" value="(.*?)"', response.text)[1])
    correction = assert_success(
        admin_browser.post(f"{MODEL_URL}/corrections", data={"input": item, "label": "0"})
    )
    sample = assert_success(client.get(f"/models/m/samples/{correction['id']}"))
    assert (sample["text"], sample["features"], sample["actor"]) == (
        "w1",
        build_features(3),
        "admin",
    )


def test_suspected_label_error_leaves_queue_on_decision_and_returns_on_undo(client, admin_browser):
    def get_review_refs():
        return re.findall(
            r'name="ref" value="(.*?)"', admin_browser.get(f"{MODEL_URL}/review?kind=sample").text
        )

    upload_samples(
        client, samples=[*make_posts(), {"text": "buy cheap pills now today", "label": "ham"}]
    )
    train_model(client)
    assert_success(client.patch("/models/m", json={"auto_train": False}))
    original_refs = get_review_refs()
    correction = assert_success(
        admin_browser.post(
            f"{MODEL_URL}/review/decide", data={"ref": original_refs, "label": "spam"}
        )
    )
    assert (get_review_refs(), assert_success(client.get("/models/m"))["labels"]) == (
        [],
        {"spam": 101, "ham": 100},
    )
    assert_success(
        admin_browser.post(f"{MODEL_URL}/corrections/undo", data={"id": correction["id"]})
    )
    assert get_review_refs() == original_refs


def test_review_page_limits_total_text_length(client, admin_browser):
    upload_and_train(client)
    policy = {"flag": ["spam"], "review_at": 0, "block_at": "never"}
    assert_success(client.patch("/models/m", json={"policy": policy, "review_queue": True}))
    for word in "one", "two", "three":
        classify_text(client, f"{word} {HAM} " * 2000)
    page = admin_browser.get(f"{MODEL_URL}/review").text
    assert (page.count("<article"), 'data-count="3"' in page) == (2, True)


def test_train_form_applies_options_and_redirects_to_job_result(client, admin_browser):
    def train_and_open_result(**options):
        job_url = admin_browser.post(f"{MODEL_URL}/train", data=options).headers["location"]
        progress_url = f"/console/jobs/{job_url.rpartition('/')[2]}"
        wait_until(lambda: admin_browser.get(progress_url).json()["finished"])
        return admin_browser.get(job_url, follow_redirects=True)

    upload_samples(client)
    assert train_and_open_result(algorithm="", priors="").url.path == f"{MODEL_URL}/try"
    assert "Not made live." in train_and_open_result(priors="uniform", promote="never").text
    assert assert_success(client.get("/models/m/versions/2"))["options"]["priors"] == "uniform"
    assert "Training failed" in train_and_open_result(algorithm="gaussian").text


def test_rollback_with_stale_target_is_rejected(client, admin_browser):
    upload_and_train(client)
    train_model(client)
    train_model(client)
    statuses = [
        admin_browser.post(f"{MODEL_URL}/rollback", data={"to": 2}).status_code for _ in range(2)
    ]
    assert (statuses, get_live_version(client)) == ([204, 409], 2)


def extract_original_values(page, route):
    """Return the `shown` field of the settings form that posts to `route`."""
    pattern = rf'settings/{route}".*?name="shown" value="(.*?)"'
    return {"shown": html.unescape(re.search(pattern, page.text, re.DOTALL)[1])}


def test_settings_form_preserves_concurrent_updates_and_rejects_conflicts(client, admin_browser):
    upload_and_train(client)
    assert_success(client.patch("/models/m", json={"policy": {"flag": ["spam"]}}))
    assert_success(client.patch("/models/m", json={"audit_share": 0}))
    page = admin_browser.get(f"{MODEL_URL}/settings")
    policy = {"flag": ["spam"], "max_held": 0.2, "review_at": 0.3}
    assert_success(client.patch("/models/m", json={"policy": policy, "review_queue": True}))

    def submit_form(route, **fields):
        return admin_browser.post(
            f"{MODEL_URL}/settings/{route}", data=extract_original_values(page, route) | fields
        ).status_code

    assert submit_form("learning", audit_share="1.5") == 204
    assert submit_form("promises", max_wrong_blocks="1", max_held="10") == 204
    assert submit_form("promises", max_wrong_blocks="1", max_held="15") == 409
    model = assert_success(client.get("/models/m"))
    assert (model["auto_train"], model["review_queue"], model["audit_share"]) == (
        False,
        True,
        0.015,
    )
    assert model["policy"].items() >= (policy | {"max_wrong_blocks": 0.01}).items()


def test_new_label_becomes_known_only_through_a_form_that_listed_it(client, admin_browser):
    def save_and_get_action(route, **fields):
        assert_success(admin_browser.post(f"{MODEL_URL}/settings/{route}", data=fields))
        return classify_text(client, HAM)["action"]

    upload_and_train(client)
    assert_success(
        client.patch("/models/m", json={"policy": {"flag": ["spam"]}, "auto_train": False})
    )
    send_feedback(client, HAM, "scam", new_label=True)
    assert "is a new label" in admin_browser.get(MODEL_URL).text
    assert save_and_get_action("thresholds", review_at="0.5") == "review"
    assert save_and_get_action("flags", flag="spam", known=["ham", "spam"]) == "review"
    assert save_and_get_action("flags", flag="spam", known=["ham", "scam", "spam"]) == "allow"
    assert save_and_get_action("flags", known=["ham", "scam", "spam"]) is None


@pytest.mark.parametrize("block_at", ["0.9", "1", "never"])
def test_threshold_preview_counts_match_classification_results(client, admin_browser, block_at):
    upload_and_train(client)
    assert_success(client.patch("/models/m", json={"policy": {"flag": ["spam"]}}))
    thresholds = {"review_at": "0.5", "block_at": block_at}
    effect = admin_browser.get(f"{MODEL_URL}/versions/1/effect", params=thresholds).text
    assert_success(admin_browser.post(f"{MODEL_URL}/settings/thresholds", data=thresholds))
    items = [{"text": sample["text"]} for sample in make_posts()]
    response = client.post("/classify/batch", json={"model": "m", "items": items})
    results = assert_success(response)["results"]
    blocked_count = sum(result["action"] == "block" for result in results)
    assert blocked_count == (100 if block_at == "0.9" else 0)
    assert re.search(f'data-action="block".*<td>0</td><td>{blocked_count}</td>', effect)


def test_history_groups_automatic_promotions_and_emphasizes_manual_actions(client, admin_browser):
    upload_and_train(client)
    for number in range(2, 5):
        send_feedback(client, f"{SPAM} {number}", "spam")
        wait_until(lambda number=number: get_live_version(client) == number)
    history = admin_browser.get(f"{MODEL_URL}/history").text
    assert "Retrained automatically 3 times" in history
    summaries = re.findall(r"<strong>\s*(.*?)\s*</strong>", history)
    assert summaries == ["Version 1 went live", "Uploaded 200 samples"]


def test_webhook_secret_is_preserved_when_url_changes(client, admin_browser):
    def save_webhook(url):
        assert_success(admin_browser.post(f"{MODEL_URL}/settings/webhook", data={"webhook": url}))
        return re.findall('id="secret">(.*?)<', admin_browser.get(f"{MODEL_URL}/settings").text)

    upload_samples(client)  # The test makes no decisions, so no webhook request is sent.
    [secret] = save_webhook("http://127.0.0.1/one")
    assert (save_webhook("http://127.0.0.1/two"), save_webhook("")) == ([secret], [])


def test_playground_correction_requires_the_current_override_label(client, admin_browser):
    upload_and_train(client)
    send_feedback(client, SPAM, "spam")
    form = {"input": json.dumps({"text": SPAM}), "label": "ham"}
    assert admin_browser.post(f"{MODEL_URL}/corrections", data=form).status_code == 409
    assert (
        assert_success(
            admin_browser.post(f"{MODEL_URL}/corrections", data=form | {"pinned": "spam"})
        )["label"]
        == "ham"
    )


def test_pages_report_traffic_rollback_shadow_and_audit_statistics(client, admin_browser):
    upload_and_train(client)
    train_model(client)
    policy = {"flag": ["spam"], "review_at": 0.5, "block_at": "never"}
    assert_success(
        client.patch("/models/m", json={"policy": policy, "review_queue": True, "audit_share": 1})
    )
    assert_success(admin_browser.post(f"{MODEL_URL}/rollback", data={"to": 1}))
    assert_success(admin_browser.post(f"{MODEL_URL}/settings/shadow?version=2"))
    for text in SPAM, HAM, HAM:
        classify_text(client, text)
    admin_browser.post(f"{MODEL_URL}/try", data={"text": SPAM})
    wait_until(
        lambda: "2 allowed, 1 sent to review, 0 blocked" in admin_browser.get(MODEL_URL).text
    )
    assert "rolled back" in admin_browser.get(MODEL_URL).text
    wait_until(
        lambda: "<strong>0</strong> of 3 answers" in admin_browser.get(f"{MODEL_URL}/versions").text
    )

    audit = admin_browser.get(f"{MODEL_URL}/review?kind=audit").text
    assert (HAM in audit, SPAM in audit, "The model says" in audit) == (True, False, False)
    [ref] = re.findall(r'name="ref" value="(.*?)"', audit)
    assert_success(
        admin_browser.post(f"{MODEL_URL}/review/decide", data={"ref": ref, "label": "spam"})
    )
    wait_until(lambda: "audited post" in admin_browser.get(MODEL_URL).text)


def test_error_page_links_to_remedy(client, admin_browser):
    upload_and_train(client)
    error_page = admin_browser.get(f"{MODEL_URL}/versions/7")
    assert f"{MODEL_URL}/versions" in extract_links(error_page)
    assert "GET /" not in error_page.text


def test_key_creation_warns_of_unknown_models_and_rejects_duplicate_names(client, admin_browser):
    upload_samples(client)
    form = {"name": "Moderator", "role": "moderate", "models": "m, forun"}
    assert "no model named <bdi>forun<" in admin_browser.post("/console/keys", data=form).text
    for name in "moderator ", "Admin":
        assert admin_browser.post("/console/keys", data=form | {"name": name}).status_code == 409


def test_invalid_input_returns_descriptive_error_without_api_syntax(client, admin_browser):
    upload_and_train(client)
    original_model = assert_success(client.patch("/models/m", json={"policy": {"flag": ["spam"]}}))
    admin_browser.headers["X-Console-Key"] = "admin"
    for route, fields, expected_detail in [
        ("settings/thresholds", {"review_at": "0.9", "block_at": "0.1"}, "above “Block threshold”"),
        ("settings/thresholds", {"review_at": "nan"}, "from 0 to 1"),
        ("settings/thresholds", {"block_at": "high"}, "from 0 to 1"),
        ("settings/promises", {"max_held": "101"}, "from 0% to 100%"),
        (
            "settings/promises",
            {"max_wrong_blocks": "60"},
            "“Block at most” must be from 0.0001% to 50%",
        ),
        ("rules", {"lines": "a.test\n\n\nno domain", "kind": "domain", "then": "block"}, "Line 4:"),
        ("rules", {"lines": "\nfine\nviagra, cialis", "then": "block"}, "Line 3:"),
        ("review/decide", {"refs": "bg-card-9", "label": "ham"}, "Nothing here is pending"),
        ("settings/webhook", {"webhook": "not an address"}, "https:// URL"),
        ("settings/shadow?version=9", {}, "no version"),
        ("rules", {"lines": " \n", "then": "block"}, "at least one"),
        ("rules", {"lines": "not a domain", "kind": "domain", "then": "block"}, "domain"),
        ("review/decide", {"ref": "\0", "label": "ham"}, "not in the review queue"),
        ("import", {"not": "a version"}, "file"),
        ("corrections", {"input": "[]", "label": "ham"}, "nothing to label"),
        ("corrections", {"input": json.dumps({"text": SPAM}), "label": "spma"}, "no label"),
        ("samples/relabel", {"id": "x", "label": "spma"}, "no sample"),
        ("samples/delete", {"id": "\0"}, "no sample"),
        ("samples/delete-matching?q=+&expected=0", {}, "at least one"),
        ("try", {"row": "[1"}, "not valid JSON"),
        ("train", {"algorithm": "magic"}, "algorithm"),
        ("delete", {"confirmation": "n"}, "Type the model's name"),
        ("versions/0/promote", {}, "greater than"),
    ]:
        response = admin_browser.post(f"{MODEL_URL}/{route}", data=fields)
        assert response.is_client_error, route
        assert expected_detail in response.json()["detail"], route
        assert not re.search(r"GET |POST |/models/|\w=\w|\": true", response.json()["detail"]), (
            route
        )
    assert assert_success(client.get("/models/m")) == original_model
