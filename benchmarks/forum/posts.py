"""Draw the forum's training posts and its traffic from training splits, without replacement."""

import random
from collections.abc import Iterator
from itertools import count, islice
from pathlib import Path
from typing import NamedTuple

from benchmarks.datasets import read_text_dataset
from benchmarks.forum.campaign import generate_campaign_text

BENIGN_LABEL = "ok"
CAMPAIGN_START_DAY = 7  # Zero-based.
# Maps each forum label to its source datasets, and to the label that it has in each.
_SOURCE_LABELS = {
    BENIGN_LABEL: {"jigsaw_toxic": "not-toxic", "wiki_toxicity": "not-toxic"},
    "toxic": {"jigsaw_toxic": "toxic"},
    "spam": {"youtube_spam": "spam"},
}
_TRAINING_POST_COUNTS = {BENIGN_LABEL: 4000, "toxic": 1700, "spam": 300}
_INTERVAL_POST_COUNTS = {BENIGN_LABEL: 286, "toxic": 12, "spam": 2}
_CAMPAIGN_POSTS_PER_INTERVAL = 10


class Post(NamedTuple):
    id: str
    text: str
    label: str
    is_campaign: bool = False


class PostGenerator:
    def __init__(self, data_directory: Path, seed: int, *, include_links: bool) -> None:
        self._include_links = include_links
        self._rng = random.Random(seed)
        self._post_ids = map("post-{}".format, count())
        self._unused_texts = {
            label: self._load_shuffled_texts(data_directory, label) for label in _SOURCE_LABELS
        }

    def generate_training_posts(self) -> list[Post]:
        return self._draw_posts(_TRAINING_POST_COUNTS)

    def generate_interval_posts(self, day_index: int) -> list[Post]:
        """Return the posts of one six-hour interval."""
        posts = self._draw_posts(_INTERVAL_POST_COUNTS)
        if day_index >= CAMPAIGN_START_DAY:
            for _ in range(_CAMPAIGN_POSTS_PER_INTERVAL):
                text = generate_campaign_text(
                    self._rng, day_index, include_links=self._include_links
                )
                posts.append(Post(next(self._post_ids), text, "spam", is_campaign=True))
        self._rng.shuffle(posts)
        return posts

    def _draw_posts(self, counts_by_label: dict[str, int]) -> list[Post]:
        return [
            Post(next(self._post_ids), text, label)
            for label, post_count in counts_by_label.items()
            for text in islice(self._unused_texts[label], post_count)
        ]

    def _load_shuffled_texts(self, data_directory: Path, forum_label: str) -> Iterator[str]:
        texts: set[str] = set()
        for dataset_name, source_label in _SOURCE_LABELS[forum_label].items():
            dataset = read_text_dataset(data_directory / "text" / dataset_name / "train.csv")
            texts |= {text for text, label in dataset if label == source_label and text.strip()}
        return iter(self._rng.sample(sorted(texts), len(texts)))
