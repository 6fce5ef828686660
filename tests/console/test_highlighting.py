import pytest

from bayesgate.console.highlighting import build_excerpt, detect_direction, highlight_text


def make_span(start, end, weight):
    return {"start": start, "end": end, "weight": weight}


def test_overlapping_span_weights_are_summed_per_character():
    highlights = highlight_text(
        "bad dog ok", [make_span(0, 3, 3), make_span(0, 7, 3.5), make_span(8, 10, -2)]
    )
    assert highlights == [("bad", 3), (" dog", 2), (" ", 0), ("ok", -3)]
    assert highlight_text("ab", [make_span(0, 2, 1), make_span(0, 2, -1)]) == [("ab", 0)]


def test_highlight_does_not_split_grapheme_clusters():
    assert highlight_text("👩‍👩‍👧 x", [make_span(0, 1, 1)]) == [("👩‍👩‍👧", 3), (" x", 0)]


def test_excerpt_contains_both_ends_and_highest_weighted_span():
    text = f"first {'pad ' * 500}idiot {'pad ' * 500}last"
    start = text.index("idiot")
    highlights = build_excerpt(text, [make_span(start, start + 5, 2), make_span(6, 9, -1)])
    excerpt = "".join(highlight.text for highlight in highlights)
    assert ("idiot", 3) in highlights
    assert (excerpt[:5], excerpt[-4:], excerpt.count("[…]")) == ("first", "last", 2)
    assert len(excerpt) < 500


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("@a_long_user_name مرحبا بك", "rtl"),
        ("RT שלום לכולם https://example.com/a-long-address", "rtl"),
        ("مرحبا means hello", "ltr"),
        ("🎉 12", "ltr"),
    ],
)
def test_direction_follows_majority_of_letters(text, expected):
    assert detect_direction(text) == expected
