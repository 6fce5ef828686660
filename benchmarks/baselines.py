"""Baseline classifiers that a user could deploy instead of bayesgate."""

import re
import tempfile
import time
from collections.abc import Callable, Sequence
from typing import Any

from sklearn.feature_extraction.text import CountVectorizer, TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import MultinomialNB
from sklearn.pipeline import make_pipeline, make_union

# Lazy, so that the service can be measured when these packages are not installed.
lazy import fasttext
lazy import profanity_check

from benchmarks.datasets import TextDataset

type Probabilities = dict[str, float]
type Predictor = Callable[[Sequence[Any]], list[Probabilities]]

HAN_PATTERN = re.compile(r"[\u4e00-\u9fff]")
_TOKEN_PATTERN = re.compile(r"[^\W\u4e00-\u9fff]+|\S")
_LABEL_PREFIX = "__label__"


class FastTextPredictor:
    """fastText with bigrams and 32 dimensions, trained on construction.

    Training takes 10 epochs with subwords of 3 to 5 characters, or 25 epochs without subwords.
    """

    def __init__(self, dataset: TextDataset, *, use_subwords: bool = True) -> None:
        train_supervised = fasttext.train_supervised  # Resolve the lazy import before timing.
        options = {"epoch": 10, "minn": 3, "maxn": 5} if use_subwords else {"epoch": 25}
        with tempfile.NamedTemporaryFile("w", encoding="utf-8") as file:
            for text, label in dataset:
                file.write(f"{_LABEL_PREFIX}{label} {separate_tokens(text)}\n")
            file.flush()
            start_time = time.perf_counter()
            self._model = train_supervised(
                file.name, wordNgrams=2, dim=32, lr=0.5, thread=1, verbose=0, **options
            )
            self.training_seconds = time.perf_counter() - start_time

    def __call__(self, texts: Sequence[str]) -> list[Probabilities]:
        tokenized_texts = [separate_tokens(text) for text in texts]
        label_rows, score_rows = self._model.predict(tokenized_texts, k=-1)
        return [
            dict(
                zip(
                    [label.removeprefix(_LABEL_PREFIX) for label in labels],
                    scores.tolist(),
                    strict=True,
                )
            )
            for labels, scores in zip(label_rows, score_rows, strict=True)
        ]


def fit_multinomial_nb(dataset: TextDataset) -> Predictor:
    pipeline = make_pipeline(CountVectorizer(), MultinomialNB())
    return fit_estimator(pipeline, dataset.texts, dataset.labels)


def fit_tfidf_logistic_regression(dataset: TextDataset, *, balanced: bool = False) -> Predictor:
    class_weight = "balanced" if balanced else None
    estimator = LogisticRegression(C=4, max_iter=1000, class_weight=class_weight)
    pipeline = make_pipeline(build_tfidf_vectorizer(dataset), estimator)
    return fit_estimator(pipeline, dataset.texts, dataset.labels)


def predict_profanity(texts: Sequence[str]) -> list[float]:
    """Return each text's probability from alt-profanity-check, which is pretrained."""
    return list(profanity_check.predict_prob(texts))


def build_tfidf_vectorizer(dataset: TextDataset) -> Any:
    """Return a vectorizer of words, bigrams and character 2-5-grams (1-4-grams for Chinese)."""
    chinese_count = sum(bool(HAN_PATTERN.search(text)) for text in dataset.texts)
    is_chinese = chinese_count > len(dataset.texts) / 2
    character_range = (1, 4) if is_chinese else (2, 5)
    return make_union(
        TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True),
        TfidfVectorizer(analyzer="char_wb", ngram_range=character_range, sublinear_tf=True),
    )


def fit_estimator(estimator: Any, inputs: Sequence[Any], labels: Sequence[str]) -> Predictor:
    """Fit a scikit-learn estimator, and return a predictor of probabilities by label."""
    class_names = estimator.fit(inputs, labels).classes_.tolist()

    def predict_probabilities(items: Sequence[Any]) -> list[Probabilities]:
        rows = estimator.predict_proba(items).tolist()
        return [dict(zip(class_names, row, strict=True)) for row in rows]

    return predict_probabilities


def get_top_label(probabilities: Probabilities) -> str:
    return max(probabilities, key=probabilities.__getitem__)


def separate_tokens(text: str) -> str:
    """Return `text` in lower case with a space between tokens, as fastText expects."""
    return " ".join(_TOKEN_PATTERN.findall(text.lower()))
