"""Selection of the base model for a training job, and creation of models from starters."""

from collections.abc import Sequence
from typing import NamedTuple

from bayesgate import ml, starters
from bayesgate.db.repositories import models
from bayesgate.domain.inputs import InputSchema
from bayesgate.domain.options import TrainOptions
from bayesgate.domain.policy import Policy
from bayesgate.domain.registry import Model, Version
from bayesgate.errors import InvalidError
from bayesgate.ml.serialization.bundle import MAX_BASE_MODELS
from bayesgate.services.context import Context
from bayesgate.services.ingestion.validation import build_model_exists_error
from bayesgate.services.training import promotion, versions
from bayesgate.services.transactions import begin_write
from bayesgate.starters import list_starters

__all__ = ["create_model", "list_starters", "load_imported_candidate", "select_starter_candidate"]

_MAX_LABELS_FOR_STARTERS = 20  # A model with more labels classifies topics, which starters lack.


class ImportedCandidate(NamedTuple):
    candidate: ml.BaseModelCandidate
    files_by_digest: dict[str, bytes]  # The model files of the candidate and its own base models.


def create_model(
    context: Context,
    model_name: str,
    starter_names: Sequence[str],
    *,
    actor: str,
    review_queue: bool = False,
    multi_label: bool | None = None,
) -> None:
    """Create a model. With `starter_names`, also give it a live version and a policy.

    `multi_label` defaults to whether several of the starters can apply to one post.
    """
    models.validate_model_name(model_name)
    unique_names = list(dict.fromkeys(starter_names))
    if multi_label is None:
        multi_label = len(set(unique_names) - {"spam"}) > 1
    classifier = None
    if unique_names:
        options = TrainOptions.model_validate({"starters": unique_names})
        candidate = starters.create_base_candidate(
            starter_names, is_anchored=True, load_held_out_index=False
        )
        classifier = ml.create_initial_classifier(
            candidate, InputSchema(posts=True), options, multi_label=multi_label
        )
    with begin_write(context) as transaction:
        connection = transaction.connection
        if not models.add_model(connection, model_name):
            raise build_model_exists_error(model_name)
        model = transaction.lock_model(model_name)
        models.update_model(
            connection, model.id, review_queue=review_queue, multi_label=multi_label
        )
        if classifier:
            bundle = ml.ModelBundle(ml.serialize_classifier(classifier), {})
            version_number = versions.store_version(
                connection, model, classifier, bundle, origin="manual", actor=actor
            )
            policy = Policy(flag=tuple(options.starters), known=classifier.labels)
            models.update_model(connection, model.id, policy=policy.to_stored_dict())
            promotion.set_live_version(
                connection,
                model,
                version_number,
                actor=actor,
                reason="Started with no samples.",
                method="checked",
            )


def select_starter_candidate(
    options: TrainOptions, input_schema: InputSchema, label_count: int, live_version: Version | None
) -> ml.BaseModelCandidate | None:
    """Return the starters named in `options` or, for `auto`, all that may apply to the model."""
    if not options.algorithm_spec.is_refined or not options.starters:
        return None
    requested_names = None if options.starters == "auto" else options.starters
    if requested_names and not input_schema.posts:
        raise InvalidError(
            "wrong_starters", "The option `starters` requires text, but this model takes no posts."
        )
    # A fine-tuned import is also `started`, and may have a label `spam` that is not a starter's.
    is_from_starters = (
        live_version and live_version.summary.get("started") and "ok" in live_version.labels
    )
    initial_labels = live_version.labels if live_version and is_from_starters else []
    anchored_names = [
        name for name in requested_names or starters.STARTER_NAMES if name in initial_labels
    ]
    if anchored_names:
        return starters.create_base_candidate(requested_names or anchored_names, is_anchored=True)
    if requested_names or (input_schema.posts and label_count <= _MAX_LABELS_FOR_STARTERS):
        return starters.create_base_candidate(requested_names)
    return None


def load_imported_candidate(
    context: Context, model: Model, live_version: Version
) -> ImportedCandidate | None:
    """Return `live_version` if it was imported, else the imported version that it fine-tunes."""
    is_imported = live_version.origin == "imported"
    if not is_imported and not live_version.summary.get("started"):
        return None
    classifier = context.model_cache.load_scorer(model, live_version.number).classifier
    base = classifier.base
    if not is_imported and (not base or base.is_starter):
        return None
    with context.database.begin_read() as connection:
        bundle = versions.read_version_files(connection, model, live_version.number)
    files_by_digest = bundle.bases
    if is_imported:
        digest = ml.compute_digest(bundle.file)
        files_by_digest[digest] = bundle.file
        if len(files_by_digest) > MAX_BASE_MODELS:
            raise InvalidError(
                "too_many_moves",
                f"This version has been moved and refined {MAX_BASE_MODELS} times, which is the "
                "limit. Upload its samples, and train with the option `starters` to replace its "
                "base model.",
            )
    else:
        assert base
        classifier = base.classifier
        digest = base.digest
    candidate = ml.BaseModelCandidate(
        classifier=classifier,
        digest=digest,
        is_starter=False,
        held_out_index=ml.build_held_out_index(classifier),
        candidate_labels=classifier.labels,
        is_anchored=True,
    )
    return ImportedCandidate(candidate, files_by_digest)
