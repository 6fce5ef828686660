"""The training sources of the starters.

The source weights were chosen by leave-one-source-out cross-validation (`--trial`).
"""

import csv
import random
import re
import string
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

import regex

from bayesgate.starters import STARTER_NAMES

# Maps a starter to the post's binary label. The post is not used to train an absent starter.
type Targets = Mapping[str, bool]

TOXIC: Targets = {"toxicity": True, "spam": False}
CIVIL: Targets = {"toxicity": False, "spam": False}
SPAM: Targets = {"toxicity": False, "spam": True}
NOT_SPAM: Targets = {"spam": False}
IDENTITY_ATTACK: Targets = {**TOXIC, "identity_attack": True}
CIVIL_NO_IDENTITY_ATTACK: Targets = {**CIVIL, "identity_attack": False}
HARMLESS: Targets = dict.fromkeys(STARTER_NAMES, False)
INSULT: Targets = {**TOXIC, "insult": True, "threat": False}
THREAT: Targets = {**TOXIC, "threat": True}

LANGUAGES = (
    *("en", "zh", "es", "fr", "de", "pt", "it", "nl", "pl", "cs"),
    *("sv", "ru", "uk", "tr", "ar", "hi", "id", "vi", "ja", "ko"),
)

# Maps an attribute starter to its column in Jigsaw's multi-label files.
JIGSAW_COLUMNS = {
    "insult": "insult",
    "profanity": "obscene",
    "identity_attack": "identity_hate",
    "threat": "threat",
    "severe_toxicity": "severe_toxic",
}
GENERATED_AUTHORS = "bayesgate (written and labelled by a language model)"
COMMON_VOICE = "common_voice"
GENERATED_POSTS = "forum_posts"


class Source(NamedTuple):
    name: str
    path: str  # Relative to `posts/` for a .tsv file, and otherwise to the data directory.
    language: str  # Empty if each row's `kind` column contains its language.
    targets_by_label: Mapping[str, Targets]
    authors: str
    licence: str
    weight: float = 1.0
    spam_weight: float = 0.3  # Lower, because most sources have only negatives for spam.

    def get_weight(self, starter: str) -> float:
        """Return the sample weight of this source's posts when training `starter`."""
        return self.spam_weight if starter == "spam" else self.weight


class Post(NamedTuple):
    text: str
    source: Source
    language: str
    category: str  # The row's `kind` column, or empty.
    targets: Targets
    original_index: int | None = None  # Of the post that this one is an augmented copy of.


_BINARY_TARGETS = {"toxic": TOXIC, "not-toxic": CIVIL}
_HATE_TARGETS = {"toxic": IDENTITY_ATTACK, "not-toxic": CIVIL_NO_IDENTITY_ATTACK}
_SPAM_TARGETS = {"spam": SPAM, "ham": NOT_SPAM}
_GENERATED_TARGETS = {"ok": HARMLESS, "spam": SPAM, "insult": INSULT, "threat": THREAT}
_HARMLESS_TEST_MODULUS = 10

EMBEDDINGS = Source(
    "potion-multilingual-128M",
    "minishlab/potion-multilingual-128M",
    "",
    {},
    "Minish Lab 2025",
    "MIT",
)
SOURCES = (
    Source(
        "jigsaw_toxic",
        "text/jigsaw_toxic/train.csv",
        "en",
        _BINARY_TARGETS,
        "Jigsaw 2018; Wulczyn, Thain, Dixon 2017",
        "CC0",
    ),
    Source(
        "wiki_toxicity",
        "text/wiki_toxicity/train.csv",
        "en",
        _BINARY_TARGETS,
        "Pavlopoulos, Sorensen, Dixon, Thain, Androutsopoulos 2020",
        "Apache-2.0",
    ),
    Source(
        "davidson",
        "text/davidson/train.csv",
        "en",
        {"hate": IDENTITY_ATTACK, "offensive": TOXIC, "neither": CIVIL_NO_IDENTITY_ATTACK},
        "Davidson, Warmsley, Macy, Weber 2017",
        "MIT",
    ),
    Source(
        "toxic_spans",
        "starter/toxic_spans.csv",
        "en",
        {"toxic": TOXIC},
        "Pavlopoulos, Sorensen, Laugier, Androutsopoulos 2021",
        "CC0",
    ),
    Source(
        "paradetox",
        "starter/paradetox.csv",
        "en",
        _BINARY_TARGETS,
        "Logacheva et al. 2022",
        "CC0",
    ),
    Source(
        "paradetox_unrewritten",
        "starter/paradetox_unrewritten.csv",
        "en",
        {"toxic": TOXIC},
        "Logacheva et al. 2022",
        "CC0",
    ),
    # Many `not-sexist` posts are otherwise abusive, so they have no toxicity target.
    Source(
        "edos",
        "starter/edos.csv",
        "en",
        {"sexist": IDENTITY_ATTACK, "not-sexist": NOT_SPAM},
        "Kirk, Yin, Vidgen, Röttger 2023",
        "CC0",
    ),
    Source(
        "goemotions",
        "starter/goemotions.csv",
        "en",
        {"not-angry": CIVIL_NO_IDENTITY_ATTACK},
        "Demszky et al. 2020",
        "Apache-2.0",
    ),
    Source(
        "convabuse",
        "starter/convabuse.csv",
        "en",
        {"abusive": TOXIC, "not-abusive": CIVIL},
        "Cercas Curry, Abercrombie, Rieser 2021",
        "CC BY 4.0",
    ),
    Source(
        "cold",
        "text/cold/train.csv",
        "zh",
        {"offensive": IDENTITY_ATTACK, "safe": CIVIL_NO_IDENTITY_ATTACK},
        "Deng, Zhou, Sun, Mi, Huang 2022",
        "Apache-2.0",
    ),
    Source(
        "swsr",
        "starter/swsr.csv",
        "zh",
        {"sexist": IDENTITY_ATTACK, "not-sexist": CIVIL},
        "Jiang, Yang, Liu, Zubiaga 2022",
        "MIT",
    ),
    Source(
        "germeval2018",
        "text/germeval2018/train.csv",
        "de",
        {"offense": TOXIC, "other": CIVIL},
        "Wiegand, Siegel, Ruppenhofer 2018",
        "CC BY 4.0",
    ),
    Source(
        "korean_curses",
        "starter/korean_curses.csv",
        "ko",
        {"curse": TOXIC, "clean": CIVIL},
        "2runo 2020",
        "MIT",
    ),
    Source(
        "sms_spam",
        "text/sms_spam/train.csv",
        "en",
        _SPAM_TARGETS,
        "Almeida, Gómez Hidalgo, Yamakami 2011",
        "CC BY 4.0",
        spam_weight=1,
    ),
    Source(
        "youtube_spam",
        "text/youtube_spam/train.csv",
        "en",
        _SPAM_TARGETS,
        "Alberto, Lochter, Almeida 2015",
        "CC BY 4.0",
        spam_weight=1,
    ),
    Source(
        "en_dynahate",
        "starter/en_dynahate.csv",
        "en",
        _HATE_TARGETS,
        "Vidgen, Thrush, Waseem, Kiela 2021",
        "CC BY 4.0",
        weight=0.5,
    ),
    Source(
        "en_hatexplain",
        "starter/en_hatexplain.csv",
        "en",
        _BINARY_TARGETS,
        "Mathew et al. 2021",
        "MIT",
        weight=0.5,
    ),
    Source(
        "en_github_incivility",
        "starter/en_github_incivility.csv",
        "en",
        _BINARY_TARGETS,
        "Ehsani, Imran, Zita, Damevski, Chatterjee 2024",
        "MIT",
    ),
    Source(
        "en_openai_moderation",
        "starter/en_openai_moderation.csv",
        "en",
        _BINARY_TARGETS,
        "Markov et al. 2022",
        "MIT",
    ),
    Source(
        "de_gahd",
        "starter/de_gahd.csv",
        "de",
        _HATE_TARGETS,
        "Goldzycher, Röttger, Schneider 2024",
        "CC BY 4.0",
    ),
    Source(
        "es_clandestino",
        "starter/es_clandestino.csv",
        "es",
        _BINARY_TARGETS,
        "Microsoft 2023",
        "MIT",
    ),
    Source(
        "fr_toxifrench",
        "starter/fr_toxifrench.csv",
        "fr",
        _BINARY_TARGETS,
        "Delaval et al. 2025",
        "MIT",
    ),
    Source(
        "fr_jigsaw_translated",
        "starter/fr_jigsaw_translated.csv",
        "fr",
        _BINARY_TARGETS,
        "Delaval et al. 2025",
        "MIT",
    ),
    Source(
        "it_pejorativity",
        "starter/it_pejorativity.csv",
        "it",
        _BINARY_TARGETS,
        "Muti et al. 2024",
        "CC BY",
    ),
    Source(
        "pt_tupy", "starter/pt_tupy.csv", "pt", _HATE_TARGETS, "Oliveira, Reis, Ebecken 2023", "MIT"
    ),
    Source(
        "ar_mpold",
        "starter/ar_mpold.csv",
        "ar",
        _BINARY_TARGETS,
        "Chowdhury et al. 2020",
        "Apache-2.0",
    ),
    Source(
        "tr_mayda1",
        "starter/tr_mayda1.csv",
        "tr",
        _BINARY_TARGETS,
        "Mayda, Diri, Dalyan 2021",
        "MIT",
    ),
    Source(
        "id_youtube_gambling",
        "starter/id_youtube_gambling.csv",
        "id",
        _SPAM_TARGETS,
        "yusufwdn/judol-detector",
        "MIT",
        spam_weight=1,
    ),
    Source(
        "ru_tgspam",
        "starter/ru_tgspam.csv",
        "ru",
        _SPAM_TARGETS,
        "umputun/tg-spam",
        "MIT",
        spam_weight=1,
    ),
    *(
        Source(
            COMMON_VOICE,
            f"harmless/{language}.csv",
            language,
            {"not-toxic": HARMLESS},
            "Mozilla Common Voice contributors",
            "CC0",
            # Chinese has few of these sentences, and many flagged posts from other sources.
            weight=4 if language == "zh" else 0.3,
            spam_weight=6 if language == "zh" else 0.1,
        )
        for language in LANGUAGES
        if language != "en"
    ),
    *(
        Source(
            GENERATED_POSTS,
            f"{language}.tsv",
            language,
            _GENERATED_TARGETS,
            GENERATED_AUTHORS,
            "MIT",
            weight=2,
            spam_weight=2 if language in ("en", "zh") else 8,  # The others have few posts.
        )
        for language in LANGUAGES
    ),
    Source(
        GENERATED_POSTS,
        "other.tsv",
        "",
        _GENERATED_TARGETS,
        GENERATED_AUTHORS,
        "MIT",
        spam_weight=8,
    ),
    Source(
        "civility",
        "civility.tsv",
        "",
        {"toxic": TOXIC, "ok": CIVIL_NO_IDENTITY_ATTACK},
        GENERATED_AUTHORS,
        "MIT",
        weight=3,
    ),
)
_USER_PLACEHOLDER_PATTERN = re.compile(r"@[Uu]ser(?:\.IDX)?\b|<user>|\bUSER\b")
# Each letter of Thai, Lao, Khmer or Burmese is a term, so a few posts would make these uncovered
# languages in-vocabulary.
_UNCOVERED_SCRIPT_PATTERN = regex.compile(r"\p{Line_Break=SA}")
_WORD_PATTERN = regex.compile(r"[\p{L}\p{M}]+")
_EXAMPLE_DOMAIN_PATTERN = re.compile(r"\.example\b")
_PLACEHOLDER_NUMBER_PATTERN = re.compile(r"\d{5,}|(?<![\d,.$£€])(?:555|0\d\d+)")


def read_rows(path: Path) -> list[dict[str, str]]:
    """Read a CSV file, or an unquoted TSV file if the extension is .tsv."""
    with path.open(encoding="utf-8", newline="") as file:
        if path.suffix == ".tsv":
            return list(csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE))
        return list(csv.DictReader(file))


def is_harmless_sentence(post: Post) -> bool:
    """Return whether `post` is benign and from a source whose benign posts have no abuse."""
    is_clean_source = post.source.name in (COMMON_VOICE, GENERATED_POSTS, "goemotions")
    return is_clean_source and not any(post.targets.values())


def split_words(text: str) -> list[str]:
    return _WORD_PATTERN.findall(text.lower())


def is_harmless_test_sentence(text: str) -> bool:
    """Return whether a Common Voice sentence is reserved for measuring false positives."""
    return zlib.crc32(text.encode()) % _HARMLESS_TEST_MODULUS == 0


def read_posts(data_directory: Path) -> Iterator[Post]:
    """Yield the posts of every source in SOURCES."""
    jigsaw_targets_by_text = {
        row["text"]: {starter: row[column] == "1" for starter, column in JIGSAW_COLUMNS.items()}
        for row in read_rows(data_directory / "text/jigsaw_toxic/train_multilabel.csv")
    }
    posts_directory = Path(__file__).parent / "posts"
    for source in SOURCES:
        directory = posts_directory if source.path.endswith(".tsv") else data_directory
        for row in read_rows(directory / source.path):
            text = _UNCOVERED_SCRIPT_PATTERN.sub("", row["text"])
            if source.name == COMMON_VOICE and is_harmless_test_sentence(row["text"]):
                continue
            if source.authors != GENERATED_AUTHORS:
                text = _USER_PLACEHOLDER_PATTERN.sub("", text)
            targets = source.targets_by_label[row["label"]]
            category = row.get("kind", "")
            if source.name == "jigsaw_toxic":
                targets = {**targets, **jigsaw_targets_by_text[row["text"]]}
            if source.authors == GENERATED_AUTHORS:
                text = _randomize_placeholders(text)
            yield Post(text, source, source.language or category, category, targets)


def _randomize_placeholders(text: str) -> str:
    """Replace `.example` domains and fictional numbers with random ones, seeded by `text`.

    Otherwise the classifier would learn these artifacts of generated posts as features.
    """
    rng = random.Random(text)
    suffixes = (".com", ".com", ".org", ".net")
    text = _EXAMPLE_DOMAIN_PATTERN.sub(lambda _: rng.choice(suffixes), text)
    return _PLACEHOLDER_NUMBER_PATTERN.sub(
        lambda match: "".join(rng.choices(string.digits, k=len(match[0]))), text
    )
