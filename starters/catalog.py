"""Build the entries of `GET /starters`. Test splits are read only here, for reporting."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from bayesgate.domain.inputs import Input
from bayesgate.domain.registry import LanguageQuality, StarterInfo
from bayesgate.ml import Classifier
from bayesgate.ml.evaluation.metrics import compute_auc
from starters.evaluation_sets import EVALUATION_SETS_BY_LANGUAGE, LabelledTexts, create_test_split
from starters.sources import EMBEDDINGS, JIGSAW_COLUMNS, LANGUAGES, Post, read_rows

_DESCRIPTIONS = {
    "toxicity": "Insults, swearing, threats and attacks on groups.",
    "spam": "Adverts, scams and link drops.",
    "insult": "Insults aimed at a person or a group.",
    "profanity": "Swearing and obscene words.",
    "identity_attack": "Attacks on people for who they are.",
    "threat": "Wishing or promising harm.",
    "severe_toxicity": "The most hateful or aggressive posts.",
}
_TEST_SPLITS = {
    "toxicity": (
        EVALUATION_SETS_BY_LANGUAGE["en"],
        create_test_split("unseen/surge"),
        create_test_split("text/jigsaw_toxic"),
        create_test_split("text/wiki_toxicity"),
        EVALUATION_SETS_BY_LANGUAGE["zh"],
        create_test_split("text/germeval2018", "other"),
    ),
    "spam": (
        create_test_split("text/sms_spam", "ham"),
        create_test_split("text/youtube_spam", "ham"),
    ),
}
_MIN_POSITIVES_PER_LANGUAGE = 20
_WITHIN_TOXIC_KEY = "among its toxic posts"
_WEAK_ATTRIBUTE_AUC = 0.85
_WEAK_LANGUAGE_AUC = 0.75


def build_catalog(
    classifier: Classifier, posts: Sequence[Post], data_directory: Path
) -> list[StarterInfo]:
    """Return one entry per starter in `classifier`, which was trained on `posts`."""
    entries = []
    for starter, description in _DESCRIPTIONS.items():
        aucs = {
            name: _measure_auc(classifier, starter, labelled_texts)
            for name, labelled_texts in _read_test_splits(starter, data_directory).items()
        }
        languages = _list_languages(starter, posts)
        entry = StarterInfo(
            name=starter,
            description=description,
            languages=languages,
            sources=_list_attributions(starter, posts),
            figures=aucs,
            weak=aucs.get(_WITHIN_TOXIC_KEY, 1) < _WEAK_ATTRIBUTE_AUC,
            by_language=dict.fromkeys(languages, LanguageQuality("unmeasured", None, None))
            | _measure_languages(classifier, starter, aucs, data_directory),
        )
        entries.append(entry)
    return entries


def _measure_auc(classifier: Classifier, starter: str, labelled_texts: LabelledTexts) -> float:
    inputs: list[Input] = [{"text": text} for text in labelled_texts.texts]
    probabilities = classifier.predict(inputs).probabilities
    odds = probabilities[:, classifier.labels.index(starter)] / probabilities[:, 0]
    return round(compute_auc(odds, np.array(labelled_texts.is_positive)) or 0, 3)


def _read_test_splits(starter: str, data_directory: Path) -> dict[str, LabelledTexts]:
    if starter not in JIGSAW_COLUMNS:
        return {split.name: split.read_texts(data_directory) for split in _TEST_SPLITS[starter]}
    all_rows = read_rows(data_directory / "text/jigsaw_toxic/test_multilabel.csv")
    # Any toxicity score has a high AUC on all rows. The toxic subset isolates the attribute.
    toxic_rows = [row for row in all_rows if row["toxic"] == "1"]
    return {
        name: LabelledTexts(
            [row["text"] for row in rows], [row[JIGSAW_COLUMNS[starter]] == "1" for row in rows]
        )
        for name, rows in {"jigsaw_toxic": all_rows, _WITHIN_TOXIC_KEY: toxic_rows}.items()
    }


def _measure_languages(
    classifier: Classifier, starter: str, test_split_aucs: dict[str, float], data_directory: Path
) -> dict[str, LanguageQuality]:
    """Return the quality in each language that has a test set for `starter`."""
    if starter != "toxicity":  # The other starters have only English test splits.
        name, auc = next(iter(test_split_aucs.items()))
        return {"en": _rate_language(auc, name)}
    return {
        language: _rate_language(
            _measure_auc(classifier, starter, test_set.read_texts(data_directory)), test_set.name
        )
        for language, test_set in EVALUATION_SETS_BY_LANGUAGE.items()
    }


def _rate_language(auc: float, test_set_name: str) -> LanguageQuality:
    return LanguageQuality("weak" if auc < _WEAK_LANGUAGE_AUC else "measured", auc, test_set_name)


def _list_languages(starter: str, posts: Sequence[Post]) -> list[str]:
    """Return the languages with enough positive posts for `starter`."""
    counts = Counter(post.language for post in posts if post.targets.get(starter))
    return [language for language in LANGUAGES if counts[language] >= _MIN_POSITIVES_PER_LANGUAGE]


def _list_attributions(starter: str, posts: Sequence[Post]) -> list[dict[str, str]]:
    """Return the name, authors and licence of each source that `starter` was trained on."""
    # A Jigsaw attribute includes the toxicity weights, and therefore all of their sources.
    targets = {starter, "toxicity"} if starter in JIGSAW_COLUMNS else {starter}
    sources = {post.source.name: post.source for post in posts if targets & post.targets.keys()}
    return [
        {"name": source.name, "authors": source.authors, "licence": source.licence}
        for source in (*sources.values(), EMBEDDINGS)
    ]
