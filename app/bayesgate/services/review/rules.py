"""Reading and replacing a model's rules."""

from collections.abc import Iterable
from dataclasses import asdict

from sqlalchemy import Connection

from bayesgate.db.repositories import models, setting_changes
from bayesgate.db.repositories import rules as rule_repository
from bayesgate.domain.registry import Model
from bayesgate.domain.rule_patterns import parse_word_pattern
from bayesgate.domain.rules import (
    Rule,
    RuleList,
    compute_rules_revision,
    find_word_error,
    validate_rules,
)
from bayesgate.domain.text import quote_value
from bayesgate.errors import ConflictError, InvalidError
from bayesgate.features.rule_compiler import is_matchable
from bayesgate.services.context import Context
from bayesgate.services.transactions import begin_model_write


def get_rules(context: Context, model_name: str) -> RuleList:
    with context.database.begin_read() as connection:
        rules = models.get_model(connection, model_name).rules
    return RuleList(rules, compute_rules_revision(rules))


def replace_rules(
    context: Context,
    model_name: str,
    rules: Iterable[Rule],
    expected_revision: str | None = None,
    *,
    actor: str | None = None,
) -> RuleList:
    """Replace all rules. Raise ConflictError if the stored revision is not `expected_revision`."""
    new_rules = validate_rules(rules)
    stored_words = {rule.word for rule in get_rules(context, model_name).rules}
    for rule in new_rules:
        if rule.word and rule.word not in stored_words:
            _validate_new_word(rule.word)
    with begin_model_write(context, model_name) as (transaction, model):
        if expected_revision not in (None, compute_rules_revision(model.rules)):
            raise ConflictError(
                "rules_changed",
                "Another request changed the rules since they were read, so nothing was saved. "
                "Reload the rules and apply your change again.",
            )
        store_rules(transaction.connection, model, new_rules, actor)
    return RuleList(new_rules, compute_rules_revision(new_rules))


def store_rules(
    connection: Connection, model: Model, new_rules: tuple[Rule, ...], actor: str | None
) -> None:
    """Replace the rules of the locked `model`, and record the difference in its history."""
    if new_rules == model.rules:
        return
    rule_repository.replace_rules(connection, model.id, new_rules)
    unchanged_rules = set(model.rules).intersection(new_rules)
    removed_rules = [asdict(rule) for rule in model.rules if rule not in unchanged_rules]
    added_rules = [asdict(rule) for rule in new_rules if rule not in unchanged_rules]
    if removed_rules or added_rules:
        setting_changes.add_change(
            connection,
            model.id,
            "rules",
            actor=actor,
            old_value=removed_rules,
            new_value=added_rules,
        )


def _validate_new_word(word: str) -> None:
    error = find_word_error(word)
    if not error and not is_matchable(parse_word_pattern(word).literal):
        error = "contains no token, so it would never match"
    if error:
        raise InvalidError("invalid_rule", f"The word {quote_value(word)} {error}.")
