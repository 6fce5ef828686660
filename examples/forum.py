"""A forum back end that holds posts for review, and publishes those that a moderator approves.

    POST /posts      takes {"text": "…"}; returns the post's id and state
    GET  /posts      lists the published posts
    POST /decisions  receives bayesgate's webhook

See examples/README.md for how to run it.
"""

import os
import sqlite3
import uuid
from typing import Annotated

import httpx2
from fastapi import Body, FastAPI, HTTPException, Request
from standardwebhooks import Webhook, WebhookVerificationError

MODEL = os.environ.get("FORUM_MODEL", "comments")
STATE_BY_ACTION = {"allow": "published", "block": "rejected", "review": "held", None: "held"}

app = FastAPI()
webhook = Webhook(os.environ["WEBHOOK_SECRET"])
bayesgate_client = httpx2.AsyncClient(
    base_url=os.environ.get("BAYESGATE_URL", "http://127.0.0.1:8000"),
    headers={"Authorization": f"Bearer {os.environ['BAYESGATE_KEY']}"},
    trust_env=False,
)
database = sqlite3.connect("forum.db", isolation_level=None, check_same_thread=False)
database.execute("CREATE TABLE IF NOT EXISTS posts (id TEXT PRIMARY KEY, text TEXT, state TEXT)")


@app.post("/posts")
async def create_post(text: Annotated[str, Body(embed=True)]) -> dict[str, str]:
    post_id = str(uuid.uuid4())
    # Insert before classifying, so that the row exists when the webhook delivers a decision.
    database.execute("INSERT INTO posts VALUES (?, ?, 'held')", (post_id, text))
    try:
        body = {"model": MODEL, "id": post_id, "text": text}
        response = await bayesgate_client.post("/classify", json=body)
        response.raise_for_status()
    except httpx2.HTTPError:
        database.execute("DELETE FROM posts WHERE id = ?", (post_id,))
        raise HTTPException(503, "The moderation service is unavailable. Retry later.") from None
    state = STATE_BY_ACTION[response.json()["action"]]
    database.execute("UPDATE posts SET state = ? WHERE id = ? AND state = 'held'", (state, post_id))
    return {"id": post_id, "state": state}


@app.get("/posts")
async def list_published_posts() -> list[str]:
    rows = database.execute("SELECT text FROM posts WHERE state = 'published'")
    return [text for (text,) in rows]


@app.post("/decisions", status_code=204)
async def receive_decision(request: Request) -> None:
    """Apply a moderator's decision. Delivery is at least once, so the update is idempotent."""
    try:
        decision = webhook.verify(await request.body(), dict(request.headers))["data"]
    except WebhookVerificationError:
        raise HTTPException(401) from None
    state = STATE_BY_ACTION[decision["action"]]
    database.execute("UPDATE posts SET state = ? WHERE id = ?", (state, decision["id"]))
