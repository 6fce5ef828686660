"""The shipped starters: one classifier trained on public data, with one label for each starter.

`make starters` builds the data files in this directory.
"""

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any, get_args

import numpy as np
import orjson
from pydantic import TypeAdapter

from bayesgate import ml
from bayesgate.domain.options import StarterName
from bayesgate.domain.registry import StarterInfo
from bayesgate.ml.training.base_model import HeldOutScoreIndex

STARTER_NAMES: tuple[StarterName, ...] = get_args(StarterName)
DATA_DIRECTORY = Path(__file__).parent
MODEL_FILE = "starters.bayesgate"
HELD_OUT_INDEX_FILE = "seen.npz"
CATALOG_FILE = "catalogue.json"
HELD_OUT_QUANTIZATION_STEP = 0.2  # Held-out scores are stored as integer multiples of this.


def read_model_file() -> bytes:
    """Return the contents of the starters' model file."""
    return (DATA_DIRECTORY / MODEL_FILE).read_bytes()


def list_starters() -> list[StarterInfo]:
    """Return the catalog entry of each starter."""
    return TypeAdapter(list[StarterInfo]).validate_python(_load_catalog()["starters"])


def get_model_digest() -> str:
    """Return the model file's SHA-256 from the catalog, without reading the model file."""
    return str(_load_catalog()["digest"])


@functools.cache
def load_classifier() -> ml.Classifier:
    """Return the starters' classifier, which is deserialized once for each process."""
    return ml.deserialize_classifier(read_model_file())


def create_base_candidate(
    names: Sequence[str] | None, *, is_anchored: bool = False, load_held_out_index: bool = True
) -> ml.BaseModelCandidate:
    """Return a base model candidate for the starters in `names`.

    If `names` is None, training uses each starter that lowers the log loss. Only training on
    samples needs `load_held_out_index`.
    """
    classifier = load_classifier()
    if load_held_out_index:
        held_out_index = _load_held_out_index()
    else:
        held_out_index = ml.build_held_out_index(classifier)
    return ml.BaseModelCandidate(
        classifier=classifier,
        digest=get_model_digest(),
        is_starter=True,
        held_out_index=held_out_index,
        candidate_labels=list(dict.fromkeys(names or STARTER_NAMES)),
        is_anchored=is_anchored,
        is_optional=names is None,
    )


@functools.cache
def _load_catalog() -> Any:
    return orjson.loads((DATA_DIRECTORY / CATALOG_FILE).read_bytes())


@functools.cache
def _load_held_out_index() -> HeldOutScoreIndex:
    """Read the index file, whose fingerprints are delta-encoded and whose scores are quantized."""
    step = np.float16(HELD_OUT_QUANTIZATION_STEP)
    with np.load(DATA_DIRECTORY / HELD_OUT_INDEX_FILE) as arrays:
        return HeldOutScoreIndex(
            fingerprints=arrays["gaps"].cumsum(dtype=np.uint32),
            scores=arrays["scores"].T * step,
            window_excess=arrays["lifts"].T * step,
        )
