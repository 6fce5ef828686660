"""A change to one policy field leaves every other setting as it was."""

import pytest

from bayesgate.domain.policy import Policy, PolicyPatch
from tests.support.api import assert_success, classify_text, parse_error, upload_samples
from tests.support.review import MODEL_PATH, update_settings

CUSTOM_POLICY = {
    "review_at": 0.25,
    "block_at": "never",
    "max_wrong_blocks": 0.01,
    "max_held": 0.3,
    "traffic_share": 0.2,
}


@pytest.fixture
def configured_model(idle_client):
    upload_samples(idle_client)
    policy = {"flag": ["spam"], **CUSTOM_POLICY}
    return update_settings(idle_client, policy=policy, review_queue=True, audit_share=0.5)


def test_patch_schema_has_every_public_policy_field():
    policy = Policy(flag=(), label_thresholds={"spam": {}})
    assert PolicyPatch.model_fields.keys() == policy.model_dump().keys()


def test_patch_changes_only_its_field_and_null_restores_default(idle_client, configured_model):
    default_policy = Policy(flag=()).model_dump()
    for field, value in CUSTOM_POLICY.items():
        expected_policy = configured_model["policy"] | {field: default_policy[field]}
        reset_model = update_settings(idle_client, policy={field: None})
        assert reset_model == configured_model | {"policy": expected_policy}
        assert update_settings(idle_client, policy={field: value}) == configured_model
    assert update_settings(idle_client, policy={"flag": ["spam"]}) == configured_model
    assert update_settings(idle_client, policy={}) == configured_model


def test_empty_flag_suspends_policy_and_keeps_its_fields(client, configured_model):
    assert_success(client.post(f"{MODEL_PATH}/train?wait=true"))
    update_settings(client, policy={"flag": []})
    assert classify_text(client)["action"] is None
    restored_model = update_settings(client, policy={"flag": ["spam"]})
    assert restored_model["policy"] == configured_model["policy"]
    assert classify_text(client)["action"] == "review"


def test_first_policy_requires_flag(idle_client):
    upload_samples(idle_client)
    response = idle_client.patch(MODEL_PATH, json={"policy": {"max_held": 0.2}})
    assert parse_error(response) == (422, "invalid_policy")
    assert "policy.flag" in response.json()["detail"]


@pytest.mark.usefixtures("configured_model")
def test_only_flag_marks_new_label_as_known(idle_client, context):
    upload_samples(idle_client, samples=[{"text": "wire me money", "label": "scam"}])
    update_settings(idle_client, policy={"max_held": 0.05})
    assert not context.snapshot.models["m"].policy.is_known_label("scam")
    update_settings(idle_client, policy={"flag": ["spam"]})
    assert context.snapshot.models["m"].policy.is_known_label("scam")


@pytest.mark.usefixtures("configured_model")
def test_based_on_compares_only_named_policy_fields(idle_client):
    update = {"policy": {"max_held": 0.05}, "based_on": {"policy": {"max_held": 0.3}}}
    update_settings(idle_client, **update)
    for expected_policy in ({"max_held": 0.3}, {"max_held": None}, None):
        response = idle_client.patch(MODEL_PATH, json={"based_on": {"policy": expected_policy}})
        assert parse_error(response) == (409, "settings_changed")
