import httpx2

from tests.support.api import assert_success
from tests.support.integrations import (
    create_short_key,
    get_summary_score,
    post_akismet,
    post_analyze,
)

INSULT_TEXT = "you are a stupid worthless idiot and everyone hates you"
SPAM_TEXT = "Earn $5000 a week from home, guaranteed! Click here and message me on WhatsApp now"
BENIGN_TEXT = "thanks for the clear guide, the photos of the garden are lovely"


def test_start_creates_live_model_from_starters(cli, model_name):
    assert "identity_attack" in cli.run_text("starters")
    assert (
        cli.run_text("start", model_name) == f"{model_name} is live, and flags toxicity and spam.\n"
    )
    assert "review" in cli.run_text("classify", model_name, INSULT_TEXT)
    report = cli.run_text("versions", model_name, 1)
    assert "Starters: toxicity, spam." in report
    assert "Nothing is blocked until 1,497 more good samples" in report
    assert "is a model" in cli.run_failing("start", model_name)
    assert "toxicity" in cli.run_failing("start", f"{model_name}-2", "--starter", "rude")
    for arguments in ((), (model_name, "--integrations"), ("--integrations", "--starter", "spam")):
        assert "Specify either MODEL" in cli.run_failing("start", *arguments)


def test_training_report_lists_starters(cli, model_name, examples_directory):
    cli.run_text("upload", model_name, examples_directory / "comments.csv")
    assert "Starters: spam, insult; held-out AUC" in cli.run_text(
        "train", model_name, "--starters", "spam, insult"
    )
    assert "Starters" not in cli.run_text("train", model_name, "--starters", "none")


def test_start_integrations_creates_perspective_and_akismet_models(cli, server):
    environment = {"BAYESGATE_URL": server.url, "BAYESGATE_KEY": server.key}
    assert_success(server.client.post("/models", json={"name": "threat", "starters": ["threat"]}))
    created_names = [
        model["name"].upper() for model in cli.run_json("start", "--integrations", **environment)
    ]
    assert created_names == ["PERSPECTIVE", "SPAM"]
    labels = assert_success(server.client.get("/models/perspective"))["policy"]["flag"]
    assert len(labels) == 5 and "threat" not in labels
    attributes = [*map(str.upper, labels), "SPAM", "THREAT"]
    assert cli.run_json("start", "--integrations", **environment) == []
    key = create_short_key(server.client)
    with httpx2.Client(base_url=server.url, trust_env=False, timeout=60) as http_client:
        insult_response, benign_response = (
            assert_success(post_analyze(http_client, key, text, attributes))
            for text in (INSULT_TEXT, BENIGN_TEXT)
        )
        for name in ("TOXICITY", "INSULT"):
            assert (
                get_summary_score(benign_response, name)
                < 0.2
                < 0.7
                < get_summary_score(insult_response, name)
            )
        assert len(insult_response["attributeScores"]) == 7
        assert get_summary_score(insult_response, "IDENTITY_ATTACK") < 0.5
        suggestion = {
            "comment": {"text": BENIGN_TEXT},
            "attributeScores": {
                name: {"summaryScore": {"value": value}}
                for name, value in {"INSULT": 1, "PROFANITY": 0, "TOXICITY": 1}.items()
            },
        }
        assert_success(
            http_client.post(f"/v1alpha1/comments:suggestscore?key={key}", json=suggestion)
        )
        [sample] = assert_success(server.client.get("/models/perspective/samples"))["items"]
        assert sample["labels"] == ["insult", "toxicity"]
        assert post_akismet(http_client, key, "comment-check", SPAM_TEXT).text == "true"
        assert post_akismet(http_client, key, "comment-check", BENIGN_TEXT).text == "false"
        assert "Thanks" in post_akismet(http_client, key, "submit-ham", SPAM_TEXT).text
    assert assert_success(server.client.get("/models/spam"))["labels"] == {"ok": 1}
