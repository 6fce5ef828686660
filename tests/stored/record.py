"""Records a database, a model file and their API responses as compatibility fixtures.

Usage: python -m tests.stored.record OUTPUT_DIRECTORY
"""

import gzip
import json
import sys
import tempfile
from contextlib import closing
from pathlib import Path

from tests.support.api import assert_success, send_feedback, train_model
from tests.support.classifiers import EXAMPLES_DIRECTORY, load_comments
from tests.support.processes import Launcher, build_auth_header

CORRECTED_POST = "that guitar solo was stupid good, thanks"
POSTS = [
    *("thanks for the helpful guide", "you are a st00pid ｉｄｉｏｔ 🖕", "s h u t u p, looooser"),
    *("fr\u0435\u0435 bo\u200bnus &amp; prizes<br>at https://win.example/now", "", "ᓀᐦᐃᔭᐍᐏᐣ"),
    *("快來加群領紅包", "你这个白痴", CORRECTED_POST),
]
INPUTS = {
    "comments": [{"text": post} for post in POSTS],
    "forum": [{"text": post} for post in (*POSTS, "cheap deals at scam.example", "I am gay")],
    "moved": [{"text": post} for post in POSTS],
    "book": [{"tokens": ["stupid", "garbage"]}, {"text": "Love my dalmation"}],
    "iris": [{"features": [6.0, 2.9, 4.8, 1.7]}, {"features": [5.5, None, 2.5, None]}],
    "outing": [{"features": ["rainy", "hot", "high", "calm"]}],
    "sparse": [{"features": {"f3": 2, "f40": 1}}, {"features": {"f1": 1}}],
    "multi-label": [{"text": post} for post in (*POSTS, "> you idiot\n\nplease be civil")],
}


def populate_server(client):
    """Create and train the models in INPUTS, and return the secret of a feedback key."""
    for name, file_name, algorithm in [
        ("comments", "comments.csv", "auto"),
        ("book", "posts.jsonl", "bernoulli"),
        ("iris", "iris.csv", "auto"),
        ("outing", "outing.csv", "categorical"),
    ]:
        assert_success(
            client.post(
                f"/models/{name}/samples", content=(EXAMPLES_DIRECTORY / file_name).read_bytes()
            )
        )
        train_model(client, name, algorithm=algorithm, starters=[])
    sparse_samples = [
        {"features": {f"f{index % 2}": 1, f"f{index}": 2}, "label": "ab"[index % 2]}
        for index in range(60)
    ]
    assert_success(client.post("/models/sparse/samples?sparse=true", json=sparse_samples))
    train_model(client, "sparse")
    label_sets = {"normal": [], "abusive": ["abusive"], "spam": ["spam", "advert"]}
    tagged_samples = [
        {"text": text, "labels": label_sets[label]} for text, label in load_comments()
    ]
    assert_success(client.post("/models/multi-label/samples?multi_label=true", json=tagged_samples))
    train_model(client, "multi-label", starters=[])
    settings = {"policy": {"flag": ["abusive", "spam"]}, "auto_train": False}
    assert_success(client.patch("/models/comments", json=settings))
    send_feedback(client, CORRECTED_POST, "normal", "comments", id="post-7", actor="night-shift")
    train_model(client, "comments", neutral_terms=["helpful guide"], promote="always")

    # The starters stored in this database must still load when a later release ships new ones.
    assert_success(client.post("/models", json={"name": "forum", "starters": ["toxicity", "spam"]}))
    assert_success(client.patch("/models/forum", json={"auto_train": False, "review_queue": True}))
    assert_success(
        client.put(
            "/models/forum/rules", json={"rules": [{"domain": "scam.example", "action": "block"}]}
        )
    )
    assert_success(
        client.post(
            "/models/moved/versions",
            content=client.get("/models/comments/versions/1/export").content,
        )
    )
    assert_success(client.patch("/models/moved", json={"auto_train": False}))
    for name, label in ("forum", "ok"), ("moved", "normal"):
        send_feedback(client, CORRECTED_POST, label, name, author="u7")
        train_model(client, name)
    return assert_success(client.post("/keys", json={"name": "forum", "role": "feedback"}))["key"]


def capture_responses(client, key, names=INPUTS):
    """Return the metadata, history, newest samples and predictions of the models `names`."""

    def classify_inputs(name, **fields):
        body = {"model": name, "items": INPUTS[name], **fields}
        return assert_success(
            client.post("/classify/batch", json=body, headers=build_auth_header(key))
        )["results"]

    def get_resource(path, **query):
        return assert_success(client.get(f"/models/{path}", params=query))

    models = {
        name: {
            "model": get_resource(name),
            "history": get_resource(f"{name}/history")["items"],
            "newest_samples": get_resource(f"{name}/samples", order="newest", limit=2)["items"],
            "inputs": INPUTS[name],
            "live": classify_inputs(name),
            "first_version": classify_inputs(name, version=1),
        }
        for name in names
    }
    return {"key": key, "models": models}


def record_fixtures(output_directory):
    output_directory.mkdir()
    with (
        tempfile.TemporaryDirectory() as temporary_directory,
        closing(Launcher(Path(temporary_directory), None)) as launcher,
    ):
        client = launcher.serve().client
        backup_path = Path(temporary_directory, "backup.db")
        responses = capture_responses(client, populate_server(client))
        model_file = client.get("/models/comments/versions/1/export").raise_for_status().content
        assert launcher.start("backup", backup_path).popen.wait() == 0
        (output_directory / "bayesgate.db.gz").write_bytes(gzip.compress(backup_path.read_bytes()))
    (output_directory / "comments.bayesgate").write_bytes(model_file)
    (output_directory / "recorded.json").write_text(
        json.dumps(responses, ensure_ascii=False, indent=1) + "\n"
    )


if __name__ == "__main__":
    record_fixtures(Path(sys.argv[1]))
