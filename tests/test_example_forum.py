"""examples/forum.py against a real server."""

import os
import socket
import subprocess
import sys
from contextlib import contextmanager

import httpx2
import pytest

from tests.support.api import assert_success
from tests.support.classifiers import EXAMPLES_DIRECTORY
from tests.support.processes import wait_until
from tests.support.review import (
    create_review_model,
    list_pending_values,
    submit_decision,
    update_settings,
)


@contextmanager
def run_forum(server, directory):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        webhook = update_settings(server.client, webhook={"url": f"{url}/decisions"})["webhook"]
        key = assert_success(
            server.client.post("/keys", json={"name": "forum", "role": "classify"})
        )["key"]
        env = {"BAYESGATE_URL": server.url, "BAYESGATE_KEY": key, "FORUM_MODEL": "m"}
        options = "--app-dir", str(EXAMPLES_DIRECTORY), "--fd", str(listener.fileno())
        with (
            subprocess.Popen(
                [sys.executable, "-B", "-m", "uvicorn", "forum:app", *options],
                env=os.environ | env | {"WEBHOOK_SECRET": webhook["secret"]},
                cwd=directory,
                pass_fds=[listener.fileno()],
            ) as process,
            httpx2.Client(base_url=url, timeout=60, trust_env=False) as forum,
        ):
            try:
                yield forum
            finally:
                process.kill()


@pytest.mark.parametrize("database_url", [None])
def test_pending_post_is_published_when_approved(server, tmp_path):
    create_review_model(server.client, policy={"flag": ["spam"], "review_at": 0.0})
    with run_forum(server, tmp_path) as forum:
        spam_post, ham_post = (
            assert_success(forum.post("/posts", json={"text": text}))
            for text in ("fine article", "neat recipe")
        )
        assert (spam_post["state"], ham_post["state"], assert_success(forum.get("/posts"))) == (
            "held",
            "held",
            [],
        )
        assert list_pending_values(server.client, "id") == [spam_post["id"], ham_post["id"]]
        unsigned = {"data": {"id": spam_post["id"], "action": "allow"}}
        assert forum.post("/decisions", json=unsigned).status_code == 401
        submit_decision(server.client, spam_post["id"], "spam")
        submit_decision(server.client, ham_post["id"], "ham")
        assert wait_until(lambda: assert_success(forum.get("/posts"))) == ["neat recipe"]
