import random
import time
import unicodedata

import pytest

from bayesgate.domain.fingerprints import (
    INVISIBLE_CHARACTERS,
    compute_content_digest,
    compute_post_key,
    is_short_post,
)
from bayesgate.domain.samples import has_substring


def test_stored_digests_never_change():
    assert compute_content_digest({"text": "Hello"}) == 4349503209558009990
    assert (
        compute_content_digest({"tokens": ["a"], "features": [1.0, "X", None]})
        == -8220974170871108572
    )
    assert compute_post_key({"text": "Hello 世界"}) == 9148670028949927047


@pytest.mark.parametrize(
    "item",
    [
        {"text": " FREE\tbonus\r\n"},
        {"text": "fr\u200bee bo\u00adnus\ufe0f"},
        {"text": "ｆｒｅｅ\u3000ｂｏｎｕｓ"},
        {"tokens": ["Free", "bonus"]},
        {"text": "free bonus", "features": [1]},
    ],
)
def test_post_key_ignores_case_whitespace_and_invisible_characters(item):
    assert (
        compute_post_key(item)
        == compute_post_key({"text": "free bonus"})
        != compute_post_key({"text": "free bonus!"})
    )


@pytest.mark.parametrize("item", [{"text": ""}, {"text": " \u200b"}, {"features": [1]}])
def test_post_key_is_none_without_visible_text(item):
    assert compute_post_key(item) is None


def test_short_posts_are_detected_in_any_script():
    assert all(
        is_short_post({"text": text}) for text in ("Nice post!", "谢谢分享", "Отличный пост!")
    )
    assert not is_short_post({"text": "Buy cheap watches at example.com today"})
    assert not is_short_post({"text": "快来加群领取红包名额有限"})


def test_post_key_of_long_text_matches_reference_nfkc():
    rng = random.Random(0)
    words = [
        "e\u0301te\u0301",
        "Việt",
        "한국어",
        "ｶﾞｲﾄﾞ",
        "हिन्दी",
        "நோய்",
        "مَرْحَبًا",
        "ﬁn",
        "你好，",
        "≠",
        " ",
    ]
    for _ in range(300):
        text = "".join(rng.choices(words, k=80))
        normalized_text = INVISIBLE_CHARACTERS.sub(
            "", unicodedata.normalize("NFKC", text).casefold()
        )
        assert compute_post_key({"text": text}) == compute_content_digest({"text": normalized_text})


@pytest.mark.parametrize("marks", ["\u0301\u0316", "\u0344\u0f73", "\u0301\uff9e"])
def test_long_combining_mark_sequence_takes_linear_time(marks):
    text = "a" + marks[0] * 40_000 + marks[1] * 40_000
    started_at = time.process_time()
    compute_post_key({"text": text})
    is_short_post({"tokens": [text]})
    compute_content_digest({"features": [text]})
    assert has_substring({"text": text}, text[-30_000:].casefold())
    assert not has_substring({"text": text}, marks[0] * 10_000 + "b" + marks[0] * 10_000)
    assert time.process_time() - started_at < 1  # A quadratic sort takes over ten seconds.
