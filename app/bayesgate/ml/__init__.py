"""The model layer: training, scoring, evaluation and serialization of classifiers."""

from bayesgate.ml.classifier import Classifier
from bayesgate.ml.evaluation.external import evaluate_classifier
from bayesgate.ml.evaluation.promotion_checks import (
    find_correction_regression,
    find_rejection_reason,
)
from bayesgate.ml.scoring import ScoringOptions
from bayesgate.ml.serialization.bundle import ModelBundle, pack_bundle, unpack_bundle
from bayesgate.ml.serialization.model_file import (
    compute_digest,
    deserialize_classifier,
    serialize_classifier,
)
from bayesgate.ml.thresholds import Thresholds, select_thresholds
from bayesgate.ml.traffic.profile import TrafficProfile
from bayesgate.ml.traffic.selection import adapt_thresholds
from bayesgate.ml.training.base_model import BaseModelCandidate, build_held_out_index
from bayesgate.ml.training.pipeline import (
    TrainingResult,
    create_initial_classifier,
    train_classifier,
)
from bayesgate.ml.warmup import warm_up_kernels

__all__ = [
    "BaseModelCandidate",
    "Classifier",
    "ModelBundle",
    "ScoringOptions",
    "Thresholds",
    "TrafficProfile",
    "TrainingResult",
    "adapt_thresholds",
    "build_held_out_index",
    "compute_digest",
    "create_initial_classifier",
    "deserialize_classifier",
    "evaluate_classifier",
    "find_correction_regression",
    "find_rejection_reason",
    "pack_bundle",
    "select_thresholds",
    "serialize_classifier",
    "train_classifier",
    "unpack_bundle",
    "warm_up_kernels",
]
