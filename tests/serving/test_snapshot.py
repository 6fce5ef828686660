import psycopg
import pytest
from sqlalchemy import make_url

from tests.conftest import POSTGRES_URL
from tests.support.api import (
    assert_success,
    classify_text,
    parse_error,
    train_model,
    upload_and_train,
)
from tests.support.processes import wait_until


def test_cache_evicts_replaced_versions_and_deleted_models(client, context):
    upload_and_train(client)
    train_model(client)
    assert [version_number for _, version_number in context.model_cache.list_cached_versions()] == [
        2
    ]
    assert_success(client.delete("/models/m"))
    assert context.model_cache.list_cached_versions() == []


@pytest.mark.parametrize("database_url", ["postgres"], indirect=True)
def test_classification_succeeds_during_database_outage_and_writes_recover(client, database_url):
    upload_and_train(client)
    prediction = classify_text(client)
    database_name = make_url(database_url).database
    with psycopg.connect(POSTGRES_URL, autocommit=True) as admin_connection:
        admin_connection.execute(f"ALTER DATABASE {database_name} ALLOW_CONNECTIONS false")
        try:
            terminate_sql = (
                "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE datname = %s"
            )
            admin_connection.execute(terminate_sql, [database_name])
            wait_until(lambda: assert_success(client.get("/readyz"))["view_age_seconds"] > 0.5)
            assert classify_text(client) == prediction
            assert parse_error(client.post("/classify", json={"text": "a"}))[1] == "model_not_found"
            write_response = client.post("/models/m/train")
            assert parse_error(write_response) == (503, "database_unavailable")
            assert write_response.headers["retry-after"]
            assert "bayesgate_view_age_seconds" in client.get("/metrics").text
        finally:
            admin_connection.execute(f"ALTER DATABASE {database_name} ALLOW_CONNECTIONS true")
    assert train_model(client)["version"] == classify_text(client)["version"] == 2
