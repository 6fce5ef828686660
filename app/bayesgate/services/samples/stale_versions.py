"""The last step of an erasure: deleting the versions that were trained on erased samples."""

from contextlib import suppress

from bayesgate.db.repositories import audit_log, models, stale_versions
from bayesgate.db.vacuum import vacuum_database
from bayesgate.domain.history import AuditLogEntry
from bayesgate.domain.samples import PurgeResult
from bayesgate.errors import ConflictError, NotFoundError, RunStepRemedy
from bayesgate.services.context import Context
from bayesgate.services.training import versions
from bayesgate.services.transactions import begin_model_write


def list_stale_versions(context: Context, model_name: str) -> list[int]:
    with context.database.begin_read() as connection:
        model = models.get_model(connection, model_name)
        return stale_versions.list_stale_versions(connection, model.id)


def purge_stale_versions(
    context: Context, model_name: str, *, actor: str, rewrite_files: bool = False
) -> PurgeResult:
    """Delete all stale versions and, with `rewrite_files`, vacuum the database.

    Raise ConflictError if the live version, the shadow version or a running job is stale.
    """
    with context.database.begin_read() as connection:
        model = models.get_model(connection, model_name)
        version_numbers = stale_versions.list_stale_versions(connection, model.id)
        if stale_versions.has_stale_running_job(connection, model.id):
            raise ConflictError(
                "stale_training",
                "A training job that started before the erasure is still running. Retry after it "
                "finishes.",
            )
    if model.live_version in version_numbers:
        raise ConflictError(
            "live_version_is_stale",
            f"The live version ({model.live_version}) was trained on erased samples, and no clean "
            "version has replaced it yet. Nothing was removed.",
            RunStepRemedy("train", model_name),
        )
    if model.shadow_version in version_numbers:
        raise ConflictError(
            "version_in_trial",
            f"Version {model.shadow_version} was trained on erased samples, and is in a shadow "
            "trial. End the trial first. Nothing was removed.",
        )
    for version_number in version_numbers:
        with suppress(NotFoundError):  # It was pruned concurrently.
            versions.delete_version(context, model_name, version_number)
    if version_numbers:
        entry = AuditLogEntry("purge", actor, len(version_numbers))
        with begin_model_write(context, model_name) as (transaction, model):
            audit_log.add_entry(transaction.connection, model.id, entry)
    is_vacuumed = rewrite_files and vacuum_database(context.database)
    return PurgeResult(version_numbers, rewritten=is_vacuumed)
