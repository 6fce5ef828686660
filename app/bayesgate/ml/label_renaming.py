"""Renaming the labels of a trained classifier, which leaves every score unchanged."""

from collections.abc import Mapping
from copy import deepcopy
from dataclasses import replace

from bayesgate.domain.inputs import map_spellings
from bayesgate.domain.label_sets import EMPTY_SET_LABEL
from bayesgate.domain.reports import TrainingReport
from bayesgate.errors import InvalidError
from bayesgate.ml.classifier import Classifier


def rename_labels(classifier: Classifier, label_map: Mapping[str, str]) -> Classifier:
    """Return `classifier` with each label in `label_map` replaced by its value."""
    new_names = {label: label_map.get(label, label) for label in classifier.labels}
    labels = tuple(new_names.values())
    if labels == classifier.labels:
        return classifier
    if len(map_spellings(labels)) < len(labels):
        raise InvalidError(
            "invalid_request", "A trained version cannot merge labels. Map each to a different one."
        )
    if classifier.multi_label and new_names[EMPTY_SET_LABEL] != EMPTY_SET_LABEL:
        raise InvalidError("invalid_request", "A multi-label version's `ok` cannot be renamed.")
    if classifier.base and classifier.base.is_starter:  # A starter's labels are matched by name.
        raise InvalidError(
            "invalid_request",
            "The labels of a version that builds on starters cannot be renamed. Add them as new "
            "labels, or import it as a new model.",
        )
    return replace(classifier, labels=labels, report=_rename_report(classifier.report, new_names))


def _rename_report(original: TrainingReport, new_names: dict[str, str]) -> TrainingReport:
    def rename_label(label: str) -> str:
        return new_names.get(label, label)

    def rename_keys[T](values: dict[str, T]) -> dict[str, T]:
        return {rename_label(label): value for label, value in values.items()}

    report = deepcopy(original)
    report["labels"] = rename_keys(report["labels"])
    report["telling_words"] = rename_keys(report["telling_words"])
    for error in report["doubtful"]:
        error["label"] = rename_label(error["label"])
        error["predicted"] = rename_label(error["predicted"])
    if metrics := report["metrics"]:
        metrics["per_label"] = rename_keys(metrics["per_label"])
        metrics["thresholds"] = rename_keys(metrics["thresholds"])
        metrics["confusion"]["labels"] = list(map(rename_label, metrics["confusion"]["labels"]))
    return report
