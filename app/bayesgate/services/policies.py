"""Validating and storing a model's policy."""

from sqlalchemy import Connection

from bayesgate.db.repositories import datasets, models, setting_changes, versions
from bayesgate.domain.inputs import map_spellings, to_match_key
from bayesgate.domain.label_sets import EMPTY_SET_LABEL
from bayesgate.domain.policy import Policy
from bayesgate.domain.registry import Model
from bayesgate.domain.text import format_quoted_list, quote_value
from bayesgate.errors import InvalidError


def store_policy(
    connection: Connection, model: Model, policy: Policy | None, actor: str | None
) -> None:
    """Replace the policy of the locked `model`, and record the changed fields in its history."""
    models.update_model(connection, model.id, policy=policy and policy.to_stored_dict())
    old_fields = model.stored_policy.model_dump(mode="json") if model.stored_policy else None
    new_fields = policy.model_dump(mode="json") if policy else None
    if old_fields == new_fields:
        return
    if old_fields and new_fields:
        changed_names = [
            name for name in old_fields | new_fields if old_fields.get(name) != new_fields.get(name)
        ]
        old_fields = {name: old_fields.get(name) for name in changed_names}
        new_fields = {name: new_fields.get(name) for name in changed_names}
    setting_changes.add_change(
        connection, model.id, "policy", actor=actor, old_value=old_fields, new_value=new_fields
    )


def resolve_policy_labels(connection: Connection, model: Model, policy: Policy) -> Policy:
    """Validate the flagged labels, and return `policy` with the model's spelling of each."""
    live_version = versions.find_live_version(connection, model)
    sample_labels = datasets.get_dataset_summary(connection, model.name).label_counts
    labels = live_version.labels if live_version else list(sample_labels)
    if model.multi_label:
        labels.append(EMPTY_SET_LABEL)
    labels = list(dict.fromkeys(labels))
    spellings = map_spellings(labels)
    if missing_labels := policy.find_missing_labels(labels):
        source = f"The live version ({live_version.number})" if live_version else "The model"
        raise InvalidError(
            "unknown_label",
            f"{source} has no label {quote_value(missing_labels[0])}; its labels are "
            f"{format_quoted_list(labels) or 'none yet'}. "
            "To flag a new label, upload samples of it and train first.",
        )
    flagged_labels = tuple(dict.fromkeys(spellings[to_match_key(label)] for label in policy.flag))
    if len(flagged_labels) == len(spellings) > 1:
        raise InvalidError(
            "invalid_policy",
            "Flagging every label would flag every post. Leave at least one label out of `flag`.",
        )
    _check_multi_label_fields(model, policy)
    current_labels = (*spellings.values(), *sample_labels) if len(spellings) > 1 else None
    known_labels = policy.known or current_labels
    return policy.model_copy(update={"flag": flagged_labels, "known": known_labels})


def _check_multi_label_fields(model: Model, policy: Policy) -> None:
    """Raise InvalidError if `policy` does not suit the model's value of `multi_label`."""
    unflagged_labels = [label for label in policy.label_thresholds if not policy.is_flagged(label)]
    if policy.label_thresholds and not model.multi_label:
        detail = "`label_thresholds` requires a multi-label model. Use review_at and block_at."
    elif unflagged_labels:
        detail = (
            f"`label_thresholds` has {format_quoted_list(unflagged_labels)}, which `flag` lacks. "
            "Flag the label, or set its thresholds to null."
        )
    elif model.multi_label and policy.is_flagged(EMPTY_SET_LABEL):
        detail = (
            f"{quote_value(EMPTY_SET_LABEL)} means that no label applies, and cannot be flagged."
        )
    else:
        return
    raise InvalidError("invalid_policy", detail)
