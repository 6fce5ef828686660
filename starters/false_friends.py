"""Words that are abusive in one language and ordinary in another, such as Swedish "slut"."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from starters.sources import (
    GENERATED_AUTHORS,
    LANGUAGES,
    Post,
    Source,
    is_harmless_sentence,
    split_words,
)
from starters.word_lists import UNSPACED_LANGUAGES, read_word_list

FALSE_FRIENDS = Source("false_friends", "", "", {}, GENERATED_AUTHORS, "MIT")
_CONTEXT_WORD_COUNT = 300
_MIN_ORDINARY_WORD_COUNT = 2


def generate_false_friend_posts(posts: Sequence[Post]) -> Iterator[Post]:
    """Yield unlabelled two-word posts: a word that identifies a language, then a false friend.

    Training gives each of these bigrams the weight that cancels its second word.
    """
    word_counts: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for post in filter(is_harmless_sentence, posts):
        word_counts[post.language].update(split_words(post.text))
    frequent_words = {
        language: {word for word, _ in counts.most_common(_CONTEXT_WORD_COUNT)}
        for language, counts in word_counts.items()
    }
    abusive_languages = defaultdict(list)
    for language in LANGUAGES:
        word_list = read_word_list(language)
        harmless_entries = word_list.pop("harmless")
        word_counts[language].update(harmless_entries * _MIN_ORDINARY_WORD_COUNT)
        for entry in set().union(*word_list.values()):
            abusive_languages[entry].append(language)

    for word, languages in sorted(abusive_languages.items()):
        ambiguous_words = set().union(*(frequent_words[language] for language in languages))
        for language in LANGUAGES:
            if language in languages or language in UNSPACED_LANGUAGES:
                continue
            if word_counts[language][word] >= _MIN_ORDINARY_WORD_COUNT:
                for context_word in sorted(frequent_words[language] - ambiguous_words):
                    yield Post(f"{context_word} {word}", FALSE_FRIENDS, language, "", {})
