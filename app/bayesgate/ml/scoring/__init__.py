"""The evidence sources whose scores a classifier sums: text terms and tabular columns."""

from bayesgate.ml.scoring.source import (
    MAX_TEXT_LENGTH,
    EvidenceSource,
    NeutralEntries,
    RawScores,
    ScoringOptions,
    sum_source_scores,
)
from bayesgate.ml.scoring.tabular import TabularSource
from bayesgate.ml.scoring.text import TextSource

__all__ = [
    "MAX_TEXT_LENGTH",
    "EvidenceSource",
    "NeutralEntries",
    "RawScores",
    "ScoringOptions",
    "TabularSource",
    "TextSource",
    "sum_source_scores",
]
