import pytest
from sqlalchemy import event

from bayesgate.domain.rules import Rule
from bayesgate.errors import ConflictError, InvalidError
from bayesgate.services import models
from bayesgate.services.review import rules
from tests.support.api import assert_success, parse_error, send_feedback
from tests.support.review import MODEL_PATH, update_settings

RULES_PATH = f"{MODEL_PATH}/rules"


def put_rules(client, *new_rules, **fields):
    return client.put(RULES_PATH, json={"rules": new_rules, **fields})


def test_update_conflicts_if_based_on_value_is_stale(review_client):
    original_model = assert_success(review_client.get(MODEL_PATH))
    update_settings(review_client, audit_share=0.5)
    stale_update = {"audit_share": 0.1, "auto_train": True, "based_on": {"audit_share": 0}}
    assert parse_error(review_client.patch(MODEL_PATH, json=stale_update)) == (
        409,
        "settings_changed",
    )
    updated_model = update_settings(
        review_client,
        review_queue=False,
        based_on={"policy": original_model["policy"], "webhook": None},
    )
    assert updated_model == original_model | {"audit_share": 0.5, "review_queue": False}


def test_partial_policy_updates_are_merged_and_validated(review_client, context):
    def save_policy_fields(**fields):
        based_on = {"policy": dict.fromkeys(fields)}
        return models.update_settings(context, "m", {"policy": fields}, based_on).model.policy

    save_policy_fields(review_at=0.4)
    with pytest.raises(InvalidError, match="above"):
        save_policy_fields(block_at=0.3)
    policy = save_policy_fields(block_at=0.9)
    assert (policy.flag, policy.review_at, policy.block_at) == (("spam",), 0.4, 0.9)
    with pytest.raises(ConflictError, match="block_at"):
        save_policy_fields(block_at=0.8)


def test_rules_are_normalized_and_round_trip(review_client):
    word_rule = {"word": " buy \n now", "action": "review"}
    domain_rules = [
        {"domain": domain, "action": "block"}
        for domain in ("https://Scam.Example/", "*.scam.example")
    ]
    stored_rules = assert_success(
        put_rules(
            review_client, word_rule, *domain_rules, {"domain": "例子.example", "action": "ignore"}
        )
    )
    assert stored_rules["rules"] == [
        {"word": "buy now", "action": "review"},
        {"domain": "scam.example", "action": "block"},
        {"domain": "例子.example", "action": "ignore"},
    ]
    assert (
        assert_success(
            review_client.put(RULES_PATH, json=assert_success(review_client.get(RULES_PATH)))
        )
        == stored_rules
    )
    assert assert_success(put_rules(review_client))["rules"] == []
    assert parse_error(review_client.put(RULES_PATH, json=stored_rules)) == (409, "rules_changed")


def test_invalid_rule_leaves_stored_rules_unchanged(review_client):
    valid_rule = {"word": "pills", "action": "block"}
    stored_rules = assert_success(put_rules(review_client, valid_rule))
    domains = (
        "",
        "example",
        "scam.example/page",
        "a b.example",
        "a..example",
        "x" * 300 + ".example",
    )
    for invalid_rule in (
        {"word": "x", "action": "allow"},
        {"word": "x", "domain": "x.example", "action": "block"},
        {"action": "block"},
        {"word": "PILLS", "action": "ignore"},
        *({"word": word, "action": "block"} for word in (" ", "\u200b", "x" * 101, 7)),
        *({"domain": domain, "action": "block"} for domain in domains),
    ):
        assert put_rules(review_client, valid_rule, invalid_rule).status_code == 422, invalid_rule
    excess_rules = [{"word": f"word{index}", "action": "block"} for index in range(10_001)]
    assert parse_error(put_rules(review_client, *excess_rules)) == (422, "too_many_rules")
    assert assert_success(review_client.get(RULES_PATH)) == stored_rules
    assert len(assert_success(put_rules(review_client, *excess_rules[1:]))["rules"]) == 10_000


def test_replica_loads_rules_once_per_revision(review_client, context, replica):
    expected_rules = (Rule("pills", None, "block"),)
    rules.replace_rules(context, "m", expected_rules)
    replica.snapshot.refresh()
    cached_rules = replica.snapshot.models["m"].rules
    assert cached_rules == expected_rules

    statements = []

    def record_statement(_connection, _cursor, statement, *_args):
        statements.append(statement)

    with replica.database.connect() as connection:
        event.listen(connection.engine, "before_cursor_execute", record_statement)
    send_feedback(review_client, "anything", "ham")
    replica.snapshot.refresh()
    assert (
        replica.snapshot.models["m"].rules
        is cached_rules
        is models.get_model_overview(replica, "m").model.rules
    )
    assert statements and not any("FROM rules" in statement for statement in statements)
