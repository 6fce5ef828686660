import io

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from bayesgate import BayesgateError, load_model
from tests.support.api import assert_success, create_starter_model, train_model, upload_samples
from tests.support.classifiers import load_iris

pytestmark = pytest.mark.parametrize("database_url", [None], ids=["sqlite"])

COLUMNS = ["a", "b", "c", "d"]


def export_and_load(client):
    return load_model(io.BytesIO(client.get("/models/m/versions/1/export").content))


def classify_on_server(client, items):
    body = {"model": "m", "version": 1, "items": items}
    return assert_success(client.post("/classify/batch", json=body))["results"]


def get_probabilities(predictions):
    return [list(prediction["probabilities"].values()) for prediction in predictions]


def test_text_predictions_equal_the_servers(client):
    create_starter_model(client)
    texts = ["you stupid idiot", "thanks!", "", "快来加群领红包", "idiot <!-- thanks -->", "a\0b"]
    texts *= 200  # More than one batch.
    predictions = classify_on_server(client, [{"text": text} for text in texts])
    model = export_and_load(client)
    assert model.labels == list(predictions[0]["probabilities"])
    assert model.predict(texts) == [prediction["label"] for prediction in predictions]
    for inputs in (
        texts,
        np.array(texts, object),
        pd.Series(texts),
        pd.DataFrame({"id": 1, "text": texts}),
        ({"text": text} for text in texts),
    ):
        assert model.predict_proba(inputs).tolist() == get_probabilities(predictions)
    assert model.predict_proba([]).shape == (0, len(model.labels))


@pytest.fixture
def iris_model(client):
    samples = [
        {"features": dict(zip(COLUMNS, row, strict=True)), "label": label}
        for row, label in load_iris()
    ]
    upload_samples(client, samples=samples)
    train_model(client)
    return export_and_load(client)


def test_tabular_predictions_equal_the_servers(client, iris_model):
    rows = [[5.1, 3.5, 1.4, 0.0], [6.0, None, 4.5, 1.5], [6.5, 3.0, 5.8, 2.2]]
    expected = get_probabilities(classify_on_server(client, [{"features": row} for row in rows]))
    matrix = np.array(rows, float)
    frame = pd.DataFrame(matrix, columns=COLUMNS).assign(unused="x").iloc[:, ::-1]
    assert iris_model.columns == COLUMNS
    for inputs in (
        rows,
        matrix,
        sparse.coo_array(matrix),
        frame,
        frame.convert_dtypes(),  # NaN becomes pd.NA.
        [dict(zip(COLUMNS, row, strict=True)) for row in matrix],
        [{"features": row} for row in matrix],
    ):
        assert iris_model.predict_proba(inputs).tolist() == expected


def test_invalid_input_errors_name_the_cause(iris_model):
    for inputs, expected_message in [
        ("one text", "must be a list"),
        ([[1, 2, 3, 4]] * 1500 + [[1, 2]], r"inputs\[1500\]"),
        (["a post"], "not a post"),
        ([[np.inf, 1, 1, 1]], "finite"),
        ([{"text": 5}], "`text` must be a string"),
        (pd.DataFrame({"a": [1], "b": [1]}), "lacks the columns 'c', 'd'"),
    ]:
        with pytest.raises(BayesgateError, match=expected_message):
            iris_model.predict(inputs)
    with pytest.raises(BayesgateError) as error_info:
        load_model(io.BytesIO(b"text,label\n"))
    assert error_info.value.code == "bad_model_file"
