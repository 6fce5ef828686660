"""Seeded Unicode edge cases through every route that accepts text: no 5xx, and linear time."""

import csv
import io
import json
import random
from itertools import islice
from urllib.parse import quote, urlencode

import pytest

from tests.faults.cluster import on_sqlite
from tests.faults.helpers import assert_isolation, get_cpu_seconds
from tests.support.api import SPAM, assert_success, send_feedback, upload_and_train

FRAGMENTS = [
    *"\u0301\u0316\u0344\u0f73\u0f71\u05b0\u0e48\u093c\u3099\uff9e",  # Combining marks.
    *"\ufdfa\u3316ﬃßİıΣǅ½①𝐚ａ",  # These grow or change when folded.
    *"\u200b\u200d\u202e\u2066\ufeff\u00ad\ufe0f\U000e0041",  # Invisible.
    *"\0\x1b\x7f\x85\ud800\udfff\uffff\U0010ffff",  # Hard to store.
    *" \t\n\r\u2028\u3000\xa0",
    *"\u1100\u1161\u11a8가你蠢。عאก😀🇦🏽",
    *"aA1.,;=@#%_\\/\"'<>&*`[](){}!?-+:",
    *("<a ", "<!--", "<b>", "</b>", "<p hidden>", "<img src=", "[b]", "[url=", "](", "**", "&#1"),
    *(
        "&amp;",
        "http://",
        "www.",
        "a.",
        "a ",
        "a@",
        "xn--",
        ".com",
        "\r\n",
        "cheap ",
        "c h ",
        "gay ",
    ),
]
QUADRATIC_REGRESSION_PAIRS = [("\u0301", "\u0316"), ("<a ", "\U0001f1e6")]
LONG_TEXT_LENGTH = 100_000  # Characters. Quadratic work at this length takes many seconds.
MAX_CPU_SECONDS = 1.5  # For one request.
CONSOLE_HEADERS = {"Sec-Fetch-Site": "same-origin", "X-Requested-With": "console"}
RULES = [{"word": "casino chips", "action": "review"}, {"domain": "a.com", "action": "review"}]


def generate_short_text(rng):
    return "".join(rng.choices(FRAGMENTS, k=rng.randint(1, 12)))


def generate_long_texts(rng):
    """Yield long repetitions of each fragment, which expose backtracking and reordering."""
    repeated_units = [
        *FRAGMENTS,
        *("".join(rng.choices(FRAGMENTS, k=2)) for _ in range(len(FRAGMENTS) // 2)),
    ]
    rng.shuffle(repeated_units)
    for pair in [
        *QUADRATIC_REGRESSION_PAIRS,
        *zip(repeated_units[::2], repeated_units[1::2], strict=False),
    ]:
        middle = "".join(unit * (LONG_TEXT_LENGTH // 2 // len(unit)) for unit in pair)
        yield f"a{rng.choice(FRAGMENTS)}{middle}{rng.choice(FRAGMENTS)}"


def encode_form(**fields):
    return urlencode(fields, errors="surrogatepass")


def encode_csv(*rows):
    file = io.StringIO()
    csv.writer(file).writerows(rows)
    return file.getvalue().encode(errors="replace")


def build_requests(text, key):
    """Return (method and path, body) pairs. A body that is not str or bytes is sent as JSON."""
    post, excerpt = {"model": "m", "text": text}, text[:: len(text) // 2000 + 1]
    comment, query = {"comment": {"text": text}}, encode_form(q=excerpt)
    path_part = quote(excerpt[:200], safe="", errors="surrogatepass").replace(".", "%2E")
    akismet = encode_form(
        api_key=key, comment_content=text, user_role=excerpt, blog_charset=excerpt
    )
    scores = {"M": {"summaryScore": {"value": 1}}}
    return [
        ("POST /classify", post | {"id": excerpt[:99], "author": excerpt[:99]}),
        ("POST /classify", post | {"explain": True}),
        ("POST /classify", {"model": text, "text": "a"}),
        ("POST /classify/batch", {"model": "m", "items": [{"text": text}, {"tokens": [text]}]}),
        ("POST /classify", {"model": "table", "features": {"kind": text}}),
        ("POST /classify", {"model": "table", "features": {text: "a"}}),
        ("GET /models/m/review", ""),
        ("GET /console/models/m/review", ""),
        ("POST /console/models/m/try", encode_form(text=text)),
        ("POST /models/m/feedback", {"text": text, "label": "ham", "actor": excerpt[:99]}),
        ("POST /models/m/feedback", {"text": "a", "label": text}),
        ("POST /models/m/feedback", {"text": "a", "label": "ham", "id": text}),
        ("POST /classify", post),
        (f"GET /models/m/samples?{query}", ""),
        (f"GET /console/models/m/samples?{query}", ""),
        (f"GET /models/m/samples/{path_part}", ""),
        (f"GET /models/{path_part}", ""),
        ("POST /models/m/samples", [{"text": text, "label": "spam"}]),
        ("POST /models/m/samples", encode_csv(["text", "label"], [text, "spam"], ["a", "ham"])),
        (
            "POST /models/new/samples?dry_run=true",
            encode_csv([text, "label"], ["a", text], ["b", "c"]),
        ),
        ("POST /models/new/samples?dry_run=true", text.encode(errors="surrogatepass")),
        ("GET /models/m/samples?format=csv", ""),
        ("PATCH /models/table", {"policy": {"flag": [text]}}),
        ("PUT /models/m/rules", {"rules": [*RULES, {"word": excerpt[:99], "action": "review"}]}),
        ("PUT /models/m/rules", {"rules": [*RULES, {"domain": text, "action": "block"}]}),
        ("POST /classify", post),
        (
            f"POST /v1alpha1/comments:analyze?key={key}",
            comment | {"requestedAttributes": {"M": {}}, "spanAnnotations": True},
        ),
        (f"POST /v1alpha1/comments:analyze?key={key}", text.encode(errors="surrogatepass")),
        (f"POST /v1alpha1/comments:suggestscore?key={key}", comment | {"attributeScores": scores}),
        ("POST /1.1/comment-check", akismet),
        ("POST /1.1/submit-ham", akismet),
        ("POST /console/sign-in", encode_form(key=text, then=text)),
        (f"DELETE /models/m/samples?{query}", ""),
    ]


@pytest.fixture
def send_to_all_routes(cluster):
    """Yield a function that lists failed or slow requests, with overrides, rules and queue on."""
    first_client, workers = cluster.first_client, cluster.list_http_workers()
    rows = [{"features": {"kind": "ab"[n % 2]}, "label": "ab"[n % 2], "id": n} for n in range(20)]
    assert_success(first_client.post("/models/table/samples", json=rows))
    assert_success(first_client.post("/models/table/train?wait=true"))
    upload_and_train(first_client)
    policy = {"flag": ["spam"], "review_at": 0, "block_at": 1}
    assert_success(
        first_client.patch(
            "/models/m", json={"policy": policy, "review_queue": True, "auto_train": False}
        )
    )
    # The first rule that starts with a symbol builds the Unicode tables, once in each process.
    first_client.put("/models/m/rules", json={"rules": [{"word": "$a", "action": "review"}]})
    assert_success(first_client.put("/models/m/rules", json={"rules": RULES}))
    send_feedback(first_client, f"{SPAM}, as a moderator found", "spam")
    key = assert_success(
        first_client.post("/keys", json={"name": "site", "role": "feedback", "models": ["m"]})
    )["key"]
    first_client.post(
        "/console/sign-in", data={"key": cluster.servers[0].key}, headers=CONSOLE_HEADERS
    )
    assert first_client.get("/console/models/m/review", headers=CONSOLE_HEADERS).status_code == 200

    def send_requests(text):
        for index, (request, body) in enumerate(build_requests(text, key)):
            content = body if isinstance(body, str | bytes) else json.dumps(body)
            start_cpu_seconds = get_cpu_seconds(workers)
            status = first_client.request(
                *request.split(), content=content, headers=CONSOLE_HEADERS
            ).status_code
            seconds = get_cpu_seconds(workers) - start_cpu_seconds
            if status >= 500 or seconds > MAX_CPU_SECONDS:
                ends = ascii(text[:9]), ascii(text[-9:])
                yield f"{index} {request[:40]} gave {status} in {seconds:.1f} s for {ends}"

    yield send_requests
    first_client.cookies.clear()


def test_short_texts_cause_no_server_error(cluster, send_to_all_routes, is_full_run):
    rng = random.Random(1)
    texts = [
        "".join(FRAGMENTS),
        *(generate_short_text(rng) for _ in range(100 if is_full_run else 4)),
    ]
    assert [failure for text in texts for failure in send_to_all_routes(text)] == []
    assert_success(cluster.first_client.post("/models/m/train?wait=true"))


@on_sqlite
def test_long_texts_take_linear_time(cluster, send_to_all_routes, is_full_run, report_measurements):
    texts = islice(generate_long_texts(random.Random(2)), None if is_full_run else 2)
    upload_and_train(cluster.first_client, "probe")
    with assert_isolation(cluster) as measurements:
        assert [failure for text in texts for failure in send_to_all_routes(text)] == []
    report_measurements(**measurements)
