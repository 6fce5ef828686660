import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.datasets import dump_svmlight_file

from bayesgate import BayesgateError, load_model
from tests.support.api import assert_success, parse_error, train_model, upload_samples

INPUTS = Path(__file__).parent / "inputs"


def upload_and_train_file(client, name):
    assert_success(client.post("/models/m/samples", content=(INPUTS / name).read_bytes()))
    return train_model(client)


def classify_features(client, features):
    return assert_success(client.post("/classify", json={"model": "m", "features": features}))


def classify_batch(client, records):
    body = {"model": "m", "items": [{"features": record} for record in records]}
    return assert_success(client.post("/classify/batch", json=body))["results"]


def export_and_load(client):
    return load_model(io.BytesIO(client.get("/models/m/versions/1/export").content))


@pytest.mark.parametrize(
    ("name", "min_accuracy", "absent"),
    [
        ("sparse-features.jsonl", 1, "zero"),
        ("date-feature.csv", 0.995, "missing"),
        ("leading-zero-codes.csv", 1, "missing"),
    ],
)
def test_default_training_reaches_minimum_accuracy(client, name, min_accuracy, absent):
    version = upload_and_train_file(client, name)
    assert version["metrics"]["accuracy"] >= min_accuracy
    assert version["features"]["absent"] == absent


def test_boolean_column_accepts_numbers_and_reports_other_values(client):
    upload_and_train_file(client, "boolean-as-number.csv")
    values = [True, 1, False, 0, 2, None] * 10  # Enough rows for the templated serializer.
    results = classify_batch(client, [{"verified": value, "posts": 20} for value in values])
    true, one, false, zero, two, missing = results[:6]
    assert true == one != false == zero
    assert two == missing | {"unknown_features": ["verified"]}


def test_responses_do_not_list_sparse_feature_names(client):
    records = [
        {"features": {f"w{60 * row + i}": 1 for i in range(60)} | {label: 2}, "label": label}
        for row, label in enumerate(["ok", "spam"] * 150)
    ]
    receipt = upload_samples(client, samples=records)
    version = train_model(client)
    assert version["features"]["count"] == 18_002
    assert version["shape"] == {"posts": False, "columns": [], "sparse": True}
    for response in (receipt, version, assert_success(client.get("/models/m"))):
        assert len(json.dumps(response)) < 20_000
    prediction = classify_features(client, {"spam": 2, "unseen": 1})
    assert (prediction["label"], prediction["unknown_features"]) == ("spam", ["unseen"])
    response = client.post("/classify", json={"model": "m", "features": [1]})
    assert parse_error(response) == (422, "wrong_features")

    feedback = {"id": "new", "features": {"unseen": 3}, "label": "spam"}
    assert_success(client.post("/models/m/feedback", json=feedback))
    assert assert_success(client.get("/models/m/samples/new"))["features"] == {"unseen": 3}
    train_model(client)
    assert "unknown_features" not in classify_features(client, {"unseen": 1})


@pytest.mark.parametrize("zero_based", [True, False])
def test_loaded_sparse_model_accepts_matrices(client, zero_based):
    matrix = sparse.csr_matrix(np.random.default_rng(0).poisson(0.2, (100, 300)))
    file = io.BytesIO()
    dump_svmlight_file(matrix, np.arange(100) % 2, file, zero_based=zero_based)
    assert_success(client.post("/models/m/samples", content=file.getvalue()))
    train_model(client, algorithm="multinomial")
    names = [str(index + (not zero_based)) for index in range(300)]
    records = [dict(zip(names, row, strict=True)) for row in matrix.toarray().tolist()]
    expected = [list(row["probabilities"].values()) for row in classify_batch(client, records)]
    model = export_and_load(client)
    frame = pd.DataFrame(records)
    for inputs in (matrix, sparse.coo_array(matrix), matrix.toarray(), frame, records):
        assert model.predict_proba(inputs) == pytest.approx(np.array(expected))


def test_loaded_sparse_model_accepts_feature_names_without_densifying(client):
    upload_and_train_file(client, "sparse-features.jsonl")
    model = export_and_load(client)
    matrix = sparse.csr_array(np.eye(2))
    assert model.predict(matrix, feature_names=["prize", "agenda"]) == ["spam", "ok"]
    with pytest.raises(BayesgateError, match="feature_names"):
        model.predict(matrix)
    wide_matrix = sparse.csr_array(([1], [10**11], [0, 1]), shape=(1, 10**12))
    with pytest.warns(UserWarning, match="'100000000000'"):
        model.predict(wide_matrix, feature_names=range(10**12))


@pytest.mark.parametrize("is_sparse", [True, False])
def test_queue_groups_records_by_name_and_value(client, is_sparse):
    records = [{"features": {"a": 1}, "label": "ok"}, {"features": {"b": 1}, "label": "spam"}] * 20
    assert_success(client.post("/models/m/samples", json=records, params={"sparse": is_sparse}))
    train_model(client)
    policy = {"flag": ["spam"], "review_at": 0, "block_at": "never"}
    assert_success(client.patch("/models/m", json={"policy": policy, "review_queue": True}))
    classify_batch(client, [{"a": 1}, {"b": 1}, {"a": 1, "b": 2}, {"b": 2, "a": 1}])
    assert len(assert_success(client.get("/models/m/review"))["items"]) == 3
    feedback = {"features": {"b": 2, "a": 1}, "label": "spam"}
    assert_success(client.post("/models/m/feedback", json=feedback))
    assert len(assert_success(client.get("/models/m/review"))["items"]) == 2
