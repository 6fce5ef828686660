"""Helpers for tests that call the REST API."""

from itertools import product

from tests.support.processes import build_auth_header, wait_until

SPAM = "win cheap pills now"
HAM = "thanks for the lovely recipe"
_WORDS = {
    "spam": (("win", "buy", "claim", "grab", "order"), ("cheap", "free", "bonus", "discount")),
    "ham": (
        ("thanks", "cheers", "enjoyed", "loved", "read"),
        ("lovely", "helpful", "fine", "neat"),
    ),
}
_SUFFIXES = {
    "spam": ("pills now", "casino chips", "crypto coins", "replica watches", "loans today"),
    "ham": ("recipe", "garden photos", "travel story", "article", "bread guide"),
}


def make_posts(labels=("spam", "ham")):
    """Return 200 separable posts: 100 with the first label, then 100 with the second."""
    return [
        {"text": " ".join(words), "label": label}
        for category, label in zip(("spam", "ham"), labels, strict=True)
        for words in product(*_WORDS[category], _SUFFIXES[category])
    ]


def assert_success(response):
    assert response.is_success, response.text
    return response.json() if response.content else None


def parse_error(response):
    """Assert that the response is a valid problem document; return its status and code."""
    assert response.headers["content-type"] == "application/problem+json", response.text
    problem = response.json()
    assert problem["status"] == response.status_code
    assert problem["detail"]
    return response.status_code, problem["code"]


def upload_samples(client, name="m", samples=None):
    return assert_success(client.post(f"/models/{name}/samples", json=samples or make_posts()))


def train_model(client, name="m", **options):
    return assert_success(client.post(f"/models/{name}/train?wait=true", json=options))


def upload_and_train(client, name="m", **options):
    upload_samples(client, name)
    return train_model(client, name, **options)


def classify_text(client, text=SPAM, name="m", **fields):
    return assert_success(client.post("/classify", json={"model": name, "text": text, **fields}))


def send_feedback(client, text, label, name="m", **fields):
    return assert_success(
        client.post(f"/models/{name}/feedback", json={"text": text, "label": label, **fields})
    )


def get_live_version(client, name="m"):
    return assert_success(client.get(f"/models/{name}"))["live_version"]


def create_key_headers(client, role, models=None):
    """Create a key, and return its Authorization header."""
    return build_auth_header(
        assert_success(client.post("/keys", json={"name": role, "role": role, "models": models}))[
            "key"
        ]
    )


def create_starter_model(client, name="m", starters=("toxicity", "spam")):
    return assert_success(client.post("/models", json={"name": name, "starters": starters}))


def run_next_job(client, worker, name="m"):
    """Run the model's next job, for `idle_client`, and return its version or its error."""
    wait_until(worker.run_next_job)  # A worker skips a model that another writer has locked.
    jobs = assert_success(client.get(f"/models/{name}/jobs"))["items"]
    finished_job = next(job for job in jobs if job["finished_at"])
    # Reading the job refreshes the snapshot, so /classify then uses the new version.
    job = assert_success(client.get(f"/jobs/{finished_job['id']}"))
    return job["error"] or assert_success(client.get(f"/models/{name}/versions/{job['version']}"))


def train_synchronously(client, worker, name="m", **options):
    assert_success(client.post(f"/models/{name}/train", json=options))
    return run_next_job(client, worker, name)
