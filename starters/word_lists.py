"""Turn the graded word lists in `lexicon/` into training posts."""

import random
import tomllib
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from starters.sources import (
    GENERATED_AUTHORS,
    GENERATED_POSTS,
    HARMLESS,
    INSULT,
    LANGUAGES,
    THREAT,
    TOXIC,
    Post,
    Source,
    Targets,
    is_harmless_sentence,
)

WORD_LISTS = Source(
    "word_lists", "lexicon", "", {}, GENERATED_AUTHORS, "MIT", weight=3, spam_weight=0.02
)
# English has many labelled posts, which a heavy word list would distort.
_ENGLISH_WORD_LIST = WORD_LISTS._replace(weight=1.5)
UNSPACED_LANGUAGES = ("zh", "ja")

# Maps a category to its entries.
type WordList = dict[str, list[str]]


class _Category(NamedTuple):
    targets: Targets
    post_count: int  # Per entry.


_CATEGORIES = {
    "severe": _Category({**INSULT, "severe_toxicity": True}, 8),
    "identity_attack": _Category({**INSULT, "identity_attack": True}, 6),
    "insult": _Category({**INSULT, "identity_attack": False, "severe_toxicity": False}, 6),
    "mild_insult": _Category({**HARMLESS, **INSULT}, 3),
    "profanity": _Category({**HARMLESS, **TOXIC, "profanity": True}, 5),
    "threat": _Category({**THREAT, "profanity": False, "identity_attack": False}, 8),
    "harmless": _Category(HARMLESS, 6),
}
_GENERATED_CONTEXT_RATE = 0.3
_UNACCENTED_RATE = 0.15
# Languages that are often typed without diacritics.
_UNACCENTED_LANGUAGES = ("es", "fr", "pt", "it", "pl", "cs", "tr")
_UNDECOMPOSABLE_LETTERS = str.maketrans("łı", "li")


def read_word_list(language: str) -> WordList:
    path = Path(__file__).parent / WORD_LISTS.path / f"{language}.toml"
    return tomllib.loads(path.read_text("utf-8"))


def generate_word_list_posts(posts: Sequence[Post]) -> Iterator[Post]:
    """Yield each entry inserted into harmless sentences from `posts`, and benign counterparts."""
    public_sentences: defaultdict[str, list[str]] = defaultdict(list)
    generated_sentences: defaultdict[str, list[str]] = defaultdict(list)
    for post in filter(is_harmless_sentence, posts):
        sentences = generated_sentences if post.source.name == GENERATED_POSTS else public_sentences
        sentences[post.language].append(post.text)
    for language in LANGUAGES:
        yield from _generate_language_posts(
            language, public_sentences[language], generated_sentences[language]
        )


def _generate_language_posts(
    language: str, public_sentences: Sequence[str], generated_sentences: Sequence[str]
) -> Iterator[Post]:
    rng = random.Random(language)
    source = _ENGLISH_WORD_LIST if language == "en" else WORD_LISTS
    word_list = read_word_list(language)
    all_entries = {entry for entries in word_list.values() for entry in entries}
    for category, entries in word_list.items():
        targets, post_count = _CATEGORIES[category]
        for entry in entries:
            # Without these negatives, each ordinary word of a phrase would be flagged on its own.
            ordinary_parts = [
                part for part in _split_entry(entry, language) if part not in all_entries
            ]
            for _ in range(post_count):
                is_generated = rng.random() < _GENERATED_CONTEXT_RATE
                sentence = rng.choice(generated_sentences if is_generated else public_sentences)
                part = rng.choice(ordinary_parts or [""])
                text = _insert_phrase(entry, sentence, language, rng)
                counterpart = _insert_phrase(part, sentence, language, rng)
                if language in _UNACCENTED_LANGUAGES and rng.random() < _UNACCENTED_RATE:
                    text = _remove_diacritics(text)
                    counterpart = _remove_diacritics(counterpart)
                yield Post(text, source, language, category, targets)
                yield Post(counterpart, source, language, "counterpart", HARMLESS)


def _split_entry(entry: str, language: str) -> list[str]:
    return list(entry) if language in UNSPACED_LANGUAGES else entry.split()


def _insert_phrase(phrase: str, sentence: str, language: str, rng: random.Random) -> str:
    """Insert `phrase` at a random token boundary of `sentence`."""
    tokens = _split_entry(sentence, language)
    tokens.insert(rng.randint(0, len(tokens)), phrase)
    return ("" if language in UNSPACED_LANGUAGES else " ").join(tokens)


def _remove_diacritics(text: str) -> str:
    characters = unicodedata.normalize("NFD", text.translate(_UNDECOMPOSABLE_LETTERS))
    return "".join(character for character in characters if not unicodedata.combining(character))
