"""Reading, evaluating, exporting, importing and deleting model versions."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any, BinaryIO, Literal

from pydantic import BaseModel, ValidationError
from sqlalchemy import Connection

from bayesgate import ml, starters
from bayesgate.db.repositories import (
    audit_log,
    base_models,
    change_counter,
    datasets,
    models,
    versions,
)
from bayesgate.domain.history import AuditLogEntry
from bayesgate.domain.inputs import InputSchema, to_match_key
from bayesgate.domain.pagination import Page, PageRequest
from bayesgate.domain.policy import Policy, apply_policy_patch
from bayesgate.domain.registry import NO_UPLOADS, Model, UploadRange, Version, VersionOrigin
from bayesgate.domain.reports import TrainingReport
from bayesgate.domain.rules import Rule, merge_rules, validate_rules
from bayesgate.domain.text import quote_value
from bayesgate.errors import ConflictError, InvalidError
from bayesgate.files import ReadOptions
from bayesgate.ml.label_renaming import rename_labels
from bayesgate.services.context import Context
from bayesgate.services.ingestion import validation
from bayesgate.services.ingestion.uploads import read_labelled_file
from bayesgate.services.policies import store_policy
from bayesgate.services.review.rules import store_rules
from bayesgate.services.training import promotion
from bayesgate.services.transactions import begin_model_read, begin_model_write, begin_write
from bayesgate.serving.model_cache import adapt_to_traffic

SettingsMode = Literal["merge", "replace", "ignore"]

PROMOTION_NOT_REQUESTED = "Promotion was not requested."


@dataclass(frozen=True, slots=True)
class VersionDetails:
    """A version with its training report and its thresholds under the model's current policy."""

    model: Model
    version: Version
    report: TrainingReport
    threshold_report: dict[str, Any] | None


class _BundleSettings(BaseModel):
    """The model settings that an exported bundle can include."""

    policy: Policy | None = None
    rules: tuple[Rule, ...] = ()


def list_versions(
    context: Context, model_name: str, page_request: PageRequest
) -> tuple[Model, Page[Version]]:
    """Return the model and a page of its versions, both read in one transaction."""
    with context.database.begin_read() as connection:
        model = models.get_model(connection, model_name)
        return model, versions.list_versions(connection, model.id, page_request)


def get_version_details(context: Context, model_name: str, version_number: int) -> VersionDetails:
    with context.database.begin_read() as connection:
        model = models.get_model(connection, model_name)
        version = versions.get_version(connection, model, version_number)
    scorer = context.model_cache.load_scorer(model, version_number)
    threshold_report = scorer.thresholds.report if scorer.thresholds else None
    return VersionDetails(model, version, scorer.classifier.report, threshold_report)


def preview_thresholds(
    context: Context, model_name: str, version_number: int, policy: Policy
) -> dict[str, Any] | None:
    """Return the threshold report that `policy` would produce, without saving the policy."""
    with context.database.begin_read() as connection:
        model = models.get_model(connection, model_name)
    classifier = context.model_cache.load_scorer(model, version_number).classifier
    thresholds = adapt_to_traffic(ml.select_thresholds(classifier, policy), model, version_number)
    return thresholds.report if thresholds else None


def evaluate_version(
    context: Context,
    model_name: str,
    version_number: int,
    file: BinaryIO,
    options: ReadOptions,
    *,
    require_known_labels: bool = False,
) -> dict[str, Any]:
    """Return the version's metrics on a labelled file, with parse diagnostics. Store nothing."""
    classifier = _load_classifier(context, model_name, version_number)
    options = validation.apply_label_mode(options, model_name, classifier.multi_label)
    samples = read_labelled_file(context, file, options, classifier.input_schema)
    mapped_labels = options.parse_label_map().values()
    known_samples = validation.iter_known_samples(samples, classifier.labels, mapped_labels)
    report = ml.evaluate_classifier(classifier, known_samples if require_known_labels else samples)
    return {
        **report,
        "warnings": [*report["warnings"], *samples.warnings],
        "skipped": samples.skipped_count,
        "problems": samples.problems,
        "read_as": samples.read_as,
    }


def read_version_files(connection: Connection, model: Model, version_number: int) -> ml.ModelBundle:
    """Return the version's model file with the files of its base models."""
    model_file = versions.read_version_file(connection, model, version_number)
    base_files = base_models.read_base_model_files(connection, model.id, version_number)
    return ml.ModelBundle(model_file, base_files)


def export_version(
    context: Context, model_name: str, version_number: int, *, with_settings: bool = False
) -> bytes:
    """Return the version as one file. `with_settings` includes the model's policy and rules."""
    with context.database.begin_read() as connection:
        model = models.get_model(connection, model_name)
        bundle = read_version_files(connection, model, version_number)
    if with_settings:
        settings = _BundleSettings(policy=model.policy, rules=model.rules)
        bundle = bundle._replace(settings=settings.model_dump())
    return ml.pack_bundle(bundle)


def import_version(
    context: Context,
    model_name: str,
    file: BinaryIO,
    *,
    actor: str,
    promote: bool,
    settings_mode: SettingsMode = "merge",
    label_map: Mapping[str, str] | None = None,
) -> int:
    """Store an exported version, creating the model if necessary, and return its number.

    With `promote`, settings included in the file are applied according to `settings_mode`.
    With `label_map`, a label that the model lacks must be in it, and is renamed by it.
    """
    bundle, classifier = ml.unpack_bundle(file.read(), context.settings.max_upload_bytes)
    settings = None if bundle.settings is None else _parse_settings(bundle.settings, classifier)
    if label_map is not None:
        with begin_model_read(context, model_name) as (connection, model):
            model_labels = validation.list_model_labels(connection, model)
        if model_labels:
            validation.require_known_labels(classifier.labels, model_labels, label_map.keys())
        renamed_classifier = rename_labels(classifier, label_map)
        if renamed_classifier is not classifier:
            classifier = renamed_classifier
            bundle = bundle._replace(file=ml.serialize_classifier(classifier))
            settings = settings and _rename_policy_labels(settings, label_map, classifier)
    with begin_write(context) as transaction:
        connection = transaction.connection
        model = models.get_or_create_model(connection, model_name)
        _check_schema_compatibility(connection, model, classifier.input_schema)
        validation.store_label_mode(connection, model, multi_label=classifier.multi_label)
        if settings and promote and settings_mode != "ignore":
            if settings_mode == "merge":
                settings = _merge_settings(model, settings)
            store_policy(connection, model, settings.policy, actor)
            store_rules(connection, model, settings.rules, actor)
            model = models.get_model(connection, model_name)
        rejection_reason: str | None = PROMOTION_NOT_REQUESTED
        if promote:
            rejection_reason = promotion.find_policy_conflict(model, classifier.labels)
        version_number = store_version(
            connection,
            model,
            classifier,
            bundle,
            origin="imported",
            actor=actor,
            rejection_reason=rejection_reason,
        )
        if rejection_reason is None:
            promotion.set_live_version(
                connection, model, version_number, actor=actor, reason="Imported.", method="forced"
            )
    return version_number


def delete_version(
    context: Context, model_name: str, version_number: int, *, actor: str | None = None
) -> None:
    """Delete a version, and record that in the history if `actor` is given.

    Raise ConflictError if it is the live or the shadow version.
    """
    with begin_model_write(context, model_name) as (transaction, model):
        version = versions.get_version(transaction.connection, model, version_number)
        if version.number == model.live_version:
            raise ConflictError(
                "version_is_live", f"Version {version_number} is live. Promote another one first."
            )
        if version.number == model.shadow_version:
            raise ConflictError(
                "version_in_trial",
                f"Version {version_number} is in a shadow trial. End the trial first.",
            )
        versions.delete_version(transaction.connection, model.id, version_number)
        if actor:
            entry = AuditLogEntry("delete_version", actor, 1)
            audit_log.add_entry(transaction.connection, model.id, entry)
        change_counter.increment_change_counter(transaction.connection)
        transaction.has_deleted_text = True


def store_version(
    connection: Connection,
    model: Model,
    classifier: ml.Classifier,
    bundle: ml.ModelBundle,
    *,
    origin: VersionOrigin,
    actor: str,
    rejection_reason: str | None = None,
    uploads: UploadRange = NO_UPLOADS,
) -> int:
    """Insert a version and return its number. Its summary lets listings skip the model file."""
    report = classifier.report
    scalar_metrics = report["metrics"] and {
        name: value
        for name, value in report["metrics"].items()
        if not isinstance(value, dict | list)
    }
    summary = {
        "shape": asdict(classifier.input_schema),
        "samples": report["samples"],
        "labels": report["labels"],
        "metrics": scalar_metrics,
        "warnings": report["warnings"],
        "starters": report.get("starters"),
        "features": report.get("features"),
        "started": report.get("started", False),
        "uploads": uploads._asdict(),
    }
    version_number = versions.add_version(
        connection,
        model.id,
        bundle.file,
        origin=origin,
        created_by=actor,
        held_because=rejection_reason,
        options=classifier.options.model_dump(mode="json"),
        summary=summary,
    )
    base_digests = [base.digest for base in classifier.bases]
    base_models.link_base_models(
        connection, model.id, version_number, base_digests, partial(_read_base_file, bundle)
    )
    return version_number


def _load_classifier(context: Context, model_name: str, version_number: int) -> ml.Classifier:
    with context.database.begin_read() as connection:
        model = models.get_model(connection, model_name)
    return context.model_cache.load_scorer(model, version_number).classifier


def _read_base_file(bundle: ml.ModelBundle, digest: str) -> bytes:
    if digest == starters.get_model_digest():
        return starters.read_model_file()
    return bundle.bases[digest]


def _parse_settings(raw_settings: dict[str, Any], classifier: ml.Classifier) -> _BundleSettings:
    """Validate a bundle's settings against the labels of `classifier`."""
    try:
        settings = _BundleSettings.model_validate(raw_settings)
        settings.rules = validate_rules(settings.rules)
    except ValidationError, InvalidError:
        raise InvalidError("bad_model_file", "The model file's settings are malformed.") from None
    if policy := settings.policy:
        labels = classifier.labels
        if policy.find_missing_labels(labels) or all(map(policy.is_flagged, labels)):
            raise InvalidError(
                "bad_model_file",
                "The model file's policy must flag a proper subset of its version's labels.",
            )
        settings.policy = policy.model_copy(update={"known": labels})
    return settings


def _rename_policy_labels(
    settings: _BundleSettings, label_map: Mapping[str, str], classifier: ml.Classifier
) -> _BundleSettings:
    """Return `settings` for `classifier`, whose labels have been renamed by `label_map`."""
    if settings.policy is None:
        return settings
    flagged_labels = tuple(label_map.get(label, label) for label in settings.policy.flag)
    label_thresholds = {
        label_map.get(label, label): thresholds
        for label, thresholds in settings.policy.label_thresholds.items()
    }
    policy = settings.policy.model_copy(
        update={
            "flag": flagged_labels,
            "known": classifier.labels,
            "label_thresholds": label_thresholds,
        }
    )
    return _BundleSettings(policy=policy, rules=settings.rules)


def _merge_settings(model: Model, imported_settings: _BundleSettings) -> _BundleSettings:
    """Return the model's settings, plus the imported rules and non-default policy fields."""
    policy = model.stored_policy
    try:
        if imported_settings.policy:
            patch = imported_settings.policy.model_dump(exclude_defaults=True)
            policy = apply_policy_patch(policy, patch | {"known": imported_settings.policy.known})
        # Where both have a rule for one word or domain, the model's action is kept.
        existing_keys = {rule.key for rule in model.rules}
        new_rules = [rule for rule in imported_settings.rules if rule.key not in existing_keys]
        rules = merge_rules(model.rules, new_rules)
    except InvalidError as error:
        raise InvalidError(
            error.code,
            f"The file's settings cannot be merged into the model's: {error.detail} "
            "Import with `settings` set to `replace` or `ignore`.",
        ) from None
    return _BundleSettings(policy=policy, rules=rules)


def _check_schema_compatibility(
    connection: Connection, model: Model, imported_schema: InputSchema
) -> None:
    """Raise ConflictError unless `imported_schema` accepts the model's existing requests."""
    current_schema = datasets.get_dataset_summary(connection, model.name).input_schema
    if current_schema is None and (live_version := versions.find_live_version(connection, model)):
        current_schema = live_version.input_schema
    if current_schema and _normalize_schema(current_schema) != _normalize_schema(imported_schema):
        raise ConflictError(
            "shape_mismatch",
            "The file's input schema (posts, or feature columns in their order) differs from that "
            f"of {quote_value(model.name)}. Import it under a new name.",
        )


def _normalize_schema(input_schema: InputSchema) -> InputSchema:
    """Return `input_schema` with each column name replaced by its match key."""
    columns = tuple(map(to_match_key, input_schema.columns))
    return replace(input_schema, columns=columns)
