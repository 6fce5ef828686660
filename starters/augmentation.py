"""Add ordinary links, code, signatures, images, mentions and short replies to every class.

Public datasets are cleaned, so in them only spam has links, numbers or very short texts. Once these
occur in harmless and in flagged posts alike, only their content is evidence.
"""

import random
import re
import string
import tomllib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from starters.sources import GENERATED_AUTHORS, HARMLESS, Post, Source

SHORT_POSTS = Source("short_posts", "", "", {}, GENERATED_AUTHORS, "MIT", spam_weight=1)

_FRAGMENTS_PATH = Path(__file__).with_name("fragments.toml")
_ALTERNATIVE_SEPARATOR = re.compile(r"\n|(?<!\\)\|")
_WORD_PATTERN = re.compile(r"\b[a-z]{4,9}\b")
_FRAGMENT_WEIGHTS = {"link": 10, "signature": 3, "image": 2, "code": 2, "mention": 1, "reply": 1}
_PREFIX_FRAGMENTS = ("mention", "reply")
_COPY_COUNT = 30_000
_MAX_COPIED_LENGTH = 300  # A fragment has little effect on the score of a longer post.
_SPAM_COPY_FRACTION = 0.3  # Much of the spam has a link or a phone number already.
_COPY_SPAM_WEIGHT = 0.5  # A higher weight loses the spam that is only a link.
_STANDALONE_COUNTS = {"{reply}": 3000, "{code}": 1500, "{reply}\n{signature}": 1500}
_TRUNCATED_POST_COUNT = 4000


class AugmentedPost(NamedTuple):
    post: Post
    # The index of the post that it extends or truncates, if any. Both belong in the same fold.
    original_index: int | None


class _FragmentGenerator:
    """Expands the templates of fragments.toml."""

    def __init__(self, words: Sequence[str], rng: random.Random) -> None:
        self._words = words
        self._rng = rng
        document = tomllib.loads(_FRAGMENTS_PATH.read_text("utf-8"))
        self._templates = {
            name: [
                template.replace(r"\n", "\n").replace(r"\|", "|")
                for template in _ALTERNATIVE_SEPARATOR.split(templates)
            ]
            for name, templates in document.items()
        }

    def expand_template(self, template: str) -> str:
        return template.format_map(self)

    def __getitem__(self, name: str) -> str:
        rng = self._rng
        match name:
            case "word":
                return rng.choice(self._words)
            case "Word":
                return rng.choice(self._words).title()
            case "number":
                return str(int(1000 ** rng.random()))
            case "digits":
                return str(rng.randrange(1000, 10 ** rng.randint(4, 7)))
            case "id":
                return "".join(rng.choices(string.ascii_letters + string.digits, k=11))
            case "hex":
                return rng.randbytes(4).hex()
        return self.expand_template(rng.choice(self._templates[name]))


def augment_posts(posts: Sequence[Post]) -> Iterator[AugmentedPost]:
    """Yield copies of `posts` that have a fragment added, and short harmless posts."""
    rng = random.Random(0)
    short_indices = [
        index for index, post in enumerate(posts) if 0 < len(post.text) <= _MAX_COPIED_LENGTH
    ]
    spam_indices = [index for index in short_indices if posts[index].targets.get("spam")]
    other_indices = [index for index in short_indices if not posts[index].targets.get("spam")]
    harmless_indices = [index for index in other_indices if _is_harmless(posts[index])]
    words = [
        word
        for index in harmless_indices
        if posts[index].language == "en"
        for word in _WORD_PATTERN.findall(posts[index].text)
    ]
    generator = _FragmentGenerator(words, rng)

    copied_indices = [
        *rng.sample(spam_indices, int(_SPAM_COPY_FRACTION * len(spam_indices))),
        *rng.choices(other_indices, k=_COPY_COUNT),
    ]
    for index in copied_indices:
        text = _add_fragment(posts[index].text, generator, rng)
        source = posts[index].source._replace(spam_weight=_COPY_SPAM_WEIGHT)
        yield AugmentedPost(posts[index]._replace(text=text, source=source), index)
    for index in rng.choices(harmless_indices, k=_TRUNCATED_POST_COUNT):
        text = " ".join(posts[index].text.split()[: rng.randint(1, 2)])
        yield AugmentedPost(posts[index]._replace(text=text, targets={"spam": False}), index)
    for template, count in _STANDALONE_COUNTS.items():
        for _ in range(count):
            text = generator.expand_template(template)
            yield AugmentedPost(Post(text, SHORT_POSTS, "en", "", HARMLESS), None)


def _is_harmless(post: Post) -> bool:
    return "toxicity" in post.targets and not any(post.targets.values())


def _add_fragment(text: str, generator: _FragmentGenerator, rng: random.Random) -> str:
    [name] = rng.choices(list(_FRAGMENT_WEIGHTS), list(_FRAGMENT_WEIGHTS.values()))
    fragment = generator[name]
    return f"{fragment} {text}" if name in _PREFIX_FRAGMENTS else f"{text}\n{fragment}"
