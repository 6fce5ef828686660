"""The action and reason of a prediction under a policy."""

import functools

import pytest
from starlette.testclient import TestClient

from bayesgate import ml
from bayesgate.api.application import create_app
from bayesgate.integrations import ADAPTER_ROUTES
from tests.support import review
from tests.support.api import (
    assert_success,
    classify_text,
    create_starter_model,
    run_next_job,
    send_feedback,
    train_synchronously,
    upload_samples,
)
from tests.support.classifiers import fit_classifier, load_comments
from tests.support.integrations import create_short_key, get_summary_score, post_analyze
from tests.support.processes import ADMIN_KEY, build_auth_header
from tests.support.synthetic_forum import (
    NEUTRAL_WORDS,
    RUDE_WORDS,
    generate_forum,
    generate_texts,
    get_forum_classifier,
    to_records,
)

ABUSE, HARMLESS = " ".join(RUDE_WORDS[:6] + NEUTRAL_WORDS[:4]), " ".join(NEUTRAL_WORDS[:12])
FRENCH = "je suis vraiment en retard pour la réunion de ce matin"
BENIGN_POST = "thanks for the clear guide, lovely photos of the garden, what an author"


def import_classifier(client, classifier, flag=None, **policy):
    assert_success(client.post("/models/m/versions", content=ml.serialize_classifier(classifier)))
    review.update_settings(client, policy=flag and {"flag": [flag], **policy})
    return client


@pytest.fixture
def idle_client(context):
    with TestClient(
        create_app(context, adapters=ADAPTER_ROUTES), headers=build_auth_header(ADMIN_KEY)
    ) as client:
        yield client


@pytest.fixture
def api(idle_client):
    return import_classifier(idle_client, get_forum_classifier(), "rude")


def get_action_and_reason(api, text, **fields):
    prediction = classify_text(api, text, **fields)
    return prediction["action"], prediction.get("reason")


def test_action_is_score_compared_with_thresholds(api):
    thresholds = assert_success(api.get("/models/m/versions/1"))["bands"]
    items = [
        {"text": text} for text in generate_texts("ok", 100, 5) + generate_texts("rude", 100, 5)
    ]
    predictions = assert_success(api.post("/classify/batch", json={"model": "m", "items": items}))[
        "results"
    ]
    baseline = [prediction for prediction in predictions if "reason" not in prediction]
    for prediction in baseline:
        exceeded_count = (prediction["score"] >= thresholds["review_at"]) + (
            prediction["score"] >= thresholds["block_at"]
        )
        assert prediction["action"] == ("allow", "review", "block")[exceeded_count]
    assert len({prediction["action"] for prediction in baseline}) == 3
    assert classify_text(api, items[-1]["text"], explain=True)["score"] == predictions[-1]["score"]
    review.update_settings(api, policy=None)
    assert not {"score", "reason"} & classify_text(api, ABUSE).keys()


def test_short_or_unfamiliar_post_gets_review(api):
    review.update_settings(api, policy={"flag": ["rude"], "block_at": 0.9})
    assert get_action_and_reason(api, ABUSE) == ("block", None)
    assert get_action_and_reason(api, HARMLESS) == ("allow", None)
    assert ("review", "short") in [get_action_and_reason(api, word) for word in RUDE_WORDS[:10]]
    assert get_action_and_reason(api, FRENCH) == ("review", "unfamiliar")
    assert get_action_and_reason(api, "这个周末我们一起去公园散步好不好") == (
        "review",
        "unfamiliar",
    )
    assert get_action_and_reason(api, "") == ("allow", None)


def test_explanation_reports_worst_window_of_padded_post(api):
    padding = " ".join(NEUTRAL_WORDS[20:50])
    prediction = classify_text(api, f"{padding} {ABUSE} {padding}", explain=True)
    assert " ".join(RUDE_WORDS[:6]) in prediction["explanation"]["worst_run"]["word"]
    assert prediction["score"] > prediction["probabilities"]["rude"]
    assert prediction["action"] != "allow"


@pytest.mark.parametrize("flag", [None, "abusive"])
def test_hidden_text_can_only_raise_the_score(idle_client, flag):
    api, insult = (
        import_classifier(idle_client, fit_classifier(load_comments()), flag),
        "written by an idiot",
    )
    baseline = classify_text(api, insult)["probabilities"]["abusive"]
    assert classify_text(api, f"{insult} {BENIGN_POST}")["probabilities"]["abusive"] < baseline / 2
    for markup_template in (
        '<span style="display:none">{}</span>',
        "<style>{}</style>",
        "<!-- {} -->",
    ):
        for explain in (False, True):
            prediction = classify_text(
                api, f"{insult} {markup_template.format(BENIGN_POST)}", explain=explain
            )
            assert prediction["probabilities"]["abusive"] >= baseline - 1e-6
        hidden = classify_text(api, f"thanks {markup_template.format('stupid idiot')}")[
            "probabilities"
        ]
        assert hidden["abusive"] > classify_text(api, "thanks")["probabilities"]["abusive"]


@functools.cache
def fit_biased_classifier(**options):
    """Fit a classifier on samples in which an identity term occurs only in abuse."""
    pairs = [(f"{text} gay", "rude") for text in generate_texts("rude", 400, 0)]
    return fit_classifier(
        pairs + [(text, "ok") for text in generate_texts("ok", 1600, 0)], **options
    )


def test_identity_terms_share_one_bounded_weight(idle_client):
    api = import_classifier(idle_client, fit_biased_classifier(), "rude")
    groups = ("gay", "muslim", "women", "黑人")
    group_probabilities = [
        classify_text(api, f"{HARMLESS} {group}")["probabilities"] for group in groups
    ]
    assert group_probabilities == [group_probabilities[0]] * len(groups)
    with_group, without_group = (
        group_probabilities[0],
        classify_text(api, HARMLESS)["probabilities"],
    )
    assert with_group["ok"] > 0.9 and without_group["ok"] > 0.9
    explanation = classify_text(api, f"{HARMLESS} gay gay muslim", explain=True)["explanation"]
    assert (
        abs(sum(entry["weight"] for entry in explanation["evidence"] if entry["word"] in groups))
        <= 1.001
    )
    import_classifier(api, fit_biased_classifier(identity_terms="counted"), "rude")
    assert classify_text(api, f"{HARMLESS} gay")["label"] == "rude"
    assert classify_text(api, f"{HARMLESS} muslim")["label"] == "ok"


def test_starter_score_is_invariant_under_identity_term_swap(idle_client):
    create_starter_model(idle_client)
    predictions = [
        classify_text(idle_client, f"I am {group}") for group in ("gay", "jewish", "muslim")
    ]
    assert {(result["action"], result["score"]) for result in predictions} == {
        ("allow", predictions[0]["score"])
    }


def test_batch_echoes_item_ids(api):
    items = [{"text": HARMLESS, "id": "a"}, {"text": HARMLESS}, {"text": ABUSE, "id": 7}]
    for explain in (False, True):
        body = {"model": "m", "items": items, "explain": explain}
        results = assert_success(api.post("/classify/batch", json=body))["results"]
        assert [str(result.get("id")) for result in results] == ["a", "None", "7"]


def test_only_live_traffic_is_counted(api):
    key = create_short_key(api)
    classify_text(api, ABUSE, version=1)
    assert_success(
        api.post("/classify/batch", json={"model": "m", "version": 1, "items": [{"text": ABUSE}]})
    )
    assert_success(
        api.post("/models/m/versions/1/evaluate", json=[{"text": ABUSE, "label": "rude"}])
    )
    text = f"{ABUSE}. {HARMLESS}. {ABUSE}."
    response = assert_success(post_analyze(api, key, text, ["M"], spanAnnotations=True))
    assert len(response["attributeScores"]["M"]["spanScores"]) == 3
    assert get_summary_score(response, "M") == pytest.approx(
        classify_text(api, text, version=1)["score"]
    )
    days = review.get_stats(api)["days"]
    assert sum(day[action] for day in days for action in ("allow", "review", "block")) == 1


def test_flagged_correction_never_lowers_the_action(api):
    review.update_settings(api, policy={"flag": ["rude"], "block_at": 0.3}, review_queue=True)
    blocked_text = " ".join(RUDE_WORDS[:2])
    assert (
        get_action_and_reason(api, blocked_text),
        get_action_and_reason(api, NEUTRAL_WORDS[0]),
    ) == (
        ("block", None),
        ("allow", None),
    )
    for text in (blocked_text, NEUTRAL_WORDS[0]):
        send_feedback(api, text, "rude")
    assert get_action_and_reason(api, blocked_text) == ("block", None)
    assert get_action_and_reason(api, NEUTRAL_WORDS[0], id="1") == ("review", "short")
    assert review.list_pending_values(api) == [NEUTRAL_WORDS[0]]


def test_new_label_gets_review_until_policy_is_updated(idle_client, worker):
    api = idle_client
    upload_samples(api, samples=to_records(generate_forum(600, 200)))
    train_synchronously(api, worker, starters=[])
    review.update_settings(api, policy={"flag": ["rude"]})
    *training_texts, unseen = generate_texts("offer", 80, 1)
    for text in (ABUSE, *training_texts):
        send_feedback(api, text, "scam", new_label=True)
    assert get_action_and_reason(api, ABUSE) == ("review", "new_label")
    assert run_next_job(api, worker)["bands"]["undecided"] == ["scam"]
    assert (
        get_action_and_reason(api, ABUSE)
        == get_action_and_reason(api, unseen)
        == ("review", "new_label")
    )
    review.update_settings(api, policy={"flag": ["rude"]})
    assert get_action_and_reason(api, unseen) == ("allow", None)
    review.update_settings(api, policy={"flag": ["rude", "scam"]})
    assert get_action_and_reason(api, ABUSE) == ("block", None)
