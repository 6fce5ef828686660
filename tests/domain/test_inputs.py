import time
import unicodedata

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bayesgate.domain.inputs import map_indices, map_spellings, normalize_unicode, to_match_key

CHARACTER_SEQUENCES = [
    "e\u0301",
    "a\u0301\u0316",
    "\u1100\u1161\u11a8",
    "ㄱㅏ",
    "ｶﾞ",
    "\u0b47\u0b3e",
    "ﬃ",
    "好",
    "น้ำ",
]


@settings(derandomize=True, max_examples=200)
@given(st.lists(st.sampled_from(CHARACTER_SEQUENCES), min_size=30, max_size=200).map("".join))
def test_chunked_normalization_matches_unicodedata(text):
    for form in ("NFC", "NFD", "NFKC", "NFKD"):
        assert normalize_unicode(form, text) == unicodedata.normalize(form, text)


@pytest.mark.parametrize("marks", ["\u0301\u0316", "\u0301\uff9e", "\u0344\u0f73"])
def test_long_combining_mark_sequence_normalizes_in_linear_time(marks):
    start_time = time.process_time()
    to_match_key("a" + marks[0] * 40_000 + marks[1] * 40_000)
    assert time.process_time() - start_time < 0.5


def test_name_maps_use_match_keys_and_keep_last_duplicate():
    names = ["Spam", "ham", "ＳＰＡＭ"]
    assert map_spellings(names) == {"spam": "ＳＰＡＭ", "ham": "ham"}
    assert map_indices(names) == {"spam": 2, "ham": 1}
