"""The span kinds of a post's code points, and the terms that they select."""

import random
from itertools import groupby

import numpy as np
import pytest

from bayesgate.features.text_encoding import encode_code_points
from bayesgate.features.tokenizer import span_kind
from bayesgate.features.tokenizer.span_kind import (
    BINARY,
    CODE,
    LINK,
    MENTION,
    QUOTATION,
    REVERSED,
    SIGNATURE,
    STRUCTURED,
)
from bayesgate.features.tokenizer.span_tagging import tag_spans
from tests.features.lookup_helpers import has_hidden_text, look_up_post, look_up_rows
from tests.fuzz.targets import TEXT_FRAGMENTS

BASE64_DATA = "R0lGODlhAQABAIAAAAAAAP///yH5BAEAAAAALAAAAAABAAEAAAIBRAA7"


def compute_flags(post):
    flags = np.empty(len(post), np.uint16)
    tag_spans(encode_code_points(post), flags)
    return flags


def extract_spans(post, kind):
    """Return the stripped text of each maximal span of `kind`, without its delimiters."""
    is_selected = compute_flags(post) & (kind | span_kind.SYNTAX * (kind != LINK)) == kind
    groups = groupby(zip(post, is_selected, strict=True), key=lambda pair: pair[1])
    return ["".join(char for char, _ in group).strip() for selected, group in groups if selected]


@pytest.mark.parametrize(
    ("post", "kind", "expected"),
    [
        ("> one\n> > two\nreply", QUOTATION, ["one", "two"]),
        ("reply\r\n &gt; one\r\nreply", QUOTATION, ["one"]),
        ("2 > 1, and a -> b", QUOTATION, []),
        (
            "[QUOTE=a]b[quote]c[/quote]d[/QUOTE]e",
            QUOTATION,
            ["[QUOTE=a]b[quote]c[/quote]d[/QUOTE]"],
        ),
        ("a<blockquote cite=x>b</blockquote>c", QUOTATION, ["<blockquote cite=x>b</blockquote>"]),
        ("[quote](https://a.example) and [quoted]", QUOTATION, []),
        ("```\n> prompt\n```", QUOTATION, []),
        ("a `b c` d ``e`f`` g `h\ni`", CODE, ["b c", "e`f"]),
        ("a\n~~~\nb\n~~~\nc\n```\nd", CODE, ["b", "d"]),
        ("a\n\n    b\n\tc\nd\n    e", CODE, ["b\n\tc"]),
        ("a [code]b[/code] <pre>c</pre>", CODE, ["[code]b[/code]", "<pre>c</pre>"]),
        ("```\nkill -9 12\nkillall x\n```", STRUCTURED, ["kill -9 12", "killall x"]),
        ("```\nf(x);\n// you are a total idiot\ny = 1\n```", STRUCTURED, ["f(x);", "y = 1"]),
        ("<pre><code class='x'>you idiot!</code></pre> `idiot`", STRUCTURED, []),
        ("```\n你这个垃圾东西250\n```", STRUCTURED, []),
        ("hi\n-- \nDana\n555 0100\n\nmore", SIGNATURE, ["Dana\n555 0100"]),
        ("hi\n____\nDana\n> one", SIGNATURE, ["Dana"]),
        ("-- first line\n--force\na -- b", SIGNATURE, []),
        ("(https://a.example/b?c=1) bit.ly/x a/b", LINK, ["https://a.example/b?c=1", "bit.ly/x"]),
        ("https://a1.example/WordPress/3f2b-xYzAbC", BINARY, ["3f2b", "xYzAbC"]),
        (
            f"<img src='data:image/gif;base64,{BASE64_DATA}'>",
            BINARY,
            [f"data:image/gif;base64,{BASE64_DATA}"],
        ),
        ("data:text/plain;base64,you/are/an/idiot", BINARY, []),
        (
            "@dan_the_idiot, @a.b-c. me@a.example u/x_1",
            MENTION,
            ["@dan_the_idiot", "@a.b-c", "/x_1"],
        ),
        ("@bob...idiot @you_are_a_total_idiot", MENTION, ["@bob"]),
        ("a \u202eb\u202c c &#x202E;d", REVERSED, ["\u202eb", "&#x202E;d"]),
    ],
)
def test_spans_are_tagged(post, kind, expected):
    assert extract_spans(post, kind) == expected


@pytest.mark.parametrize(
    ("post", "equivalent"),
    [
        ("> what an idiot\nthanks", "thanks"),
        ("```\nwhat an idiot\n```", "what an idiot"),
        (f"thanks data:image/gif;base64,{BASE64_DATA}", "thanks"),
        ("@what @an @idiot", "what an idiot"),
        ("@an_idiot thanks u/what_an_idiot", "@dan thanks @eve"),
        ("https://zorvex.example/q.png?idiot=1a", "https://zorvex.example q png idiot"),
    ],
)
def test_own_variant_has_the_terms_of_the_equivalent_post(post, equivalent):
    assert look_up_rows(post) == look_up_rows(equivalent) != []


@pytest.mark.parametrize(
    "post",
    [
        "what \u202etoidi na",
        "\u202ena tahw\u202c idiot",
        "what an 🇮 🇩 🇮 🇴 🇹",
        "🇼🇭🇦🇹 🇦🇳 🇮🇩🇮🇴🇹",
        "ωнαт αη ι∂ισт",
        "ɯԋαƚ αɳ ιԃισƚ",
        "ᗯᕼᗩT ᗩᑎ IᗪIOT",
    ],
)
def test_displayed_variant_has_plain_letters_in_display_order(post):
    assert has_hidden_text(post)
    assert look_up_rows(post, include_hidden=False) == look_up_rows("what an idiot")


@pytest.mark.parametrize(
    "post",
    [
        "привет, как дела? ok",
        "καλημέρα σε όλους",
        "こんにちは、ありがとうの",
        "go team 🇸🇪",
        "cảm ơn bạn nợ",
    ],
)
def test_ordinary_scripts_have_one_variant(post):
    assert not look_up_post(post).span_kinds[0]


def test_tokenizer_skips_tagging_only_for_prose():
    rng = random.Random(0)
    for _ in range(3000):
        fragments = [
            fragment for fragment in rng.choices(TEXT_FRAGMENTS, k=5) if fragment.isascii()
        ]
        post = "".join(fragments)
        expected_kinds = np.bitwise_or.reduce(compute_flags(post))
        assert look_up_post(post).span_kinds[0] % span_kind.HIDDEN == expected_kinds, post


@pytest.mark.parametrize(
    "fragment",
    ["` \n", "``a`", "<code ", "[quote]", "@a_", "a.bc/", "data:", "\n--", " ", "\u202e"],
)
def test_tagging_takes_linear_time(fragment):
    assert compute_flags(fragment * 1_000_000).size  # Quadratic time would take hours.
