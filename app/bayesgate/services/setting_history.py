"""Listing and undoing changes to a model's rules and policy."""

from sqlalchemy import Connection

from bayesgate.db.repositories import models, setting_changes
from bayesgate.domain.pagination import Page, PageRequest
from bayesgate.domain.policy import apply_policy_patch
from bayesgate.domain.registry import Model
from bayesgate.domain.rules import Rule, merge_rules
from bayesgate.domain.setting_changes import SettingChange
from bayesgate.errors import NotFoundError
from bayesgate.services.context import Context
from bayesgate.services.policies import resolve_policy_labels, store_policy
from bayesgate.services.review.rules import store_rules
from bayesgate.services.transactions import begin_model_write


def list_changes(
    context: Context, model_name: str, page_request: PageRequest
) -> Page[SettingChange]:
    with context.database.begin_read() as connection:
        model = models.get_model(connection, model_name)
        return setting_changes.list_changes(connection, model.id, page_request)


def undo_change(context: Context, model_name: str, change_id: int, *, actor: str) -> None:
    """Restore the rules or policy fields that a change affected, and leave all others as they are.

    The undo is itself recorded as a change.
    """
    with begin_model_write(context, model_name) as (transaction, model):
        change = setting_changes.find_change(transaction.connection, model.id, change_id)
        if change is None:
            raise NotFoundError(
                "change_not_found",
                f"The model's history has no change {change_id}. It retains the last "
                f"{setting_changes.MAX_CHANGES_PER_MODEL:,} changes.",
            )
        if change.setting == "rules":
            _undo_rules_change(transaction.connection, model, change, actor)
        else:
            _undo_policy_change(transaction.connection, model, change, actor)


def _undo_rules_change(
    connection: Connection, model: Model, change: SettingChange, actor: str
) -> None:
    added_rules = {Rule(**fields) for fields in change.new_value}
    removed_rules = [Rule(**fields) for fields in change.old_value]
    remaining_rules = [rule for rule in model.rules if rule not in added_rules]
    store_rules(connection, model, merge_rules(remaining_rules, removed_rules), actor)


def _undo_policy_change(
    connection: Connection, model: Model, change: SettingChange, actor: str
) -> None:
    policy = None
    if change.old_value is not None:
        current_fields = model.stored_policy.to_stored_dict() if model.stored_policy else {}
        restored_policy = apply_policy_patch(None, current_fields | change.old_value)
        policy = resolve_policy_labels(connection, model, restored_policy)
    store_policy(connection, model, policy, actor)
