"""A model's rules, stored as one row and cached per process until their revision changes."""

from collections.abc import Collection

from sqlalchemy import Connection, delete, insert, select, update

from bayesgate.db.repositories import change_counter
from bayesgate.db.tables.registry import models
from bayesgate.db.tables.review import rules
from bayesgate.domain.rules import Rule, RuleList, compute_rules_revision

# Keyed by model id. An entry is used only if its revision, a content digest, is the requested one.
_rule_cache: dict[int, RuleList] = {}


def get_rules(connection: Connection, model_id: int, revision: str | None) -> tuple[Rule, ...]:
    """Return the model's rules, reading them only if `revision` is not cached.

    The same tuple is returned while the revision is unchanged, so callers can cache a compiled
    matcher by identity.
    """
    if revision is None:
        return ()
    rule_list = _rule_cache.get(model_id)
    if rule_list is None or rule_list.revision != revision:
        stored_rules = connection.scalar(select(rules.c.rules).where(rules.c.model_id == model_id))
        model_rules = tuple(Rule(*values) for values in stored_rules or ())
        rule_list = RuleList(model_rules, compute_rules_revision(model_rules))
        _rule_cache[model_id] = rule_list
    return rule_list.rules


def replace_rules(connection: Connection, model_id: int, new_rules: tuple[Rule, ...]) -> None:
    """Store `new_rules`, the result of `validate_rules`. The model must be locked."""
    connection.execute(delete(rules).where(rules.c.model_id == model_id))
    revision = None
    if new_rules:
        stored_rules = [(rule.word, rule.domain, rule.action) for rule in new_rules]
        connection.execute(insert(rules).values(model_id=model_id, rules=stored_rules))
        revision = compute_rules_revision(new_rules)
    connection.execute(
        update(models).where(models.c.id == model_id).values(rules_revision=revision)
    )
    change_counter.increment_change_counter(connection, model_id)


def prune_rule_cache(existing_model_ids: Collection[int]) -> None:
    """Evict the cached rules of every model that is not in `existing_model_ids`."""
    for model_id in set(_rule_cache).difference(existing_model_ids):
        _rule_cache.pop(model_id, None)
