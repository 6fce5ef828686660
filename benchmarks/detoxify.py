"""Detoxify's `unitary/toxic-bert` as a NumPy forward pass, so that it needs no PyTorch."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from scipy.special import erf, expit, softmax

# Lazy, because this baseline is optional.
lazy import huggingface_hub
lazy import tokenizers
lazy from safetensors.numpy import load_file

type Tensor = NDArray[np.float32]

_REPOSITORY = "unitary/toxic-bert"
_LAYER_COUNT = 12
_HEAD_COUNT = 12
_MAX_TOKEN_COUNT = 512
_LAYER_NORM_EPSILON = 1e-12
_TOXIC_OUTPUT_INDEX = 0
_BATCH_SIZE = 32


class DetoxifyPredictor:
    """Downloads the model, about 440 MB, on first construction."""

    def __init__(self) -> None:
        weights_path = huggingface_hub.hf_hub_download(_REPOSITORY, "model.safetensors")
        self._tensors: dict[str, Tensor] = load_file(weights_path)
        vocabulary_path = Path(huggingface_hub.hf_hub_download(_REPOSITORY, "vocab.txt"))
        tokens = vocabulary_path.read_text("utf-8").removesuffix("\n").split("\n")
        self._token_ids = {token: index for index, token in enumerate(tokens)}
        tokenizer = tokenizers.Tokenizer(tokenizers.models.WordPiece(self._token_ids))
        tokenizer.normalizer = tokenizers.normalizers.BertNormalizer(lowercase=True)
        tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.BertPreTokenizer()
        self._tokenizer = tokenizer.compile()

    def __call__(self, texts: Sequence[str]) -> list[float]:
        """Return the probability that each text is toxic."""
        return [
            probability
            for start in range(0, len(texts), _BATCH_SIZE)
            for probability in self._predict_batch(texts[start : start + _BATCH_SIZE])
        ]

    def _predict_batch(self, texts: Sequence[str]) -> list[float]:
        """Concatenate the texts' tokens without padding. Only attention is computed per text."""
        embeddings = [self._embed_text(text) for text in texts]
        offsets = np.cumsum([0, *map(len, embeddings)])
        hidden = self._normalize_layer("bert.embeddings.LayerNorm", np.concatenate(embeddings))
        for layer in range(_LAYER_COUNT):
            hidden = self._apply_encoder_layer(f"bert.encoder.layer.{layer}", hidden, offsets)
        pooled_output = np.tanh(self._apply_linear("bert.pooler.dense", hidden[offsets[:-1]]))
        logits = self._apply_linear("classifier", pooled_output)[:, _TOXIC_OUTPUT_INDEX]
        return list(map(float, expit(logits)))

    def _embed_text(self, text: str) -> Tensor:
        content_ids = self._tokenizer.encode(text).ids[: _MAX_TOKEN_COUNT - 2]
        token_ids = [self._token_ids["[CLS]"], *content_ids, self._token_ids["[SEP]"]]
        words, positions, token_types = (
            self._tensors[f"bert.embeddings.{name}_embeddings.weight"]
            for name in ("word", "position", "token_type")
        )
        return np.asarray(words[token_ids] + positions[: len(token_ids)] + token_types[0])

    def _apply_encoder_layer(self, name: str, hidden: Tensor, offsets: NDArray[np.int64]) -> Tensor:
        queries, keys, values = (
            np.split(self._apply_linear(f"{name}.attention.self.{part}", hidden), offsets[1:-1])
            for part in ("query", "key", "value")
        )
        attention = np.concatenate(
            list(map(_compute_attention, queries, keys, values, strict=True))
        )
        hidden = self._add_residual(f"{name}.attention.output", attention, hidden)
        intermediate = self._apply_linear(f"{name}.intermediate.dense", hidden)
        activations = intermediate * (1 + erf(intermediate / math.sqrt(2))) / 2
        return self._add_residual(f"{name}.output", activations, hidden)

    def _add_residual(self, name: str, inputs: Tensor, residual: Tensor) -> Tensor:
        outputs = self._apply_linear(f"{name}.dense", inputs)
        return self._normalize_layer(f"{name}.LayerNorm", outputs + residual)

    def _apply_linear(self, name: str, inputs: Tensor) -> Tensor:
        return inputs @ self._tensors[f"{name}.weight"].T + self._tensors[f"{name}.bias"]

    def _normalize_layer(self, name: str, inputs: Tensor) -> Tensor:
        centered_inputs = inputs - inputs.mean(axis=1, keepdims=True)
        scaled_inputs = centered_inputs / np.sqrt(
            inputs.var(axis=1, keepdims=True) + _LAYER_NORM_EPSILON
        )
        return np.asarray(
            scaled_inputs * self._tensors[f"{name}.weight"] + self._tensors[f"{name}.bias"]
        )


def _compute_attention(queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
    """Return one text's multi-head self-attention. All shapes are (n_tokens, hidden_size)."""
    token_count = len(queries)
    queries, keys, values = (
        tensor.reshape(token_count, _HEAD_COUNT, -1).swapaxes(0, 1)
        for tensor in (queries, keys, values)
    )
    weights = softmax(queries @ keys.swapaxes(1, 2) / math.sqrt(keys.shape[2]), axis=2)
    return np.asarray((weights @ values).swapaxes(0, 1).reshape(token_count, -1))
