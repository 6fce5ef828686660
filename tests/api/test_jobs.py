from tests.support.api import (
    assert_success,
    classify_text,
    parse_error,
    train_model,
    upload_and_train,
    upload_samples,
)


def test_job_location_reports_the_trained_version(idle_client, worker):
    upload_samples(idle_client)
    accepted_response = idle_client.post("/models/m/train")
    assert (accepted_response.status_code, accepted_response.json()["state"]) == (202, "queued")
    assert worker.run_next_job()
    job = assert_success(idle_client.get(accepted_response.headers["location"]))
    assert (job["state"], job["progress"], job["version"], job["error"]) == (
        "succeeded",
        1,
        1,
        None,
    )
    assert classify_text(idle_client)["version"] == 1
    assert parse_error(idle_client.delete(accepted_response.headers["location"])) == (
        409,
        "job_finished",
    )


def test_cancelled_job_creates_no_version(idle_client, worker):
    upload_samples(idle_client)
    location = idle_client.post("/models/m/train").headers["location"]
    for _ in range(2):
        assert assert_success(idle_client.delete(location))["state"] == "cancelled"
    assert not worker.run_next_job()
    assert assert_success(idle_client.get("/models/m/versions"))["items"] == []


def test_wait_returns_the_job_error(client):
    upload_samples(client, samples=[{"text": f"post {n}", "label": "ok"} for n in range(4)])
    response = client.post("/models/m/train?wait=true")
    assert parse_error(response)[0] == 422
    [job] = assert_success(client.get("/models/m/jobs"))["items"]
    assert job["state"] == "failed"
    assert job["error"] == {field: response.json()[field] for field in ("code", "detail")}
    assert_success(client.delete("/models/m/samples?label=ok"))
    assert parse_error(client.post("/models/m/train")) == (422, "no_samples")


def test_invalid_options_enqueue_no_job(idle_client):
    upload_samples(idle_client)
    for body in (
        b'{"algoritm": "auto"}',
        b'{"alpha": -1}',
        b'{"promote": "maybe"}',
        rb'{"priors": {"\ud800": 1}}',
        rb'{"neutral_terms": ["\ud800"]}',
    ):
        assert parse_error(idle_client.post("/models/m/train", content=body))[0] == 422, body
    assert parse_error(idle_client.post("/models/m/train?wiat=true")) == (422, "unknown_parameter")
    assert assert_success(idle_client.get("/models/m/jobs"))["items"] == []


def test_options_are_inherited_unless_algorithm_changes(client):
    def get_options(version):
        return version["algorithm"], version["options"]["alpha"], version["options"]["priors"]

    upload_and_train(client, algorithm="multinomial", alpha=0.5)
    assert get_options(train_model(client, priors="uniform")) == ("multinomial", 0.5, "uniform")
    assert get_options(train_model(client, alpha=2, promote="never")) == (
        "multinomial",
        2,
        "uniform",
    )
    same_algorithm_version = train_model(client, algorithm="multinomial")
    assert (get_options(same_algorithm_version), same_algorithm_version["live"]) == (
        ("multinomial", 0.5, "uniform"),
        True,
    )
    other_options = get_options(train_model(client, algorithm="bernoulli"))
    assert (other_options[0], other_options[2]) == ("bernoulli", "observed")
    assert other_options[1] != 0.5
