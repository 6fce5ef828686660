"""Alerts for automatic training that is paused, failing or not promoted, and for its effects."""

from sqlalchemy import Connection

from bayesgate.db.repositories import jobs, stale_versions, versions
from bayesgate.domain.pagination import PageRequest
from bayesgate.domain.registry import Model
from bayesgate.domain.statistics import Alert

_NEWEST_PAGE = PageRequest(10)


def is_live_version_stale(connection: Connection, model: Model) -> bool:
    """Return whether the live version may have been trained on samples that are now deleted."""
    return model.live_version in stale_versions.list_stale_versions(connection, model.id)


def find_stale_version_alert(connection: Connection, model: Model) -> Alert | None:
    """Return an alert if the live version is stale, and no job is about to replace it."""
    is_training = jobs.has_queued_automatic_job(connection, model.id) or jobs.has_running_job(
        connection, model.id
    )
    if is_training or not is_live_version_stale(connection, model):
        return None
    return Alert(
        "live_version_stale",
        f"The live version ({model.live_version}) was trained on samples that have since been "
        "deleted. Train a new version and make it live.",
    )


def find_training_alert(connection: Connection, model: Model) -> Alert | None:
    """Return the reason why automatic training is not updating the live version, if any."""
    if not model.auto_train or model.live_version is None:
        return None
    if model.rolled_back:
        return Alert(
            "training_paused",
            "The model was rolled back, so automatic promotion is paused until the next manual "
            "promotion or training.",
        )
    for job in jobs.list_jobs(connection, model.id, _NEWEST_PAGE).items:
        if job.state == "succeeded":
            break
        if job.automatic and job.error:
            return Alert("training_failed", f"Automatic training failed. {job.error['detail']}")
    for version in versions.list_versions(connection, model.id, _NEWEST_PAGE).items:
        if version.number <= model.live_version:
            break
        if version.origin == "automatic" and version.held_because:
            return Alert(
                "training_held",
                f"Version {version.number} was trained automatically, but was not promoted. "
                f"{version.held_because}",
            )
    return None
