"""Pages explain a model's state, and lead to the action that it calls for."""

import html
import re
from dataclasses import replace

import pytest

from bayesgate.domain.statistics import CatchRate, CatchTrend
from bayesgate.services.monitoring import statistics
from tests.console.helpers import crawl_pages, extract_links
from tests.support.api import (
    HAM,
    SPAM,
    assert_success,
    classify_text,
    train_model,
    upload_and_train,
    upload_samples,
)
from tests.support.processes import wait_until

MODEL_URL = "/console/models/m"


@pytest.fixture
def queue_model(client):
    upload_and_train(client)
    policy = {"flag": ["spam"], "review_at": 0}
    assert_success(client.patch("/models/m", json={"policy": policy, "review_queue": True}))


def extract_text(page):
    return " ".join(html.unescape(re.sub(r"<[^>]*>", "", page.text)).split())


@pytest.mark.usefixtures("queue_model")
def test_overview_states_the_trend_and_what_blocking_needs(client, admin_browser, monkeypatch):
    text = extract_text(admin_browser.get(MODEL_URL))
    assert "This model will start to learn" in text
    assert re.search(r"It starts to block after at least [\d,]+ more good posts", text)
    get_statistics = statistics.get_statistics
    for share, expected in (0.8, "be improving"), (0.52, "is steady"), (0.2, "be getting worse"):
        trend = CatchTrend(CatchRate(7, 900, 30, share), CatchRate(7, 900, 20, 0.5))
        monkeypatch.setattr(
            statistics,
            "get_statistics",
            lambda *arguments, trend=trend: replace(get_statistics(*arguments), trend=trend),
        )
        assert f"{expected}: it caught about" in extract_text(admin_browser.get(MODEL_URL))
    assert_success(client.patch("/models/m", json={"auto_train": False}))
    assert "This model is not learning" in extract_text(admin_browser.get(MODEL_URL))


@pytest.mark.usefixtures("queue_model")
def test_link_warning_leads_to_the_posts_and_to_a_rule(client, admin_browser):
    classify_text(client, f"{HAM} https://innocent.example/a")
    for index in range(40):
        classify_text(client, f"offer {index} at https://shop.scam.example/{index}", id=f"p{index}")
    wait_until(lambda: "Block this domain" in admin_browser.get(MODEL_URL).text)
    links = [link for link in extract_links(admin_browser.get(MODEL_URL)) if "domain=" in link]
    assert links == [f"{MODEL_URL}/{page}?domain=scam.example" for page in ("review", "rules")]
    assert "Select all 40 posts" in admin_browser.get(links[0]).text
    assert ">scam.example</textarea>" in admin_browser.get(links[1]).text


@pytest.mark.usefixtures("queue_model")
def test_playground_names_each_ignore_rule_that_matches(client, admin_browser):
    rules = [{"word": word, "action": "ignore"} for word in ("cheap", "absent", "pills")]
    assert_success(client.put("/models/m/rules", json={"rules": rules}))
    text = extract_text(admin_browser.post(f"{MODEL_URL}/try", data={"text": SPAM}))
    assert sorted(re.findall(r"The rule to ignore (\w+)", text)) == ["cheap", "pills"]


def test_playground_reads_missing_values_and_quotes_as_an_upload_does(client, admin_browser):
    samples = [
        {
            "features": {"size": index + 0.5, "city": ("Rome", "Paris, TX")[index % 2]},
            "label": index % 2,
        }
        for index in range(40)
    ]
    upload_samples(client, samples=samples)
    train_model(client)
    for form in {"row": 'NA,"Paris, TX"'}, {"cell": ["NA", "Paris, TX"]}:
        response = admin_browser.post(f"{MODEL_URL}/try", data=form)
        assert '"prediction"><bdi>1<' in response.text
        assert "had no effect" not in response.text


@pytest.mark.usefixtures("queue_model")
def test_main_export_moves_a_working_model(client, admin_browser):
    links = extract_links(admin_browser.get(f"{MODEL_URL}/versions/1"))
    exports = [admin_browser.get(link) for link in links if "/export" in link]
    assert len({export.headers["content-disposition"] for export in exports}) == 2
    assert_success(admin_browser.post("/console/new/import?model=copy", content=exports[0].content))
    assert classify_text(client, SPAM, "copy")["action"] == "review"


def test_version_deletion_is_recorded_in_history(client, admin_browser):
    upload_and_train(client)
    train_model(client, promote="never")
    assert_success(admin_browser.post(f"{MODEL_URL}/versions/2/delete"))
    assert "Deleted 1 version admin" in extract_text(admin_browser.get(f"{MODEL_URL}/history"))


def test_pages_use_no_api_syntax_or_retired_terms(client, admin_browser):
    samples = [{"text": f"word {index}", "label": "ab"[index % 16 == 0]} for index in range(400)]
    upload_samples(client, samples=samples)
    assert '"priors": "tuned"' in " ".join(train_model(client)["warnings"])
    train_model(client, promote="never")
    for policy in {"flag": ["b"]}, {"max_held": 0.2, "block_at": 0.90529179}:
        assert_success(client.patch("/models/m", json={"policy": policy, "review_queue": True}))
    pattern = r'(?i)"priors"|max_held|\w+_at\b|\b(held|waiting|doubtful|dismiss|promot)|\.\d{4,}%'
    for url, page in crawl_pages(admin_browser).items():
        if page.headers["content-type"].startswith("text/html"):
            assert not re.findall(pattern, extract_text(page)), url
