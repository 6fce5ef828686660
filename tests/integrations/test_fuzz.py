"""Fuzz tests for the adapters, which schema-based fuzzing misses because OpenAPI omits them."""

import json
from urllib.parse import urlencode

import httpx2
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bayesgate.integrations import akismet
from tests.support.integrations import (
    ANALYZE_PATH,
    SUGGEST_PATH,
    create_moderated_model,
    create_short_key,
)

TEXT = st.text(st.characters(exclude_categories=()), max_size=20)
JSON_VALUE = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | TEXT,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(TEXT, inner, max_size=2),
    max_leaves=4,
)


def mix_in_invalid(valid, invalid=JSON_VALUE):
    """Return a strategy that draws from `invalid` about 1 time in 12, and else from `valid`."""
    return st.integers(0, 11).flatmap(lambda selector: invalid if selector == 11 else valid)


def generate_messages(required, **optional):
    return mix_in_invalid(st.fixed_dictionaries(required, optional=optional))


def generate_attribute_maps(value):
    names = mix_in_invalid(st.sampled_from(["FUZZED", "fuzzed", "FUZZED_EXPERIMENTAL"]), TEXT)
    return mix_in_invalid(st.dictionaries(names, value, min_size=1, max_size=2))


PROBABILITY = mix_in_invalid(st.floats(0, 1))
BOOLEAN = mix_in_invalid(st.booleans())
OFFSET = mix_in_invalid(st.integers(0))
COMMENT = generate_messages({"text": mix_in_invalid(TEXT)})
SCORE = generate_messages({"value": PROBABILITY})
SPANS = st.lists(generate_messages({"score": SCORE}, begin=OFFSET, end=OFFSET), max_size=3)
ANALYZE_REQUEST = generate_messages(
    {
        "comment": COMMENT,
        "requestedAttributes": generate_attribute_maps(
            generate_messages({}, scoreThreshold=PROBABILITY)
        ),
    },
    clientToken=mix_in_invalid(TEXT),
    languages=mix_in_invalid(st.lists(TEXT, max_size=2)),
    spanAnnotations=BOOLEAN,
    doNotStore=BOOLEAN,
    dropUnsupportedAttributes=BOOLEAN,
)
SUGGEST_REQUEST = generate_messages(
    {
        "comment": COMMENT,
        "attributeScores": generate_attribute_maps(
            generate_messages({}, summaryScore=SCORE, spanScores=SPANS)
        ),
    },
    clientToken=mix_in_invalid(TEXT),
)
CALL = st.tuples(st.just(ANALYZE_PATH), ANALYZE_REQUEST) | st.tuples(
    st.just(SUGGEST_PATH), SUGGEST_REQUEST
)
MUTATION = mix_in_invalid(
    st.just((0, 0, b"")), st.tuples(st.integers(0, 300), st.integers(0, 9), st.binary())
)
FIELDS = st.dictionaries(
    st.sampled_from(["comment_content", "comment_author", "user_role", "is_test", "blog_charset"]),
    st.binary() | st.sampled_from([b"0", b"utf-16", b"utf-7", b"gbk", b"hex", b"idna", b"\xff"]),
)


@pytest.fixture(scope="module")
def fuzz_client(shared_server):
    """Yield a client whose API key is scoped to a dedicated model."""
    create_moderated_model(shared_server.client, "fuzzed")
    key = create_short_key(shared_server.client, models=["fuzzed"])
    with httpx2.Client(
        base_url=f"{shared_server.url}/{key}", trust_env=False, timeout=60
    ) as client:
        yield client
    assert '"stack"' not in shared_server.output


@pytest.fixture
def fuzz_settings(request):
    example_count = 3000 if request.config.getoption("full") else 100
    return settings(max_examples=example_count, derandomize=True, deadline=None, database=None)


def mutate_body(body, mutation):
    offset, deleted_count, inserted_bytes = mutation
    return body[:offset] + inserted_bytes + body[offset + deleted_count :]


def assert_google_response_format(response):
    assert response.status_code in (200, 400), response.text
    assert response.is_success or response.json()["error"]["details"][0]["errorType"]


def test_fuzzed_perspective_requests_return_valid_responses(fuzz_client, fuzz_settings):
    @fuzz_settings
    @given(CALL, MUTATION)
    def check_response(call, mutation):
        path, body = call
        assert_google_response_format(
            fuzz_client.post(path, content=mutate_body(json.dumps(body).encode(), mutation))
        )

    check_response()


def test_fuzzed_perspective_batches_return_valid_responses(fuzz_client, fuzz_settings):
    @fuzz_settings
    @given(st.lists(CALL, max_size=3), MUTATION)
    def check_response(calls, mutation):
        part_template = "--b\nContent-ID: <1>\n\nPOST {} HTTP/1.1\nHost: test\n\n{}\n"
        body = (
            "".join(part_template.format(path, json.dumps(body)) for path, body in calls) + "--b--"
        )
        headers = {"Content-Type": "multipart/mixed; boundary=b"}
        response = fuzz_client.post(
            "/batch", content=mutate_body(body.encode(), mutation), headers=headers
        )
        assert_google_response_format(response)
        if calls and mutation == (0, 0, b""):
            assert response.content.count(b"Content-ID: <response-1>") == len(calls)

    check_response()


def test_fuzzed_akismet_requests_return_200(fuzz_client, fuzz_settings):
    @fuzz_settings
    @given(
        st.sampled_from(akismet.ADAPTER_ROUTES[:4]) | st.sampled_from(akismet.ADAPTER_ROUTES),
        FIELDS,
        MUTATION,
    )
    def check_response(route, fields, mutation):
        body = mutate_body(urlencode(fields).encode(), mutation)
        response = fuzz_client.request(route.method, route.path, content=body)
        assert response.status_code == 200
        if route.path.endswith("check") and "x-akismet-debug-help" not in response.headers:
            assert response.text in ("true", "false")

    check_response()
