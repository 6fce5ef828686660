"""An import erases no setting unless asked to, and any change to rules or policy can be undone."""

import pytest

from bayesgate.db.repositories import setting_changes
from tests.api.test_export_import import get_policy_and_rules
from tests.support.api import assert_success, parse_error, upload_and_train
from tests.support.review import MODEL_PATH, update_settings

MODEL_RULES = [{"word": f"word{index}", "action": "block"} for index in range(213)]
FILE_RULES = [{"word": "WORD0", "action": "ignore"}, {"domain": "x.example", "action": "review"}]


def put_rules(client, rules, name="m"):
    assert_success(client.put(f"/models/{name}/rules", json={"rules": rules}))


def list_changes(client):
    return assert_success(client.get(f"{MODEL_PATH}/changes"))["items"]


def undo_change(client, change):
    assert_success(client.post(f"{MODEL_PATH}/changes/{change['id']}/undo"))


def export_source(client, policy, rules):
    assert_success(client.patch("/models/source", json={"policy": policy}))
    put_rules(client, rules, "source")
    return client.get("/models/source/versions/1/export?settings=true").content


@pytest.fixture
def original_settings(client):
    for name in ("m", "source"):
        upload_and_train(client, name, algorithm="multinomial")
    update_settings(client, policy={"flag": ["spam"], "block_at": "never", "review_at": 0.4})
    put_rules(client, MODEL_RULES)
    return get_policy_and_rules(client, "m")


def test_import_merges_settings_by_default(client, original_settings):
    assert_success(client.post(f"{MODEL_PATH}/versions", content=export_source(client, None, [])))
    assert get_policy_and_rules(client, "m") == original_settings

    file = export_source(client, {"flag": ["spam"], "max_held": 0.02}, FILE_RULES)
    assert_success(client.post(f"{MODEL_PATH}/versions?settings=ignore", content=file))
    assert get_policy_and_rules(client, "m") == original_settings
    assert_success(client.post(f"{MODEL_PATH}/versions", content=file))
    policy, rules = get_policy_and_rules(client, "m")
    assert policy == original_settings[0] | {"max_held": 0.02}
    assert rules == [*MODEL_RULES, FILE_RULES[1]]


def test_import_with_conflicting_thresholds_changes_nothing(client, original_settings):
    file = export_source(client, {"flag": ["spam"], "block_at": 0.3}, FILE_RULES)
    response = client.post(f"{MODEL_PATH}/versions", content=file)
    assert parse_error(response) == (422, "invalid_policy")
    assert "`replace`" in response.json()["detail"]
    assert get_policy_and_rules(client, "m") == original_settings


@pytest.mark.parametrize("file_policy", [None, {"flag": ["spam"]}])
def test_settings_replaced_by_import_can_be_restored(client, original_settings, file_policy):
    file = export_source(client, file_policy, FILE_RULES)
    assert_success(client.post(f"{MODEL_PATH}/versions?settings=replace", content=file))
    assert get_policy_and_rules(client, "m") == get_policy_and_rules(client, "source")
    rules_change, policy_change, *_ = list_changes(client)
    assert (len(rules_change["old_value"]), rules_change["actor"]) == (213, "admin")
    undo_change(client, rules_change)
    undo_change(client, policy_change)
    assert get_policy_and_rules(client, "m") == original_settings


def test_undo_keeps_later_changes(client, original_settings):
    put_rules(client, [])
    update_settings(client, policy={"block_at": None})
    policy_change, rules_change, *_ = list_changes(client)
    assert (policy_change["old_value"], policy_change["new_value"]) == (
        {"block_at": "never"},
        {"block_at": None},
    )
    put_rules(client, FILE_RULES[1:])
    update_settings(client, policy={"max_held": 0.3})
    undo_change(client, policy_change)
    undo_change(client, rules_change)
    policy, rules = get_policy_and_rules(client, "m")
    assert policy == original_settings[0] | {"max_held": 0.3}
    assert rules == [FILE_RULES[1], *MODEL_RULES]


@pytest.mark.usefixtures("original_settings")
def test_history_is_bounded_and_separate_for_each_model(client, monkeypatch):
    monkeypatch.setattr(setting_changes, "MAX_CHANGES_PER_MODEL", 2)
    newest_change, oldest_change = list_changes(client)
    put_rules(client, [])
    assert list_changes(client)[1:] == [newest_change]
    for name, change in ("m", oldest_change), ("source", newest_change):
        response = client.post(f"/models/{name}/changes/{change['id']}/undo")
        assert parse_error(response) == (404, "change_not_found")
