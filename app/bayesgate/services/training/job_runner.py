"""Execution of one training job: train, run the promotion checks and store the version."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from functools import partial
from typing import Any, NamedTuple

from sqlalchemy import Connection

from bayesgate import ml
from bayesgate.db.repositories import batches, datasets, jobs, models, sample_queries, versions
from bayesgate.domain.inputs import InputSchema, Sample, to_match_key
from bayesgate.domain.label_sets import count_labels
from bayesgate.domain.options import TrainOptions
from bayesgate.domain.registry import Job, Model, PromotionMethod, UploadRange, Version
from bayesgate.errors import NotFoundError, UnavailableError
from bayesgate.services.context import Context
from bayesgate.services.training import base_models, promotion
from bayesgate.services.training.jobs import build_no_samples_error
from bayesgate.services.training.versions import PROMOTION_NOT_REQUESTED, store_version

_CANCELLATION_CHECK_INTERVAL = 10_000  # In samples.
_AUTOMATIC_JOB_RETENTION_SECONDS = 3600
_MANUAL_JOB_RETENTION_SECONDS = 30 * 24 * 3600
_DEFAULT_ALGORITHM_OPTIONS = {"algorithm": "auto", "alpha": None, "count_repeats": False}


class JobAbandonedError(Exception):
    """The worker lost the job's lease, or the job was cancelled or became obsolete."""


class _TrainingPlan(NamedTuple):
    options: TrainOptions
    base_candidate: ml.BaseModelCandidate | None
    base_files: dict[str, bytes]  # By digest.


class _PromotionCheck(NamedTuple):
    """The result of the promotion checks, which is valid only while `live_version` is live."""

    live_version: int | None
    rejection_reason: str | None


def run_job(context: Context, job: Job, report_progress: Callable[[float], None]) -> int:
    """Train and store a version, and return its number. `report_progress` may raise to abort."""
    with ExitStack() as read_transaction:
        connection = read_transaction.enter_context(context.database.begin_read())
        model = _get_job_model(connection, job)
        dataset = datasets.get_dataset_summary(connection, model.name)
        live_version = versions.find_live_version(connection, model)
        input_schema = dataset.input_schema
        if input_schema is None and live_version and job.automatic:
            input_schema = live_version.input_schema
        if input_schema is None:
            raise build_no_samples_error(model.name)
        # An automatic version has only the uploads that a person has made live.
        latest_upload_at = (
            live_version.uploads.latest_at if live_version and job.automatic else None
        )
        uploads = batches.get_upload_range(connection, model.id, latest_upload_at)
        excluded_batches = batches.list_upload_batches_after(
            connection, model.id, uploads.latest_at
        )
        read_samples = partial(
            sample_queries.iter_samples, connection, model.name, excluded_batches=excluded_batches
        )
        label_counts = dataset.label_counts
        if excluded_batches:
            label_counts = count_labels(Counter(sample.label for sample in read_samples()))
        plan = _plan_training(context, job, model, live_version, input_schema, label_counts)

        def iter_samples() -> Iterator[Sample]:
            for index, sample in enumerate(read_samples()):
                if index % _CANCELLATION_CHECK_INTERVAL == 0:
                    report_progress(0)
                yield sample
            read_transaction.close()  # While it is open, the database must retain old row versions.

        result = ml.train_classifier(
            iter_samples(),
            input_schema,
            plan.options,
            plan.base_candidate,
            report_progress,
            multi_label=model.multi_label,
        )

    with context.database.begin_read() as connection:
        # An automatic job is checked against the live version whose options it inherited.
        if not job.automatic:
            model = _get_job_model(connection, job)
        baseline_version = promotion.find_baseline_version(connection, model)
        is_live_valid = live_version and not promotion.has_undone_upload(
            connection, model, live_version
        )
    rejection_reason = None
    if job.promote == "if_safe" and baseline_version:
        check_all = partial(ml.find_rejection_reason, result, policy=model.policy)
        rejection_reason = _compare_with_version(context, model, baseline_version, check_all)
        if live_version and is_live_valid and not rejection_reason:
            check_corrections = partial(ml.find_correction_regression, result, policy=model.policy)
            rejection_reason = _compare_with_version(
                context, model, live_version.number, check_corrections
            )
    check = _PromotionCheck(model.live_version, rejection_reason)
    bundle = ml.ModelBundle(ml.serialize_classifier(result.classifier), plan.base_files)
    return _commit_version(context, job, result.classifier, bundle, uploads, check)


def inherit_options(job_options: dict[str, Any], live_version: Version | None) -> TrainOptions:
    """Fill omitted options from `live_version`, unless `job_options` changes the algorithm."""
    live_options = live_version.options if live_version else {}
    if "algorithm" in job_options and job_options["algorithm"] != live_options.get("algorithm"):
        live_options = {}
    return TrainOptions.model_validate(live_options | job_options)


def _plan_training(
    context: Context,
    job: Job,
    model: Model,
    live_version: Version | None,
    input_schema: InputSchema,
    label_counts: Mapping[str, int],
) -> _TrainingPlan:
    """Resolve the options and the base model.

    An imported version remains the base model unless the job's options exclude it.
    """
    options = inherit_options(job.options, live_version)
    is_fine_tunable = options.algorithm_spec.is_refined
    imported_version = None
    if live_version and "starters" not in job.options and (job.automatic or is_fine_tunable):
        imported_version = base_models.load_imported_candidate(context, model, live_version)
    candidate = imported_version.candidate if imported_version else None
    if candidate and candidate.classifier.input_schema.columns in ((), input_schema.columns):
        if not is_fine_tunable:
            options = options.model_copy(update=_DEFAULT_ALGORITHM_OPTIONS)
    else:
        candidate = base_models.select_starter_candidate(
            options, input_schema, len(label_counts), live_version
        )
    if isinstance(options.priors, dict) and "priors" not in job.options:
        required_labels = candidate.required_labels if candidate else ()
        all_counts = dict.fromkeys(required_labels, 0) | dict(label_counts)
        options = options.model_copy(update={"priors": _adapt_priors(all_counts, options.priors)})
    return _TrainingPlan(
        options, candidate, imported_version.files_by_digest if imported_version else {}
    )


def _adapt_priors(label_counts: Mapping[str, int], priors: Mapping[str, float]) -> dict[str, float]:
    """Return inherited `priors` for the labels in `label_counts`, normalized if those differ.

    A new label gets its Laplace-smoothed frequency in the samples.
    """
    priors_by_key = {to_match_key(label): prior for label, prior in priors.items()}
    if priors_by_key.keys() == set(map(to_match_key, label_counts)):
        return dict(priors)
    sample_count = sum(label_counts.values())
    weights = {
        label: priors_by_key.get(to_match_key(label)) or (count + 1) / (sample_count + 2)
        for label, count in label_counts.items()
    }
    total_weight = sum(weights.values())
    return {label: weight / total_weight for label, weight in weights.items()}


def _get_job_model(connection: Connection, job: Job, *, lock: bool = False) -> Model:
    """Return the job's model, or raise JobAbandonedError if the job no longer applies to it."""
    model = models.find_model(connection, job.model, lock=lock)
    if model is None or model.id != job.model_id:
        raise JobAbandonedError
    if job.automatic and not (model.auto_train and model.live_version):
        raise JobAbandonedError
    return model


def _compare_with_version(
    context: Context,
    model: Model,
    version_number: int,
    run_checks: Callable[[ml.Classifier], str | None],
) -> str | None:
    """Call `run_checks` with the version's classifier, and return any rejection reason."""
    try:
        baseline = context.model_cache.load_scorer(model, version_number).classifier
    except (UnavailableError, NotFoundError) as error:
        if error.code == "database_unavailable":
            raise
        return None  # A baseline that cannot be loaded must not prevent its own replacement.
    reason = run_checks(baseline)
    return reason and f"{reason} It was compared with version {version_number}."


def _commit_version(
    context: Context,
    job: Job,
    classifier: ml.Classifier,
    bundle: ml.ModelBundle,
    uploads: UploadRange,
    check: _PromotionCheck,
) -> int:
    """Commit the version, its promotion and the job's success atomically; return its number.

    The job worker serves no requests, so there is no traffic to flush or snapshot to refresh.
    """
    with context.database.begin_write() as connection:
        model = _get_job_model(connection, job, lock=True)
        sample_count = datasets.get_dataset_summary(connection, model.name).sample_count
        if classifier.report["samples"] and not sample_count:  # All were deleted during training.
            raise build_no_samples_error(model.name)
        rejection_reason = _find_rejection_reason(job, model, classifier, check)
        version_number = store_version(
            connection,
            model,
            classifier,
            bundle,
            origin="automatic" if job.automatic else "manual",
            actor=job.created_by,
            rejection_reason=rejection_reason,
            uploads=uploads,
        )
        if not jobs.mark_job_succeeded(connection, job, version_number):
            raise JobAbandonedError
        jobs.prune_finished_jobs(
            connection, model.id, automatic=True, max_age_seconds=_AUTOMATIC_JOB_RETENTION_SECONDS
        )
        jobs.prune_finished_jobs(
            connection, model.id, automatic=False, max_age_seconds=_MANUAL_JOB_RETENTION_SECONDS
        )
        if rejection_reason is None:
            promotion.set_live_version(
                connection,
                model,
                version_number,
                actor=job.created_by,
                reason="Retrained after samples changed." if job.automatic else "Trained.",
                method=_get_promotion_method(job),
            )
        else:
            is_rolled_back = model.rolled_back and job.automatic
            models.update_model(connection, model.id, rolled_back=is_rolled_back)
        retained_count = context.settings.auto_train_keep_versions
        promotion.prune_automatic_versions(connection, model, retained_count)
    if rejection_reason is None and not job.automatic:  # It is the next job's baseline.
        context.model_cache.add_classifier(model, version_number, classifier)
    return version_number


def _get_promotion_method(job: Job) -> PromotionMethod:
    if job.automatic:
        return "automatic"
    return "checked" if job.promote == "if_safe" else "forced"


def _find_rejection_reason(
    job: Job, model: Model, classifier: ml.Classifier, check: _PromotionCheck
) -> str | None:
    """Return why the new version must not be promoted, or None to promote it."""
    if job.promote == "never":
        return PROMOTION_NOT_REQUESTED
    if policy_conflict := promotion.find_policy_conflict(model, classifier.labels):
        return policy_conflict
    if job.promote == "always":
        return None
    if job.automatic and model.rolled_back:
        return (
            "The model was rolled back. Automatic promotion is paused until the next manual "
            "promotion or training."
        )
    if model.live_version != check.live_version:
        return f"Version {model.live_version} was made live while this one was training."
    return check.rejection_reason
