from tests.console.helpers import crawl_pages
from tests.support.api import train_model, upload_samples
from tests.support.processes import ADMIN_KEY


def test_pages_of_a_wide_sparse_model_are_small(client, make_browser):
    records = [
        {"features": {f"w{600 * row + i}": 1 for i in range(600)} | {label: 2}, "label": label}
        for row, label in enumerate(["ok", "spam"] * 15)
    ]
    upload_samples(client, samples=records)
    train_model(client)
    browser = make_browser(ADMIN_KEY)
    pages = [page.text for url, page in crawl_pages(browser).items() if "export" not in url]
    assert max(map(len, pages)) < 100_000
    assert any("Features: 18,002. An absent feature is zero." in page for page in pages)
    assert 'name="row"' in browser.get("/console/models/m/try").text
    response = browser.post("/console/models/m/try", data={"row": '{"spam": 2, "new": 1}'})
    assert '"prediction"><bdi>spam<' in response.text
    assert "These features had no effect" in response.text
