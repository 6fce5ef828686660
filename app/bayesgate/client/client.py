"""One method for each operation of the REST API."""

import io
import os
import shutil
import tempfile
import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from datetime import datetime
from itertools import batched
from pathlib import Path
from typing import IO, Any, Literal, NamedTuple, Self, cast

from bayesgate.client import responses
from bayesgate.client.transport import ProgressCallback, Transport, build_path, encode_json
from bayesgate.errors import ConflictError, RunStepRemedy

type File = str | os.PathLike[str] | IO[bytes]
type Samples = File | bytes | Iterable[Mapping[str, Any]]

_MAX_PAGE_SIZE = 1000


class DecisionBatch(NamedTuple):
    """Entries of the decision feed, and the cursor from which to continue."""

    decisions: list[responses.Decision]
    cursor: str


class Client:
    """A synchronous client for one server. Threads can share it.

    Additional keyword arguments are the operation's JSON fields or query parameters. Every failure
    is a `BayesgateError` whose `code` is the problem's.
    """

    def __init__(
        self,
        url: str,
        api_key: str,
        *,
        timeout: float | None = None,
        max_retries: int = 3,
        trust_env: bool = True,
    ) -> None:
        """Create a client. It connects on the first request.

        `timeout` limits each read and write, in seconds; there is none by default because uploads
        and training take time in proportion to their size. `max_retries` applies to responses with
        `Retry-After`. `trust_env=False` ignores proxy and certificate environment variables.
        """
        self._transport = Transport(url, api_key, timeout, max_retries, trust_env)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_exception_info: object) -> None:
        self.close()

    def close(self) -> None:
        """Close the connections."""
        self._transport.close()

    def request_json(self, method: str, path: str, body: Any = None, **query: Any) -> Any:
        """Call any route with a JSON `body`, and return the decoded response."""
        return self._transport.request_json(method, path, body, query)

    # Classification

    def classify(
        self,
        model: str,
        text: str | None = None,
        *,
        features: Any = None,
        explain: bool = False,
        **fields: Any,
    ) -> responses.Prediction:
        """Classify one input. `fields` can be `tokens`, `id`, `author` and `version`."""
        body = _omit_null(model=model, text=text, features=features, explain=explain, **fields)
        result = self._transport.request_json("POST", "/classify", body, is_idempotent=True)
        return responses.Prediction(result)

    def classify_batch(
        self,
        model: str,
        items: Iterable[str | Mapping[str, Any]],
        *,
        explain: bool = False,
        version: int | None = None,
        batch_size: int = 1000,
    ) -> list[responses.Prediction]:
        """Classify texts or input objects, `batch_size` in each request, preserving their order."""
        if isinstance(items, str | Mapping):
            raise TypeError("`items` must be a list of inputs. Use classify() for one input.")
        predictions: list[responses.Prediction] = []
        for batch in batched(items, batch_size, strict=False):
            inputs = [{"text": item} if isinstance(item, str) else item for item in batch]
            body = {"model": model, "version": version, "explain": explain, "items": inputs}
            page = self._transport.request_json("POST", "/classify/batch", body, is_idempotent=True)
            predictions += map(responses.Prediction, page["results"])
        return predictions

    # Models

    def list_starters(self) -> Iterator[responses.Starter]:
        """Iterate over the pretrained starters."""
        return self._iter_items(responses.Starter, "/starters")

    def create_model(
        self, name: str, starters: Sequence[str] = (), **settings: Any
    ) -> responses.Model:
        """Create a model. With `starters`, it is live immediately."""
        body = {"name": name, "starters": starters, **settings}
        return responses.Model(self.request_json("POST", "/models", body))

    def list_models(self) -> Iterator[responses.Model]:
        """Iterate over the models that the key can access."""
        return self._iter_items(responses.Model, "/models")

    def get_model(self, model: str) -> responses.Model:
        """Return the model's sample counts, live version and settings."""
        return responses.Model(self.request_json("GET", _build_model_path(model)))

    def update_model(self, model: str, **settings: Any) -> responses.Model:
        """Change the given settings, such as `policy` or `review_queue`, and keep the others."""
        return responses.Model(self.request_json("PATCH", _build_model_path(model), settings))

    def delete_model(self, model: str) -> None:
        """Delete the model with its samples and versions."""
        self.request_json("DELETE", _build_model_path(model))

    # Samples

    def upload_samples(
        self,
        model: str,
        samples: Samples,
        *,
        idempotency_key: str | None = None,
        report_progress: ProgressCallback | None = None,
        **options: Any,
    ) -> responses.UploadReceipt:
        """Store a path, a binary file, bytes or sample objects, creating the model if necessary."""
        path = _build_model_path(model, "samples")
        idempotency_key = idempotency_key or uuid.uuid4().hex  # A retry then stores nothing twice.
        with _open_samples(samples) as file:
            receipt = self._transport.upload_file(
                path, file, options, report_progress, idempotency_key
            )
        return responses.UploadReceipt(receipt)

    def list_uploads(self, model: str) -> Iterator[responses.Upload]:
        """Iterate over the receipts of previous uploads, newest first."""
        return self._iter_items(responses.Upload, _build_model_path(model, "uploads"))

    def undo_upload(self, model: str, upload: str) -> responses.DeletionResult:
        """Delete an upload's samples, and restore those that they replaced."""
        path = _build_model_path(model, "uploads", upload)
        return responses.DeletionResult(self.request_json("DELETE", path))

    def list_samples(self, model: str, **filters: Any) -> Iterator[responses.Sample]:
        """Iterate over the samples that match `filters`, such as `label`, `q` or `author`."""
        return self._iter_items(responses.Sample, _build_model_path(model, "samples"), **filters)

    def export_samples(
        self, model: str, file: File, format: Literal["csv", "jsonl"] = "jsonl", **filters: Any
    ) -> int:
        """Write the matching samples to a path or binary file, and return the byte count."""
        return self._download_file(
            _build_model_path(model, "samples"), file, format=format, **filters
        )

    def get_sample(self, model: str, sample_id: str | int) -> responses.Sample:
        """Return one sample."""
        path = _build_model_path(model, "samples", sample_id)
        return responses.Sample(self.request_json("GET", path))

    def put_sample(self, model: str, sample_id: str | int, **fields: Any) -> responses.Sample:
        """Create, replace or relabel one sample."""
        path = _build_model_path(model, "samples", sample_id)
        return responses.Sample(self.request_json("PUT", path, fields))

    def delete_sample(self, model: str, sample_id: str | int) -> None:
        """Erase one sample, and any pending post with its id."""
        self.request_json("DELETE", _build_model_path(model, "samples", sample_id))

    def count_samples(self, model: str, **filters: Any) -> responses.MatchCounts:
        """Count what `delete_samples` would erase with these `filters`."""
        path = _build_model_path(model, "sample-counts")
        return responses.MatchCounts(self.request_json("GET", path, **filters))

    def get_author(self, model: str, author: str | int) -> responses.AuthorRecords:
        """Return one author's samples and pending posts."""
        path = _build_model_path(model, "authors", author)
        return responses.AuthorRecords(self.request_json("GET", path))

    def delete_samples(self, model: str, **filters: Any) -> responses.DeletionResult:
        """Erase the samples that match all `filters`. At least one is required."""
        # Omitting a filter whose value is None would delete more than the caller selected.
        if null_names := [name for name, value in filters.items() if value is None]:
            raise ValueError(f"The filter `{null_names[0]}` is None. Give it a value, or omit it.")
        path = _build_model_path(model, "samples")
        return responses.DeletionResult(self.request_json("DELETE", path, **filters))

    # Training and versions

    def train_model(self, model: str, **options: Any) -> responses.VersionReport:
        """Train a version and wait for it. Omitted options are the live version's."""
        path = _build_model_path(model, "train")
        return responses.VersionReport(self.request_json("POST", path, options, wait=True))

    def start_training(self, model: str, **options: Any) -> responses.Job:
        """Enqueue a training job without waiting for it."""
        return responses.Job(self.request_json("POST", _build_model_path(model, "train"), options))

    def list_jobs(self, model: str) -> Iterator[responses.Job]:
        """Iterate over the model's recent jobs, newest first."""
        return self._iter_items(responses.Job, _build_model_path(model, "jobs"))

    def get_job(self, job_id: str) -> responses.Job:
        """Return the job's current state."""
        return responses.Job(self.request_json("GET", build_path("jobs", job_id)))

    def cancel_job(self, job_id: str) -> responses.Job:
        """Cancel a queued or running job."""
        return responses.Job(self.request_json("DELETE", build_path("jobs", job_id)))

    def list_versions(self, model: str) -> Iterator[responses.Version]:
        """Iterate over the stored versions, newest first."""
        return self._iter_items(responses.Version, _build_model_path(model, "versions"))

    def get_version(self, model: str, version: int | None = None) -> responses.VersionReport:
        """Return the report of `version`, by default the live one."""
        path = self._resolve_version_path(model, version)
        return responses.VersionReport(self.request_json("GET", path))

    def delete_version(self, model: str, version: int) -> None:
        """Delete a version that is not live."""
        self.request_json("DELETE", _build_model_path(model, "versions", version))

    def evaluate_version(
        self,
        model: str,
        samples: Samples,
        version: int | None = None,
        *,
        report_progress: ProgressCallback | None = None,
        **options: Any,
    ) -> responses.Evaluation:
        """Evaluate `version`, by default the live one, on samples that are not stored."""
        path = self._resolve_version_path(model, version) + "/evaluate"
        with _open_samples(samples) as file:
            result = self._transport.upload_file(path, file, options, report_progress)
        return responses.Evaluation(result)

    def export_version(
        self, model: str, file: File, version: int | None = None, *, settings: bool = False
    ) -> int:
        """Write `version`, by default the live one, to a path or file; return the byte count."""
        path = self._resolve_version_path(model, version) + "/export"
        return self._download_file(path, file, settings=settings)

    def import_version(
        self,
        model: str,
        file: File,
        *,
        report_progress: ProgressCallback | None = None,
        **options: Any,
    ) -> responses.VersionReport:
        """Import an exported version. It is promoted unless `promote="never"`."""
        path = _build_model_path(model, "versions")
        with _open_file(file, "rb") as stream:
            report = self._transport.upload_file(path, stream, options, report_progress)
        return responses.VersionReport(report)

    def promote_version(
        self, model: str, version: int, reason: str | None = None
    ) -> responses.VersionReport:
        """Make `version` live."""
        body = {"version": version, "reason": reason}
        report = self.request_json("PUT", _build_model_path(model, "live"), body)
        return responses.VersionReport(report)

    def roll_back_version(self, model: str, reason: str | None = None) -> responses.VersionReport:
        """Restore the previous live version."""
        path = _build_model_path(model, "rollback")
        return responses.VersionReport(self.request_json("POST", path, {"reason": reason}))

    def list_history(self, model: str) -> Iterator[responses.PromotionEvent]:
        """Iterate over the promotions and rollbacks, newest first."""
        return self._iter_items(responses.PromotionEvent, _build_model_path(model, "history"))

    def list_stale_versions(self, model: str) -> list[int]:
        """Return the versions that may have been trained on erased samples."""
        return list(self._transport.iter_items(_build_model_path(model, "stale-versions")))

    def purge_stale_versions(self, model: str, *, rewrite: bool = False) -> responses.PurgeResult:
        """Delete the stale versions. `rewrite` also rewrites the database files."""
        path = _build_model_path(model, "stale-versions")
        return responses.PurgeResult(self.request_json("DELETE", path, rewrite=rewrite))

    # Review and monitoring

    def send_feedback(
        self, model: str, label: str | None = None, **fields: Any
    ) -> responses.Sample:
        """Correct the post in `text`, or decide the pending post with `id`."""
        path = _build_model_path(model, "feedback")
        body = _omit_null(label=label, **fields)
        sample = self._transport.request_json("POST", path, body, is_idempotent=True)
        return responses.Sample(sample)

    def undo_feedback(self, model: str, sample_id: str | int) -> None:
        """Undo a correction. A post that it decided becomes pending again."""
        self.request_json("DELETE", _build_model_path(model, "feedback", sample_id))

    def list_review_items(self, model: str, **filters: Any) -> Iterator[responses.ReviewItem]:
        """Iterate over the pending items, oldest first."""
        path = _build_model_path(model, "review")
        return self._iter_items(responses.ReviewItem, path, **filters)

    def get_review_page(self, model: str, **query: Any) -> responses.ReviewPage:
        """Return one page of pending items, with the total count in `waiting`."""
        path = _build_model_path(model, "review")
        return responses.ReviewPage(self.request_json("GET", path, **query))

    def find_review_matches(self, model: str, **filters: Any) -> responses.ReviewMatches:
        """Return the refs of all pending items that match `filters`."""
        path = _build_model_path(model, "review-matches")
        return responses.ReviewMatches(self.request_json("GET", path, **filters))

    def find_rule_matches(self, model: str) -> responses.ReviewMatches:
        """Return the refs of the held items that the model's `block` rules match."""
        path = _build_model_path(model, "rule-matches")
        return responses.ReviewMatches(self.request_json("GET", path))

    def decide_review_items(
        self, model: str, refs: Sequence[str], label: str | None, **fields: Any
    ) -> responses.BulkDecision:
        """Label the pending items with `refs` at once, or dismiss them if `label` is None."""
        body = {"refs": list(refs), "label": label, **_omit_null(**fields)}
        path = _build_model_path(model, "bulk-decisions")
        return responses.BulkDecision(self.request_json("POST", path, body))

    def undo_bulk_decision(self, model: str, decision_id: str) -> responses.BulkDecision:
        """Make the items of a bulk decision pending again."""
        path = _build_model_path(model, "bulk-decisions", decision_id)
        return responses.BulkDecision(self.request_json("DELETE", path))

    def dismiss_post(self, model: str, post_id: str | int) -> None:
        """Remove a pending post from the queue without storing a sample."""
        self.request_json("DELETE", _build_model_path(model, "review", post_id))

    def read_decisions(self, model: str, cursor: str = "0") -> DecisionBatch:
        """Return the entries of the decision feed after `cursor`, and the next cursor."""
        path = _build_model_path(model, "decisions")
        decisions: list[responses.Decision] = []
        while True:
            page = self.request_json("GET", path, cursor=cursor, limit=_MAX_PAGE_SIZE)
            if not page["items"]:
                return DecisionBatch(decisions, cursor)
            decisions += map(responses.Decision, page["items"])
            cursor = page["next"]

    def get_rules(self, model: str) -> responses.RuleSet:
        """Return the word and domain rules."""
        return responses.RuleSet(self.request_json("GET", _build_model_path(model, "rules")))

    def replace_rules(
        self, model: str, rules: Sequence[Mapping[str, str]], revision: str | None = None
    ) -> responses.RuleSet:
        """Replace all rules. With `revision`, fail if they have changed since it was read."""
        body = {"rules": rules, "revision": revision}
        return responses.RuleSet(self.request_json("PUT", _build_model_path(model, "rules"), body))

    def list_setting_changes(self, model: str) -> Iterator[responses.SettingChange]:
        """Iterate over the changes to the rules and the policy, newest first."""
        return self._iter_items(responses.SettingChange, _build_model_path(model, "changes"))

    def undo_setting_change(self, model: str, change_id: int) -> None:
        """Restore the rules or policy fields that one change affected."""
        self.request_json("POST", _build_model_path(model, "changes", change_id, "undo"))

    def skip_webhook_entry(self, model: str, position: int) -> responses.Webhook:
        """Skip the webhook's next entry, which must be at `position`."""
        path = _build_model_path(model, "webhook", "skip")
        return responses.Webhook(self.request_json("POST", path, {"position": position}))

    def get_statistics(self, model: str, days: int | None = None) -> responses.Statistics:
        """Return the daily counts, audited error rates and warnings."""
        path = _build_model_path(model, "stats")
        return responses.Statistics(self.request_json("GET", path, days=days))

    def get_shadow_report(self, model: str) -> responses.ShadowReport:
        """Compare the shadow version with the live one."""
        return responses.ShadowReport(self.request_json("GET", _build_model_path(model, "shadow")))

    # Keys

    def create_key(
        self, name: str, role: str, *, expires_at: datetime | None = None, **fields: Any
    ) -> responses.NewApiKey:
        """Create an API key. The secret, `key`, cannot be retrieved again."""
        body = _omit_null(name=name, role=role, expires_at=expires_at, **fields)
        return responses.NewApiKey(self.request_json("POST", "/keys", body))

    def list_keys(self) -> Iterator[responses.ApiKey]:
        """Iterate over the API keys, without their secrets."""
        return self._iter_items(responses.ApiKey, "/keys")

    def revoke_key(self, key_id: str) -> None:
        """Revoke an API key."""
        self.request_json("DELETE", build_path("keys", key_id))

    def _iter_items[T: responses.Response](
        self, item_type: type[T], path: str, **query: Any
    ) -> Iterator[T]:
        return map(item_type, self._transport.iter_items(path, query))

    def _resolve_version_path(self, model: str, version: int | None) -> str:
        """Return the path of `version`, requesting the live version's number if it is None."""
        if version is None:
            version = self.get_model(model).live_version
        if version is None:
            detail = f"The model {model!r} has no live version."
            raise ConflictError("no_live_version", detail, RunStepRemedy("train", model))
        return _build_model_path(model, "versions", version)

    def _download_file(self, path: str, file: File, **query: Any) -> int:
        # `file` is opened after the download, so that a failure cannot truncate an existing file.
        with tempfile.TemporaryFile() as temporary_file:
            self._transport.download_file(path, temporary_file, query)
            byte_count = temporary_file.tell()
            temporary_file.seek(0)
            with _open_file(file, "wb") as stream:
                shutil.copyfileobj(temporary_file, stream)
        return byte_count


def _build_model_path(model: str, *segments: str | int) -> str:
    return build_path("models", model, *segments)


def _omit_null(**fields: Any) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}


def _open_file(file: File, mode: Literal["rb", "wb"]) -> AbstractContextManager[IO[bytes]]:
    """Open a path. A file object is used as it is, and is left open."""
    if isinstance(file, str | os.PathLike):
        return Path(file).open(mode)
    return nullcontext(file)


def _open_samples(samples: Samples) -> AbstractContextManager[IO[bytes]]:
    """Return `samples` as a binary file, encoding sample objects as JSON Lines."""
    if isinstance(samples, bytes):
        return io.BytesIO(samples)
    if isinstance(samples, str | os.PathLike) or hasattr(samples, "read"):
        return _open_file(cast(File, samples), "rb")
    return io.BytesIO(b"".join(encode_json(sample) + b"\n" for sample in samples))
