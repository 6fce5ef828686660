"""Static multilingual embeddings, which give a weight to words that no labelled post contains."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain
from typing import Self

import numpy as np
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from safetensors.numpy import load_file
from tokenizers import CompiledTokenizer, Tokenizer

from bayesgate.features.tokenizer import term_extraction
from bayesgate.features.vocabulary_builder import VocabularyBuilder
from starters.sources import EMBEDDINGS, Post, split_words
from starters.word_lists import UNSPACED_LANGUAGES

_WORD_START = "▁"
_NGRAM_LENGTHS = (3, 4)
_SMOOTHING = 0.1  # The share of the model's n-gram frequencies in each language's.
_MIN_MEAN_LOG_RATIO = 1.1
# A pair of ideographs is a word only if the model has one token for it, after the word start.
_MAX_CJK_NGRAM_TOKENS = 2
_L2_PENALTY = 120.0
_NEWTON_STEP_COUNT = 6
_HESSIAN_STRIDE = 8  # The Hessian is estimated from one post in this many.


@dataclass(frozen=True)
class Embeddings:
    tokenizer: CompiledTokenizer
    token_vectors: NDArray[np.float32]  # Shape (n_tokens, n_dimensions).

    @classmethod
    def download(cls) -> Self:
        """Load the model from the Hugging Face cache, downloading it if necessary."""
        tokenizer = Tokenizer.from_file(hf_hub_download(EMBEDDINGS.path, "tokenizer.json"))
        tensors = load_file(hf_hub_download(EMBEDDINGS.path, "model.safetensors"))
        return cls(tokenizer.compile(), tensors["embeddings"])

    def embed_terms(
        self, builder: VocabularyBuilder, term_indices: NDArray[np.int64]
    ) -> NDArray[np.float32]:
        """Return vectors of shape (n_terms, n_dimensions), zero for terms that are not words."""
        vectors = np.zeros((term_indices.size, self.token_vectors.shape[1]), np.float32)
        kinds = builder.kinds[term_indices]
        is_cjk_ngram = kinds == term_extraction.CJK_NGRAM
        is_word = (kinds <= term_extraction.LOGOGRAM) | is_cjk_ngram
        for row in np.flatnonzero(is_word & builder.has_spelling(term_indices)):
            spelling = builder.get_spelling(term_indices[row])
            token_ids = self.tokenizer.encode(spelling, add_special_tokens=False).ids
            if token_ids and not (is_cjk_ngram[row] and len(token_ids) > _MAX_CJK_NGRAM_TOKENS):
                vectors[row] = self.token_vectors[token_ids].sum(axis=0) / len(token_ids) ** 0.5
        return vectors

    def generate_word_posts(self, posts: Iterable[Post]) -> Iterator[Post]:
        """Yield an unlabelled post per word of the model that is spelled like those in `posts`.

        The model has about 100 languages, and posts in uncovered ones must stay out of vocabulary.
        So a word's character n-grams must be likelier in a language of `posts` than in the model.
        """
        words_by_language = defaultdict(set)
        for post in posts:
            if post.language not in UNSPACED_LANGUAGES:
                words_by_language[post.language].update(split_words(post.text))
        tokens = (token for token in self.tokenizer.get_vocab() if token.startswith(_WORD_START))
        model_words = sorted({word for token in tokens for word in split_words(token)})
        model_frequencies = _compute_ngram_frequencies(model_words)
        ngram_indices = {ngram: index for index, ngram in enumerate(model_frequencies)}
        language_frequencies = np.transpose(
            [
                [frequencies.get(ngram, 0) for ngram in ngram_indices]
                for frequencies in map(_compute_ngram_frequencies, words_by_language.values())
            ]
        )
        ratios = language_frequencies / np.array([*model_frequencies.values()])[:, None]
        log_ratios = np.log((1 - _SMOOTHING) * ratios + _SMOOTHING)
        for word in model_words:
            rows = [ngram_indices[ngram] for ngram in _extract_ngrams(word)]
            if log_ratios[rows].sum(axis=0).max() > _MIN_MEAN_LOG_RATIO * len(rows):
                yield Post(word, EMBEDDINGS, "", "", {})


def fit_logistic_regression(
    vectors: NDArray[np.float32],
    is_positive: NDArray[np.bool_],
    sample_weights: NDArray[np.floating],
) -> NDArray[np.float32]:
    """Return the coefficients, of shape (n_dimensions,), by Newton's method.

    `vectors` has shape (n_posts, n_dimensions). The intercept is fitted but not returned.
    """
    rows = np.flatnonzero(sample_weights)
    inputs = np.pad(vectors[rows], ((0, 0), (0, 1)), constant_values=1)
    weights = sample_weights[rows].astype(np.float32)
    coefficients = np.zeros(inputs.shape[1], np.float32)
    for _ in range(_NEWTON_STEP_COUNT):
        probabilities = (1 + np.tanh(inputs @ coefficients / 2)) / 2
        errors = weights * (probabilities - is_positive[rows])
        gradient = errors @ inputs + _L2_PENALTY * coefficients
        curvatures = _HESSIAN_STRIDE * weights * probabilities * (1 - probabilities)
        scaled_inputs = inputs[::_HESSIAN_STRIDE] * np.sqrt(curvatures[::_HESSIAN_STRIDE, None])
        hessian = scaled_inputs.T @ scaled_inputs + _L2_PENALTY * np.eye(coefficients.size)
        coefficients -= np.linalg.solve(hessian, gradient)
    return coefficients[:-1]


def _compute_ngram_frequencies(words: Iterable[str]) -> dict[str, float]:
    counts = Counter(chain.from_iterable(map(_extract_ngrams, words)))
    total_count = counts.total()
    return {ngram: count / total_count for ngram, count in counts.items()}


def _extract_ngrams(word: str) -> list[str]:
    padded = f" {word} "
    return [
        padded[start : start + length]
        for length in _NGRAM_LENGTHS
        for start in range(len(padded) - length + 1)
    ]
