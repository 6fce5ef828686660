import json

import pytest

from bayesgate import Client


@pytest.fixture
def moderated_model(cli, examples_directory, model_name):
    cli.run_text("upload", model_name, examples_directory / "comments.csv")
    cli.run_text("train", model_name)
    cli.run_text("configure", model_name, "--flag", "abusive", "--flag", "spam", "--no-auto-train")
    return model_name


def test_configure_preserves_unspecified_policy_fields(cli, moderated_model):
    cli.run_text("configure", moderated_model, "--review-at", 0.4, "--block-at", "never")
    policy = cli.run_json("configure", moderated_model, "--review-at", "auto", "--max-held", 0.03)[
        "policy"
    ]
    assert [policy[name] for name in ("flag", "review_at", "block_at", "max_held")] == [
        ["abusive", "spam"],
        None,
        "never",
        0.03,
    ]


def test_review_decide_dismiss_update_statistics_and_shadow_trial(cli, moderated_model):
    cli.run_text("train", moderated_model, "--promote", "never")
    assert cli.run_json("configure", moderated_model, "--queue", "--audit-share", 1)["review_queue"]
    assert "0 of 0" in cli.run_text("shadow", moderated_model, 2)
    for text in ("thanks, a helpful guide", "stop posting stupid garbage"):
        cli.run_text("classify", moderated_model, text)
    post_ref, audit_ref = (
        item["ref"]
        for kind in ("post", "audit")
        for item in cli.run_json("review", moderated_model, "--kind", kind)["items"]
    )
    assert "guide" in cli.run_text("review", moderated_model) + cli.run_text(
        "review", moderated_model, "--kind", "audit"
    )
    assert "Add --new-label" in cli.run_failing("decide", moderated_model, post_ref, "odd")
    assert "as normal" in cli.run_text(
        "decide", moderated_model, post_ref, "normal", "--actor", "ann"
    )
    assert "'ann' has already" in cli.run_failing("dismiss", moderated_model, post_ref)
    cli.run_text("dismiss", moderated_model, audit_ref)
    # The feed omits posts that were classified without an id.
    assert cli.run_json("decisions", moderated_model) == {"items": [], "next": "0"}
    [day] = cli.run_json("stats", moderated_model, "--days", 1)["days"]
    assert (day["posts"], day["decided"]) == (2, 1)
    assert len(cli.run_text("stats", moderated_model).splitlines()) == 15
    assert "0 of 2" in cli.run_text("shadow", moderated_model)
    assert "No version" in cli.run_text("shadow", moderated_model, "--stop")


def test_rules_are_added_changed_removed_and_loaded(cli, moderated_model, tmp_path):
    cli.run_text(
        "rules", moderated_model, "--word", "pills", "--word", "loan", "--domain", "scam.example"
    )
    rule_set = cli.run_json(
        "rules", moderated_model, "--word", "Loan", "--action", "review", "--remove", "PILLS"
    )
    assert rule_set["rules"] == [
        {"domain": "scam.example", "action": "block"},
        {"word": "Loan", "action": "review"},
    ]
    assert "no rule exists for" in cli.run_failing("rules", moderated_model, "--remove", "pills")
    cli.run_text("rules", moderated_model, "--word", "more")
    rules_path = tmp_path / "rules.json"
    rules_path.write_text(json.dumps(rule_set))
    assert cli.run_json("rules", moderated_model, "--file", rules_path) == rule_set
    rules_path.write_text("[1]")
    assert 'expected {"rules"' in cli.run_failing("rules", moderated_model, "--file", rules_path)


def test_bulk_decision_undo_and_erasure_report_exact_counts(cli, moderated_model):
    cli.run_text("configure", moderated_model, "--queue", "--review-at", 0, "--block-at", "never")
    items = [{"text": f"Get {n} followers at boost.example", "author": "u7"} for n in range(5)]
    url = (cli.data_directory / "server.url").read_text()
    with Client(url, api_key=(cli.data_directory / "admin.key").read_text().strip()) as client:
        client.request_json("POST", "/classify/batch", {"model": moderated_model, "items": items})
    [group] = cli.run_json("review", moderated_model, "--kind", "post", "--grouped")["items"]
    arguments = ("bulk-decide", moderated_model, "spam", "--group", group["ref"])
    assert "Label 5 pending posts?" in cli.invoke_command(*arguments, stdin="n\n").stderr
    decision = cli.run_json(*arguments, "--yes")
    assert "5 posts" in cli.run_text("bulk-undo", moderated_model, decision["id"])
    assert "at least one filter" in cli.run_failing("bulk-decide", moderated_model, "spam")
    assert "0 samples and 5 pending" in cli.run_text("erase", moderated_model, "u7", "--dry-run")
    assert cli.run_json("erase", moderated_model, "u7", "--yes")["waiting"] == 5


def test_multi_label_post_is_decided_with_several_labels(cli, model_name):
    cli.run_text("start", model_name, "--starter", "insult", "--starter", "threat", "--queue")
    post = "I will kill you, you fucking idiot"
    assert "insult, threat" in cli.run_text("classify", model_name, post)
    [item] = cli.run_json("review", model_name)["items"]
    output = cli.run_text("decide", model_name, item["ref"], "threat", "insult")
    assert "as insult, threat" in output
