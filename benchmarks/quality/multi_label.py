"""One multi-label model, compared with one model for each label and with fastText."""

import random
import tempfile
import time
from collections.abc import Callable, Sequence
from functools import partial
from statistics import fmean
from typing import Any, NamedTuple

import orjson
from sklearn.metrics import roc_auc_score
lazy import fasttext

from benchmarks.baselines import Probabilities, separate_tokens
from benchmarks.datasets import TextSample, read_csv_records
from benchmarks.markdown import print_table
from benchmarks.quality.context import QualityContext

_MODEL = "jigsaw-multi-label"
_ABUSIVE_POST = "I will kill you, you fucking idiot"
_ACTION_TRAINING_FRACTION = 0.7
_BATCH_SIZE = 1000
_BATCH_REPEAT_COUNT = 20


class _Post(NamedTuple):
    text: str
    labels: list[str]


def measure_multi_label_model(context: QualityContext) -> None:
    """Print accuracy, action rates and relative speed on jigsaw_toxic's six labels."""
    service = context.service
    directory = context.data_directory / "text" / "jigsaw_toxic"
    train, test = (
        [
            _Post(record.pop("text"), [label for label, cell in record.items() if cell == "1"])
            for record in read_csv_records(directory / f"{split}_multilabel.csv")
        ]
        for split in ("train", "test")
    )
    labels = sorted({label for post in train for label in post.labels})
    texts = [post.text for post in test]
    _upload_posts(context, _MODEL, train)
    for label in labels:
        samples = [TextSample(text, label if label in names else "ok") for text, names in train]
        service.upload_samples(f"jigsaw-{label}", samples)

    service.train_model(f"jigsaw-{labels[0]}")  # The first job also loads the starters.
    joint_seconds = _measure_seconds(partial(service.train_model, _MODEL))
    separate_seconds = 0.0
    separate_rows: list[Probabilities] = [{} for _ in test]
    for label in labels:
        model = f"jigsaw-{label}"
        separate_seconds += _measure_seconds(partial(service.train_model, model))
        service.configure_model(model, policy={"flag": [label]})
        for row, scores in zip(
            separate_rows, context.predict_probabilities(model, texts), strict=True
        ):
            row[label] = scores[label]
    service.configure_model(_MODEL, policy={"flag": labels})
    predictions = service.classify_texts(_MODEL, texts)

    rows_by_system = {
        "One multi-label model": [prediction["probabilities"] for prediction in predictions],
        "One model for each label": separate_rows,
    }
    if context.include_baselines:
        rows_by_system["fastText, one-vs-all"] = _predict_with_fasttext(train, texts)
    print_table(
        "Multi-label ROC AUC",
        ["", *labels, "Mean"],
        ([name, *_format_aucs(rows, test, labels)] for name, rows in rows_by_system.items()),
    )

    # The test split has another distribution than the training split, on which the limits hold.
    shuffled_posts = random.Random(0).sample(train, len(train))
    split_index = int(_ACTION_TRAINING_FRACTION * len(train))
    _upload_posts(context, "jigsaw-actions", shuffled_posts[:split_index])
    service.train_model("jigsaw-actions", starters=[])  # The starters have seen these posts.
    service.configure_model("jigsaw-actions", policy={"flag": labels})
    rate_ratio = _measure_batch_rate_ratio(context, f"jigsaw-{labels[-1]}", texts)
    starter_body = {"name": "multi-label-starters", "starters": ["toxicity", "insult", "threat"]}
    service.send_request("POST", "/models", json=starter_body)
    [starter_prediction] = service.classify_texts("multi-label-starters", [_ABUSIVE_POST])
    print_table(
        "Multi-label actions and speed",
        ["Measure", "Value"],
        [
            [
                "Good posts withheld from the training split",
                _format_action_rates(context, "jigsaw-actions", shuffled_posts[split_index:]),
            ],
            ["Good posts of the test split", _format_action_rates(context, _MODEL, test)],
            ["Training time over the separate models'", f"{joint_seconds / separate_seconds:.2f}"],
            ["Batch rate over a two-label model's", f"{rate_ratio:.2f}"],
            [f'Starter labels of "{_ABUSIVE_POST}"', ", ".join(starter_prediction["labels"])],
        ],
    )


def _upload_posts(context: QualityContext, model: str, posts: Sequence[_Post]) -> None:
    body = [post._asdict() for post in posts]
    context.service.send_request("POST", f"/models/{model}/samples?multi_label=true", json=body)


def _format_action_rates(context: QualityContext, model: str, posts: Sequence[_Post]) -> str:
    """Return the shares of the posts without a label that `model` holds and blocks."""
    texts = [post.text for post in posts if not post.labels]
    actions = [prediction["action"] for prediction in context.service.classify_texts(model, texts)]
    held_share = actions.count("review") / len(texts)
    blocked_share = actions.count("block") / len(texts)
    return f"{held_share:.1%} held and {blocked_share:.2%} blocked, of {len(texts):,}"


def _format_aucs(
    rows: Sequence[Probabilities], posts: Sequence[_Post], labels: Sequence[str]
) -> list[str]:
    """Return the AUC of each label and their mean, in percent."""
    aucs = [
        100 * roc_auc_score([label in post.labels for post in posts], [row[label] for row in rows])
        for label in labels
    ]
    return [f"{auc:.2f}" for auc in (*aucs, fmean(aucs))]


def _measure_seconds(function: Callable[[], Any]) -> float:
    start_time = time.perf_counter()
    function()
    return time.perf_counter() - start_time


def _measure_batch_rate_ratio(
    context: QualityContext, two_label_model: str, texts: Sequence[str]
) -> float:
    """Return the ratio of the two models' best batch rates, from interleaved requests."""
    items = [{"text": text} for text in texts[:_BATCH_SIZE]]
    durations: dict[str, list[float]] = {_MODEL: [], two_label_model: []}
    for model in [*durations] * _BATCH_REPEAT_COUNT:
        content = orjson.dumps({"model": model, "items": items})
        send_batch = partial(
            context.service.send_request, "POST", "/classify/batch", content=content
        )
        durations[model].append(_measure_seconds(send_batch))
    return min(durations[two_label_model]) / min(durations[_MODEL])


def _predict_with_fasttext(train: Sequence[_Post], texts: Sequence[str]) -> list[Probabilities]:
    """Train fastText as `FastTextPredictor` does, but with its one-vs-all loss."""
    with tempfile.NamedTemporaryFile("w", encoding="utf-8") as file:
        for text, labels in train:
            prefix = " ".join(f"__label__{label}" for label in labels or ["ok"])
            file.write(f"{prefix} {separate_tokens(text)}\n")
        file.flush()
        options = {"wordNgrams": 2, "dim": 32, "lr": 0.5, "epoch": 10, "minn": 3, "maxn": 5}
        model = fasttext.train_supervised(file.name, loss="ova", thread=1, verbose=0, **options)
    label_rows, score_rows = model.predict(list(map(separate_tokens, texts)), k=-1, threshold=-1)
    return [
        {
            label.removeprefix("__label__"): float(score)
            for label, score in zip(labels, scores, strict=True)
        }
        for labels, scores in zip(label_rows, score_rows, strict=True)
    ]
