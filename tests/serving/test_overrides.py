import random
import sys
import unicodedata

import pytest

from bayesgate.domain.fingerprints import INVISIBLE_CHARACTERS
from bayesgate.domain.text import clean_text
from bayesgate.services.samples import corrections
from bayesgate.serving.overrides import LabelOverride, OverrideCache
from bayesgate.serving.prefilter import compute_prefilter_hashes
from tests.support.samples import build_record, upload_records


def fold_text(text):
    return INVISIBLE_CHARACTERS.sub("", unicodedata.normalize("NFKC", clean_text(text)).casefold())


def compute_hashes(texts):
    return compute_prefilter_hashes([{"text": text} for text in texts])


@pytest.mark.parametrize("fold", [fold_text, lambda text: unicodedata.normalize("NFD", text)])
def test_prefilter_hash_is_invariant_under_case_folding_and_normalization(fold):
    """This implies that posts with equal post keys have equal prefilter hashes."""
    characters = list(map(chr, range(sys.maxunicode + 1)))
    characters = [
        character for character in characters if unicodedata.category(character) not in ("Cn", "Co")
    ]
    pairs = zip(
        characters, compute_hashes(characters), compute_hashes(map(fold, characters)), strict=True
    )
    assert [
        character for character, original_hash, folded_hash in pairs if original_hash != folded_hash
    ] == []


def test_prefilter_hashes_of_distinct_posts_rarely_collide():
    rng = random.Random(0)
    texts = {"".join(sorted(rng.choices("abcdefghijklmnop好人", k=20))) for _ in range(2_000)}
    assert len(set(compute_hashes(texts))) == len(texts)


def test_batch_lookup_finds_overrides_in_incremental_and_new_caches(context):
    upload_records(context, [build_record("a", "ok"), build_record("b", "spam")])
    for text in ("Free bonus for everyone who clicks today", "Straße, été, 한국", "gone"):
        corrections.submit_correction(context, "m", build_record(text, "spam", text))
    corrections.submit_correction(context, "m", {"tokens": ["快来", "加群"], "label": "ok"})
    corrections.undo_correction(context, "m", "gone")
    items = [
        {"text": "ｆｒｅｅ bo\u200bnus for everyone who clicks TODAY\n"},
        {"text": "bonus Free for everyone who clicks today"},
        {"tokens": ["STRASSE,", unicodedata.normalize("NFD", "ÉTÉ, 한국")]},
        {"text": ""},
        {"features": [1]},
        {"text": "gone"},
        {"text": "快来加群"},
    ]
    new_cache = OverrideCache()
    with context.database.begin_read() as connection:
        new_cache.refresh(connection)
    expected = [
        (0, LabelOverride("spam", False)),
        (2, LabelOverride("spam", True)),
        (6, LabelOverride("ok", True)),
    ]
    for cache in (context.overrides, new_cache):
        overrides = cache.get_model_overrides(context.snapshot.models["m"].id)
        assert overrides.find_overrides(items) == expected
        assert overrides.find_overrides(items[:2]) == expected[:1]
