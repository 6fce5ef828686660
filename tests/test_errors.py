import orjson

from bayesgate.errors import (
    InvalidError,
    RunStepRemedy,
    SetOptionRemedy,
    decode_remedies,
    encode_remedies,
)

OPTION_REMEDY = SetOptionRemedy("on_error", ("skip",))
STEP_REMEDY = RunStepRemedy("train", "comments")


def test_remedies_round_trip_through_json():
    remedies = (OPTION_REMEDY, STEP_REMEDY, SetOptionRemedy("feature_columns"))
    json_objects = orjson.loads(orjson.dumps(encode_remedies(remedies)))
    assert json_objects == [
        {"option": "on_error", "choices": ["skip"]},
        {"step": "train", "model": "comments"},
        {"option": "feature_columns", "choices": []},
    ]
    assert decode_remedies(json_objects) == remedies


def test_error_partitions_remedies_by_type():
    error = InvalidError("invalid_input", "Invalid input.", STEP_REMEDY, OPTION_REMEDY)
    assert error.option_remedies == (OPTION_REMEDY,)
    assert error.step_remedies == (STEP_REMEDY,)
