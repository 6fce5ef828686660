from bayesgate.cli.server_address import resolve_server_address
from bayesgate.client import Client


def test_purge_removes_versions_trained_on_erased_samples(
    cli, model_name, examples_directory, monkeypatch
):
    cli.run_text("upload", model_name, examples_directory / "comments.csv")
    cli.run_text("train", model_name, "--algorithm", "multinomial")
    assert cli.run_text("purge", model_name) == "Removed versions: none.\n"
    monkeypatch.setenv("BAYESGATE_DATA_DIR", str(cli.data_directory))
    address = resolve_server_address(None)
    with Client(str(address.url), address.key, trust_env=False) as client:
        client.update_model(model_name, auto_train=False)
        client.delete_samples(model_name, q="idiot")
    assert f"bayesgate train {model_name}" in cli.run_failing("purge", model_name)
    cli.run_text("train", model_name)
    assert cli.run_text("purge", model_name, "--dry-run") == "Stale versions: 1.\n"
    assert "not both" in cli.run_failing("purge", model_name, "--dry-run", "--rewrite")
    assert cli.run_text("purge", model_name, "--rewrite").splitlines() == [
        "Removed versions: 1.",
        "The database's files were rewritten.",
    ]
    assert cli.run_json("purge", model_name, "--dry-run") == []
    assert [version["version"] for version in cli.run_json("versions", model_name)] == [2]
