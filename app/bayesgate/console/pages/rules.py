"""Word and domain rules.

A request adds or removes individual rules, so a stale page cannot revert another user's changes.
"""

from collections.abc import Iterable
from typing import cast

from fastapi import Response
from starlette.datastructures import QueryParams

from bayesgate.api.schemas.samples import CleanText
from bayesgate.console.dependencies import AdminAccess, ConsoleSession, Cursor, Form, ModerateAccess
from bayesgate.console.routing import (
    build_action_response,
    create_console_router,
    require_confirmation,
)
from bayesgate.domain.inputs import to_match_key
from bayesgate.domain.rules import Rule, RuleAction, find_word_error, validate_rules
from bayesgate.domain.text import format_list, quote_value
from bayesgate.errors import InvalidError
from bayesgate.services import models
from bayesgate.services.review import queue, rules
from bayesgate.services.review.previews import load_previews

router = create_console_router()

_PAGE_SIZE = 100


@router.get("/models/{name}/rules")
def show_rules_page(
    session: ModerateAccess,
    name: str,
    q: CleanText = "",
    domain: CleanText = "",
    cursor: Cursor = None,
) -> Response:
    """Render the rules, and the pending posts that they block. `domain` prefills the form."""
    matches = queue.find_rule_matches(session.context, name)
    all_rules = rules.get_rules(session.context, name).rules
    search_key = to_match_key(q)
    matching_rules = [
        rule for rule in reversed(all_rules) if search_key in to_match_key(rule.key.match_key)
    ]
    page_end = (cursor or 0) + _PAGE_SIZE
    return session.render_template(
        "review/rules.html",
        model=models.get_model_overview(session.context, name).model,
        rule_count=len(all_rules),
        search_text=q,
        suggested_domain=domain,
        labels=models.list_labels(session.context, name),
        matches=matches,
        previews=load_previews(session.context, matches.refs),
        rules=matching_rules[cursor:page_end],
        next_cursor=page_end if page_end < len(matching_rules) else None,
    )


@router.post("/models/{name}/rules")
def add_rules(session: AdminAccess, name: str, form: Form) -> Response:
    """Add the rules in `form`, replacing any existing rule for the same word or domain."""
    new_rules = _parse_rules(form, is_new=True)
    new_actions = {rule.key: rule.action for rule in new_rules}
    replaced_rules = [
        f"{quote_value(rule.word or rule.domain)} ({rule.action})"
        for rule in rules.get_rules(session.context, name).rules
        if new_actions.get(rule.key, rule.action) != rule.action
    ]
    if replaced_rules:
        require_confirmation(
            form,
            f"There is already a rule for {format_list(replaced_rules)}. "
            f"Change the action to {new_rules[0].action}?",
        )
    return _update_rules(session, name, removed_rules=new_rules, added_rules=new_rules)


@router.post("/models/{name}/rules/remove")
def remove_rule(session: AdminAccess, name: str, form: Form) -> Response:
    return _update_rules(
        session, name, removed_rules=_parse_rules(form, is_new=False), added_rules=[]
    )


def _parse_rules(form: QueryParams, *, is_new: bool) -> tuple[Rule, ...]:
    """Return a rule for each non-blank line. An error names the line, counting blank ones."""
    action = cast(RuleAction, form.get("then"))  # `validate_rules` rejects an invalid action.
    parsed_rules: list[Rule] = []
    for line_number, line in enumerate(form.get("lines", "").splitlines(), 1):
        if not (text := line.strip()):
            continue
        rule = (
            Rule(None, text, action) if form.get("kind") == "domain" else Rule(text, None, action)
        )
        try:
            parsed_rules += validate_rules([rule])
        except InvalidError as error:
            detail = error.detail.replace("Rule 1:", f"Line {line_number}:", 1)
            raise InvalidError(error.code, detail) from None
        if is_new and rule.word and (word_error := find_word_error(rule.word)):
            detail = f"Line {line_number}: {quote_value(text)} {word_error}."
            raise InvalidError("invalid_rule", detail)
    if not parsed_rules:
        raise InvalidError("invalid_rule", "Type at least one word, phrase or domain.")
    return validate_rules(parsed_rules)


def _update_rules(
    session: ConsoleSession, name: str, removed_rules: Iterable[Rule], added_rules: Iterable[Rule]
) -> Response:
    rule_set = rules.get_rules(session.context, name)
    removed_keys = {rule.key for rule in removed_rules}
    updated_rules = [rule for rule in rule_set.rules if rule.key not in removed_keys]
    updated_rules.extend(added_rules)
    rules.replace_rules(
        session.context,
        name,
        updated_rules,
        expected_revision=rule_set.revision,
        actor=session.key.name,
    )
    return build_action_response()
