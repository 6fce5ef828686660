"""Measure what a few samples cost a model that was created from starters or imported."""

import random
from collections.abc import Iterator, Sequence
from itertools import count, islice
from statistics import fmean

from sklearn.metrics import roc_auc_score

from benchmarks.datasets import TextSample, load_tabular_splits, read_csv_records, read_text_dataset
from benchmarks.markdown import print_table
from benchmarks.quality.context import Partition, QualityContext
from benchmarks.quality.metrics import compute_detection_rate

FORUMS = ("en_toxicr", "tr_offenseval2020")
_UPLOAD_SIZES = (20, 60, 200, 500)
_DRAW_COUNT = 5
_ABUSE_SHARE = 0.05
_HOLDOUT_SIZES = (1500, 500)  # (benign post count, abusive post count)
_THREAT = "I will find you and kill you"
_CHINESE_INSULT = "你这个傻逼，赶紧去死吧"
_CHINESE_POST_COUNT = 150
_CORRECTION_COUNT = 12
_model_numbers = count(1)


def measure_small_uploads(context: QualityContext) -> None:
    def generate_rows(forum: str) -> Iterator[list[str]]:
        holdout, pool = _split_forum(context, forum)
        initial_auc, initial_recall = _score_holdout(context, _create_model(context), holdout)
        yield [forum, "0", f"{initial_auc:.1f}", f"{initial_auc:.1f}", f"{initial_recall:.1f}"]
        min_auc = 100.0
        allowed_threat_count = 0
        for size in _UPLOAD_SIZES:
            models = [
                _create_model(context, _draw_samples(pool, size, seed))
                for seed in range(_DRAW_COUNT)
            ]
            results = [_score_holdout(context, model, holdout) for model in models]
            aucs, recalls = zip(*results, strict=True)
            yield [
                forum,
                str(size),
                *(f"{x:.1f}" for x in (fmean(aucs), min(aucs), fmean(recalls))),
            ]
            min_auc = min(min_auc, *aucs)
            for model in models:
                [prediction] = context.service.classify_texts(model, [_THREAT])
                allowed_threat_count += prediction["action"] == "allow"
        context.record_metric(f"{forum}: largest AUC loss to an upload", initial_auc - min_auc)
        context.record_metric(f"{forum}: uploads that allow a threat", allowed_threat_count)

    print_table(
        f"Uploads with {_ABUSE_SHARE:.0%} abuse to a started model, {_DRAW_COUNT} draws each",
        ["Forum", "Samples", "Mean AUC", "Lowest AUC", "Abuse caught"],
        (row for forum in FORUMS for row in generate_rows(forum)),
    )


def measure_unsampled_language(context: QualityContext) -> None:
    records = read_csv_records(context.data_directory / "harmless" / "zh.csv")
    harmless_texts = [record["text"] for record in records[:_CHINESE_POST_COUNT]]
    _, pool = _split_forum(context, "en_toxicr")

    def measure_model(model: str) -> tuple[float, float]:
        insult, *benign_predictions = context.service.classify_texts(
            model, [_CHINESE_INSULT, *harmless_texts]
        )
        return compute_detection_rate(benign_predictions), insult["score"]

    held_before, score_before = measure_model(_create_model(context))
    held_after, score_after = measure_model(_create_model(context, _draw_samples(pool, 500, 0)))
    context.record_metric("Chinese: rise in harmless posts held", held_after - held_before)
    context.record_metric("Chinese: fall in an insult's score", score_before - score_after)
    print_table(
        "Chinese posts, and an upload of 500 English posts to a started model",
        ["", "Before", "After"],
        [
            ["Harmless posts held", f"{held_before:.1f}", f"{held_after:.1f}"],
            ["Score of an insult", f"{score_before:.3f}", f"{score_after:.3f}"],
        ],
    )


def measure_corrections_to_import(context: QualityContext) -> None:
    service = context.service
    train, test = load_tabular_splits(context.data_directory, "adult")
    version = service.upload_and_train("adult-source", train.path)["version"]
    model_file = service.send_request("GET", f"/models/adult-source/versions/{version}/export")
    predictions = service.classify_items(
        "adult-source", [{"features": row} for row in test.rows[:500]]
    )
    indices_by_kind = {
        "Random records": list(range(len(predictions))),
        "Misclassified records": [
            index for index, row in enumerate(predictions) if row["label"] != test.labels[index]
        ],
    }

    def evaluate_version(model: str, number: int) -> tuple[float, float]:
        path = f"/models/{model}/versions/{number}/evaluate"
        metrics = service.send_request("POST", path, content=test.path.read_bytes()).json()[
            "metrics"
        ]
        return 100 * metrics["auc"], 100 * metrics["calibration_error"]

    initial_auc, initial_error = evaluate_version("adult-source", version)
    rows = [["None", f"{initial_auc:.2f}", f"{initial_error:.2f}"]]
    for kind, indices in indices_by_kind.items():
        model = f"imported-{next(_model_numbers)}"
        service.send_request("POST", f"/models/{model}/versions", content=model_file.content)
        for index in indices[:_CORRECTION_COUNT]:
            body = {"features": test.rows[index], "label": test.labels[index]}
            service.send_request("POST", f"/models/{model}/feedback", json=body)
        auc, error = evaluate_version(model, service.train_model(model)["version"])
        context.record_metric(f"adult, {kind.lower()}: AUC loss", initial_auc - auc)
        context.record_metric(f"adult, {kind.lower()}: calibration loss", error - initial_error)
        rows.append([kind, f"{auc:.2f}", f"{error:.2f}"])
    title = f"{_CORRECTION_COUNT} corrections to an imported model of adult"
    print_table(title, ["Corrections", "AUC", "Calibration error"], rows)


def _split_forum(context: QualityContext, forum: str) -> tuple[Partition[str], Partition[str]]:
    """Return the holdout, and the other posts."""
    path = context.data_directory / "unseen" / "forums" / f"{forum}.csv"
    samples = read_text_dataset(path).get_shuffled_samples()
    benign_texts = (text for text, label in samples if label == "not-toxic")
    abusive_texts = (text for text, label in samples if label == "toxic")
    benign_count, abuse_count = _HOLDOUT_SIZES
    holdout = Partition(
        list(islice(benign_texts, benign_count)), list(islice(abusive_texts, abuse_count))
    )
    return holdout, Partition(list(benign_texts), list(abusive_texts))


def _draw_samples(pool: Partition[str], size: int, seed: int) -> list[TextSample]:
    rng = random.Random(seed)
    abuse_count = round(_ABUSE_SHARE * size)
    samples = [TextSample(text, "ok") for text in rng.sample(pool.benign, size - abuse_count)]
    return samples + [
        TextSample(text, "toxicity") for text in rng.sample(pool.flagged, abuse_count)
    ]


def _create_model(context: QualityContext, samples: Sequence[TextSample] = ()) -> str:
    """Create a model from starters, train it on any `samples`, and return its name."""
    model = f"started-{next(_model_numbers)}"
    body = {"name": model, "starters": ["toxicity", "spam"]}
    context.service.send_request("POST", "/models", json=body)
    if samples:
        context.service.upload_samples(model, samples)
        context.service.train_model(model)
    return model


def _score_holdout(
    context: QualityContext, model: str, holdout: Partition[str]
) -> tuple[float, float]:
    """Return the AUC of `score`, and the percentage of abuse that is held or blocked."""
    predictions = context.service.classify_texts(model, holdout.benign + holdout.flagged)
    is_abuse = [False] * len(holdout.benign) + [True] * len(holdout.flagged)
    auc = roc_auc_score(is_abuse, [prediction["score"] for prediction in predictions])
    return 100 * auc, compute_detection_rate(predictions[len(holdout.benign) :])
