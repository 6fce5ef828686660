import pytest

from bayesgate.domain.text import clean_text, parse_json
from bayesgate.errors import InvalidError


def test_parse_json_accepts_bom_and_lone_surrogate():
    assert parse_json(b'\xef\xbb\xbf{"text": "cut \\ud83d"}') == {"text": "cut \ud83d"}


def test_clean_text_preserves_offsets():
    assert clean_text("a\0b\ud83dc😀") == "a\ufffdb\ufffdc😀"


@pytest.mark.parametrize("literal", ["NaN", "Infinity", "-Infinity", "1e999"])
def test_non_finite_number_is_rejected_and_named_in_error(literal):
    with pytest.raises(InvalidError, match=literal):
        parse_json(f"[{literal}]".encode())


@pytest.mark.parametrize(
    "body", [b"", b"{", b'"\xff"', b"[" * 100_000, b"9" * 5_000], ids=lambda body: str(body[:4])
)
def test_malformed_json_raises_invalid_error(body):
    with pytest.raises(InvalidError):
        parse_json(body)
