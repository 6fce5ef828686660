"""Encodes the labels of a multi-label sample as the one string that `Sample.label` holds.

Equal sets have equal match keys, so storage, deduplication and overrides treat a set as a label.
"""

from collections import Counter
from collections.abc import Iterable, Mapping

from bayesgate.domain.inputs import map_spellings, to_match_key

EMPTY_SET_LABEL = "ok"  # The label of a sample to which no other label applies.

_SEPARATOR = "\x1f"  # The ASCII unit separator.


def join_labels(labels: Iterable[str]) -> str:
    """Return the encoding of the set `labels`. A set of one label is encoded as that label."""
    labels_by_key = map_spellings(label for entry in labels for label in split_labels(entry))
    return _SEPARATOR.join(labels_by_key[key] for key in sorted(labels_by_key)) or EMPTY_SET_LABEL


def split_labels(label_set: str) -> list[str]:
    """Return the labels that `label_set` encodes, which never include `EMPTY_SET_LABEL`."""
    labels = label_set.split(_SEPARATOR)
    return [label for label in labels if to_match_key(label) not in ("", EMPTY_SET_LABEL)]


def list_members(label_set: str) -> list[str]:
    """Return the labels of `label_set`, or `ok` if it is empty. A single label is its own list."""
    return label_set.split(_SEPARATOR)


def respell_labels(label_set: str, spellings: Mapping[str, str]) -> str:
    """Return `label_set` with each label in its spelling by match key, if `spellings` has one."""
    members = list_members(label_set)
    return _SEPARATOR.join(spellings.get(to_match_key(label), label) for label in members)


def format_label_set(label_set: str) -> str:
    """Return `label_set` for display."""
    return ", ".join(list_members(label_set))


def count_labels(set_counts: Mapping[str, int]) -> dict[str, int]:
    """Return the number of samples with each label, given the number with each set."""
    spellings: dict[str, str] = {}
    label_counts = Counter[str]()
    for label_set, count in set_counts.items():
        for label in list_members(label_set):
            label_counts[spellings.setdefault(to_match_key(label), label)] += count
    return dict(label_counts)
