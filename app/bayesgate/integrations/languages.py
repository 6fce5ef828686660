"""Language identification, and detection of posts that a model cannot score."""

import functools
import logging
import threading
from collections.abc import Iterable

lazy from py3langid import langid

from bayesgate import ml, starters
from bayesgate.concurrency import run_in_thread
from bayesgate.domain.predictions import Prediction

_MAX_DETECTED_CHARS = 300
_MIN_CONFIDENCE = 0.3
_MIN_CONCLUSIVE_SCORE = 0.99
# The detector often reports these for short posts in the related language.
_PARENT_LANGUAGES = {"pcm": "en", "yue": "zh", "wuu": "zh", "ary": "ar", "arz": "ar"}

logger = logging.getLogger(__name__)
_load_lock = threading.Lock()


def is_inconclusive(prediction: Prediction) -> bool:
    """Return whether the model knew too little of the post for its score to be meaningful.

    A very high score is still conclusive. Otherwise padding in another language would hide abuse.
    """
    reason = prediction.get("reason")
    is_unfamiliar = reason == "unfamiliar" or (prediction["basis"] == "prior" and reason is None)
    return is_unfamiliar and prediction["score"] < _MIN_CONCLUSIVE_SCORE


async def detect_languages(text: str, min_confidence: float = _MIN_CONFIDENCE) -> list[str]:
    """Return the ISO 639 code of `text` in a list, which is empty below `min_confidence`.

    The first call loads the detector, which takes about a second and 80 MB.
    """
    if not _load_detector.cache_info().currsize:
        await run_in_thread(_load_detector_once)
    detector = _load_detector()
    if detector is None:
        return []
    language, confidence = detector.classify(text[:_MAX_DETECTED_CHARS])
    return [_PARENT_LANGUAGES.get(language, language)] if confidence >= min_confidence else []


async def list_model_languages(classifier: ml.Classifier) -> list[str]:
    """Return the language of the classifier's top words, followed by those of its starters."""
    languages = []
    features_by_label = classifier.report["telling_words"]
    # Labels are interleaved, because the detector reads only a prefix.
    ranked_features = zip(*filter(None, features_by_label.values()), strict=False)
    top_words = [feature.get("word", "") for rank in ranked_features for feature in rank]
    if any(top_words):
        languages += await detect_languages(" ".join(top_words), min_confidence=0)
    starter_gain = classifier.report.get("starters")
    for starter in starters.list_starters():
        if starter_gain and starter.name in starter_gain["names"]:
            languages += starter.languages
    return languages


def has_common_language(tags: Iterable[str], languages: Iterable[str]) -> bool:
    """Return whether one of the BCP 47 `tags`, such as "en-GB", is in `languages`."""
    primary_subtags = {tag.replace("_", "-").partition("-")[0].lower() for tag in tags}
    return not primary_subtags.isdisjoint(languages)


def _load_detector_once() -> None:
    with _load_lock:  # `functools.cache` would let concurrent first calls each load it.
        _load_detector()


@functools.cache
def _load_detector() -> langid.LanguageIdentifier | None:
    try:
        return langid.LanguageIdentifier.from_model_file(langid.MODEL_FILE, norm_probs=True)
    except OSError as error:  # It decompresses its model to a temporary file.
        logger.warning("Could not load the language detector: %s", error.strerror)
        return None
