"""Validates a parsed upload against the model that it creates or extends."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import batched
from typing import Any

from sqlalchemy import Connection

from bayesgate.db.repositories import datasets, models, versions
from bayesgate.db.repositories.labels import LabelStore
from bayesgate.domain.inputs import Sample, map_spellings, to_match_key
from bayesgate.domain.label_sets import count_labels, list_members
from bayesgate.domain.registry import Model
from bayesgate.domain.text import format_quoted_list, quote_value
from bayesgate.errors import ConflictError, InvalidError, SetOptionRemedy
from bayesgate.files import ReadOptions

_LABEL_CHECK_SAMPLES = 10_000


class UnknownLabelsError(InvalidError):
    """The file has labels that the model does not have."""

    def __init__(self, file_labels: Sequence[str], model_labels: Sequence[str]) -> None:
        super().__init__(
            "unknown_label",
            f"The file's labels are {format_quoted_list(file_labels)}, and the model's are "
            f"{format_quoted_list(model_labels)}. Map them as FILE_LABEL:MODEL_LABEL. "
            "To add a new label, map it to itself.",
            SetOptionRemedy("label_map"),
        )
        self.file_labels = list(file_labels)
        self.model_labels = list(model_labels)

    def __reduce__(self) -> tuple[Any, ...]:
        """Support pickling, by which the upload subprocess sends this error to its parent."""
        return type(self), (self.file_labels, self.model_labels)


def list_model_labels(connection: Connection, model: Model) -> list[str]:
    """Return the labels of the live version and of the samples."""
    live_version = versions.find_live_version(connection, model)
    version_labels = live_version.labels if live_version else ()
    labels = [*version_labels, *count_labels(LabelStore(connection, model.id).get_counts())]
    return list(map_spellings(labels).values())


def get_starter_model_labels(connection: Connection, model: Model) -> list[str]:
    """Return the labels of `model` if it was created from starters, or else an empty list."""
    live_version = versions.find_live_version(connection, model)
    if live_version is None or not live_version.summary.get("started"):
        return []
    starters = live_version.options.get("starters")
    if not isinstance(starters, list) or not starters:
        return []
    return list_model_labels(connection, model)


def check_label_mode(model_name: str, current: bool | None, requested: bool | None) -> None:
    """Raise `ConflictError` if `multi_label` is requested and the model has the other value."""
    if None in (current, requested) or current == requested:
        return
    mode = "any number of labels" if current else "one label"
    raise ConflictError(
        "multi_label_mismatch",
        f"The model {quote_value(model_name)} has {mode} for each sample, which cannot be changed. "
        f"Use a new model for data with multi_label {str(requested).lower()}.",
    )


def apply_label_mode(
    options: ReadOptions, model_name: str, multi_label: bool | None
) -> ReadOptions:
    """Return `options` with the model's `multi_label`, unless that is None."""
    check_label_mode(model_name, multi_label, options.is_multi_label or options.multi_label)
    return options.model_copy(update={"multi_label": True}) if multi_label else options


def store_label_mode(connection: Connection, model: Model, *, multi_label: bool) -> None:
    """Store `multi_label` for a locked model without data, or check it against any other."""
    check_label_mode(model.name, datasets.get_multi_label(connection, model), multi_label)
    if multi_label and not model.multi_label:
        models.update_model(connection, model.id, multi_label=True)


def require_known_labels(
    file_labels: Collection[str], model_labels: Sequence[str], mapped_labels: Collection[str]
) -> None:
    """Raise `UnknownLabelsError` if a file label is not in `model_labels` or `mapped_labels`.

    Otherwise a file's `0` and `1` would become separate classes from a starter's `ok` and
    `toxicity`. The error lists the unknown labels first.
    """
    known_keys = set(map(to_match_key, [*model_labels, *mapped_labels]))
    labels_by_key = map_spellings(file_labels)
    if not known_keys.issuperset(labels_by_key):
        sorted_keys = sorted(labels_by_key, key=lambda key: (key in known_keys, key))
        raise UnknownLabelsError([labels_by_key[key] for key in sorted_keys], model_labels)


def iter_known_samples(
    samples: Iterable[Sample], model_labels: Sequence[str], mapped_labels: Collection[str]
) -> Iterator[Sample]:
    """Yield `samples`, applying `require_known_labels` to each batch."""
    for batch in batched(samples, _LABEL_CHECK_SAMPLES, strict=False):
        labels = {label for sample in batch for label in list_members(sample.label)}
        require_known_labels(labels, model_labels, mapped_labels)
        yield from batch


def require_min_labels(
    labels: Collection[str], min_labels: int, problems: Sequence[dict[str, Any]]
) -> None:
    """Raise `InvalidError` if a new model would have no labels, or fewer than `min_labels`."""
    if not labels:
        detail = "No row is a valid sample, so no model was created."
        if problems:
            detail += f" Row {problems[0]['row']}: {problems[0]['detail']}"
        raise InvalidError("no_samples", detail)
    if len(labels) < min_labels:
        raise InvalidError(
            "too_few_labels",
            f"A model requires at least {min_labels} labels, but the file has only "
            f"{format_quoted_list(labels)}. Check that the correct label column is selected.",
        )


def build_model_exists_error(model_name: str) -> ConflictError:
    detail = f"There is a model named {quote_value(model_name)} already. Choose another name."
    return ConflictError("model_exists", detail)
