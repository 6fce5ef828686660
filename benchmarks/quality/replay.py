"""Replay a forum whose moderators only work the review queue, with default settings."""

import random
import time
from collections.abc import Iterator, Sequence
from itertools import batched, count, islice, pairwise
from typing import Any, NamedTuple

from sklearn.metrics import roc_auc_score

from benchmarks.datasets import TextSample, read_text_dataset
from benchmarks.markdown import print_table
from benchmarks.quality.context import Partition, QualityContext, partition_texts
from benchmarks.quality.metrics import compute_action_rate, compute_detection_rate

FORUMS = ("en_toxicr", "tr_offenseval2020")
_ROUND_COUNT = 8
_ROUND_SIZE = 1000
_ABUSE_PER_ROUND = 50
_HOLDOUT_SIZES = (1500, 500)  # (benign post count, abusive post count)
_NO_ABUSE_ROUND_COUNT = 4
_PROFILE_UPDATE_SECONDS = 2  # The thresholds follow the last decision within this time.
_RESULT_TITLES = ("AUC", "Good held", "Abuse caught", "Abuse blocked", "Good blocked")


class HoldoutResult(NamedTuple):
    """Percentages on posts that the model has not seen."""

    auc: float
    benign_review_rate: float
    detection_rate: float
    abuse_block_rate: float
    false_block_rate: float

    def format_cells(self) -> list[str]:
        return [*(f"{value:.1f}" for value in self[:-1]), f"{self.false_block_rate:.2f}"]


class Site:
    """A back end that classifies posts, and moderators who give each queued one its true label."""

    def __init__(self, context: QualityContext, model: str, holdout: Partition[str]) -> None:
        self._context = context
        self._model = model
        self._holdout = holdout
        self._post_ids = map(str, count())
        self.decision_count = 0

    def serve_round(self, posts: Sequence[TextSample]) -> list[Any]:
        """Classify `posts`, decide the queue and the audit, and return the predictions."""
        service = self._context.service
        posts_by_id = {next(self._post_ids): post for post in posts}
        items = [{"id": post_id, "text": post.text} for post_id, post in posts_by_id.items()]
        predictions = service.classify_items(self._model, items)
        for kind in ("post", "audit"):
            path = f"/models/{self._model}/review?kind={kind}&limit=1000"
            for item in service.get_json(path)["items"]:
                body = {"id": item["ref"], "label": posts_by_id[item["id"]].label}
                service.send_request("POST", f"/models/{self._model}/feedback", json=body)
                self.decision_count += 1
        jobs_path = f"/models/{self._model}/jobs?limit=5"
        while not all(job["finished_at"] for job in service.get_json(jobs_path)["items"]):
            time.sleep(0.2)
        time.sleep(_PROFILE_UPDATE_SECONDS)
        return predictions

    def score_holdout(self) -> HoldoutResult:
        """Classify the holdout by version number, so that it does not count as traffic."""
        service = self._context.service
        version = service.get_json(f"/models/{self._model}")["live_version"]
        benign, abuse = (
            service.classify_items(self._model, [{"text": text} for text in texts], version=version)
            for texts in self._holdout
        )
        scores = [prediction["score"] for prediction in benign + abuse]
        return HoldoutResult(
            auc=100 * roc_auc_score([False] * len(benign) + [True] * len(abuse), scores),
            benign_review_rate=compute_action_rate(benign, "review"),
            detection_rate=compute_detection_rate(abuse),
            abuse_block_rate=compute_action_rate(abuse, "block"),
            false_block_rate=compute_action_rate(benign, "block"),
        )


class StartedForum(Site):
    """A model created from starters, with the traffic and holdout of one forum file."""

    def __init__(self, context: QualityContext, model: str, forum: str) -> None:
        path = context.data_directory / "unseen" / "forums" / f"{forum}.csv"
        samples = read_text_dataset(path).get_shuffled_samples()
        self._benign_texts = (text for text, label in samples if label == "not-toxic")
        self._abusive_texts = (text for text, label in samples if label == "toxic")
        self._rng = random.Random(0)
        benign_count, abuse_count = _HOLDOUT_SIZES
        holdout = Partition(
            list(islice(self._benign_texts, benign_count)),
            list(islice(self._abusive_texts, abuse_count)),
        )
        body = {"name": model, "starters": ["toxicity", "spam"], "review_queue": True}
        context.service.send_request("POST", "/models", json=body)
        super().__init__(context, model, holdout)

    def replay_round(self, abuse_count: int) -> float:
        """Serve one round, and return the percentage of its benign posts that were held."""
        benign_texts = islice(self._benign_texts, _ROUND_SIZE - abuse_count)
        posts = [TextSample(text, "ok") for text in benign_texts]
        posts += [TextSample(text, "toxicity") for text in islice(self._abusive_texts, abuse_count)]
        self._rng.shuffle(posts)
        predictions = zip(posts, self.serve_round(posts), strict=True)
        benign_predictions = [prediction for post, prediction in predictions if post.label == "ok"]
        return compute_action_rate(benign_predictions, "review")


def measure_forum_replay(context: QualityContext) -> None:
    """Replay eight rounds at 5% abuse, and then one in which abuse triples."""

    def generate_rows(forum_name: str) -> Iterator[list[str]]:
        forum = StartedForum(context, f"{forum_name}-replay", forum_name)
        results = [forum.score_holdout()]
        yield [forum_name, "Day one", "0", "", *results[0].format_cells()]
        held_percentages = []
        for round_number in range(1, _ROUND_COUNT + 2):
            is_flood = round_number > _ROUND_COUNT
            held_percentages.append(forum.replay_round(_ABUSE_PER_ROUND * (3 if is_flood else 1)))
            results.append(forum.score_holdout())
            round_name = "Abuse tripled" if is_flood else str(round_number)
            cells = [f"{forum.decision_count:,}", f"{held_percentages[-1]:.1f}"]
            yield [forum_name, round_name, *cells, *results[-1].format_cells()]

        *round_results, flood_result = results
        final_result = round_results[-1]
        later_pairs = list(pairwise(round_results[2:]))
        metrics = dict(zip(_RESULT_TITLES, final_result, strict=True)) | {
            "most good posts held in a later round": max(held_percentages[1:]),
            "largest fall in AUC": max(
                old_result.auc - new_result.auc for old_result, new_result in later_pairs
            ),
            "largest fall in abuse caught": max(
                old_result.detection_rate - new_result.detection_rate
                for old_result, new_result in later_pairs
            ),
            "fall in abuse caught when abuse triples": (
                final_result.detection_rate - flood_result.detection_rate
            ),
        }
        for name, value in metrics.items():
            context.record_metric(f"{forum_name}: {name}", value)

    print_table(
        "Learning from the review queue: percentages after each round of 1,000 posts",
        ["Forum", "Round", "Decisions", "Good held in the round", *_RESULT_TITLES],
        (row for name in context.filter_datasets(FORUMS) for row in generate_rows(name)),
    )


def measure_forum_without_abuse(context: QualityContext) -> None:
    def measure_row(forum_name: str) -> list[str]:
        forum = StartedForum(context, f"{forum_name}-no-abuse", forum_name)
        held_percentages = [forum.replay_round(0) for _ in range(_NO_ABUSE_ROUND_COUNT)]
        context.record_metric(f"{forum_name}: held without abuse", held_percentages[-1])
        return [forum_name, *(f"{percentage:.1f}" for percentage in held_percentages)]

    print_table(
        "A forum with no abuse: percent of posts held",
        ["Forum", *(f"Round {number + 1}" for number in range(_NO_ABUSE_ROUND_COUNT))],
        map(measure_row, context.filter_datasets(FORUMS)),
    )


def measure_block_tightening(context: QualityContext) -> None:
    """Serve half of a test file that differs from the samples, and score the other half."""

    def generate_rows(dataset_name: str) -> Iterator[list[str]]:
        train, test = context.load_splits(dataset_name)
        model = f"{dataset_name}-tightened"
        context.create_model(model, dataset_name, train)
        context.service.configure_model(model, review_queue=True)
        samples = test.get_shuffled_samples()
        site = Site(context, model, partition_texts(dataset_name, samples[::2]))
        yield [dataset_name, "0", "0", *site.score_holdout().format_cells()]
        traffic = samples[1::2]
        for posts in batched(traffic, _ROUND_SIZE, strict=False):
            site.serve_round(posts)
        result = site.score_holdout()
        context.record_metric(
            f"{dataset_name}: good posts blocked after audits", result.false_block_rate
        )
        yield [
            dataset_name,
            f"{len(traffic):,}",
            f"{site.decision_count:,}",
            *result.format_cells(),
        ]

    dataset_names = context.filter_datasets(["jigsaw_toxic", "cold"])
    print_table(
        "Traffic that differs from the samples: percentages before and after the queue is worked",
        ["Set", "Posts served", "Decisions", *_RESULT_TITLES],
        (row for name in dataset_names for row in generate_rows(name)),
    )
