"""Binary feedback from Perspective and Akismet clients.

Both protocols report only whether a post is flagged. The model's policy maps that to a label.
"""

from collections.abc import Mapping

from anyio import to_thread

from bayesgate.domain.fingerprints import compute_deduplication_key
from bayesgate.domain.inputs import map_spellings
from bayesgate.domain.label_sets import EMPTY_SET_LABEL, join_labels
from bayesgate.domain.registry import ApiKey
from bayesgate.domain.text import clean_text, quote_value
from bayesgate.errors import ConflictError, RunStepRemedy
from bayesgate.services.context import Context
from bayesgate.services.inference import predict
from bayesgate.services.inference.predict import InferenceTarget
from bayesgate.services.samples import corrections


async def resolve_policy_target(context: Context, key: ApiKey, model_name: str) -> InferenceTarget:
    """Resolve the model's live version. Raise `ConflictError` if the model has no policy."""
    target = await predict.resolve_target(context, key, model_name)
    if target.scorer.thresholds is None:
        raise ConflictError(
            "no_policy",
            f"The model {quote_value(model_name)} has no policy that defines its flagged labels.",
            RunStepRemedy("set_policy", model_name),
        )
    return target


def disable_overrides(target: InferenceTarget) -> InferenceTarget:
    """Return a target for the same version that ignores label overrides."""
    return target._replace(is_live=False)


async def store_feedback(
    context: Context,
    key: ApiKey,
    target: InferenceTarget,
    text: str,
    *,
    is_flagged: bool,
    client_token: str | None,
    decisions_by_label: Mapping[str, bool] | None = None,
) -> None:
    """Store a client's decision as a sample, identified by `client_token` or else by `text`.

    It replaces any earlier decision with the same id. It creates no label override, because clients
    also reject posts for reasons other than their text. `decisions_by_label`, by match key, says
    which labels of a multi-label model apply.
    """

    def store_sample() -> None:
        cleaned_text = clean_text(text)
        sample_id = client_token or _derive_sample_id(cleaned_text)
        if target.scorer.classifier.multi_label:
            decisions = decisions_by_label or {}
            label = _select_label_set(context, target, cleaned_text, is_flagged, decisions)
        else:
            label = _select_label(context, target, cleaned_text, is_flagged)
        record = {"id": sample_id, "text": cleaned_text, "label": label}
        corrections.submit_correction(
            context, target.model.name, record, actor=key.name, override=False
        )

    await to_thread.run_sync(store_sample)


def _derive_sample_id(text: str) -> str:
    return f"post-{compute_deduplication_key({'text': text}) % 2**64:016x}"


def _select_label_set(
    context: Context,
    target: InferenceTarget,
    text: str,
    is_flagged: bool,
    decisions_by_label: Mapping[str, bool],
) -> str:
    """Return the encoded labels of `text`. A label without a decision keeps its prediction."""
    if not is_flagged:
        return EMPTY_SET_LABEL
    [prediction] = predict.predict_batch(context, disable_overrides(target), [{"text": text}])
    labels = [
        label
        for label_key, label in map_spellings(target.scorer.classifier.labels).items()
        if decisions_by_label.get(label_key, label in prediction["labels"])
    ]
    if set(labels).isdisjoint(target.scorer.flagged_labels):
        labels.append(_select_label(context, target, text, is_flagged))
    return join_labels(labels)


def _select_label(context: Context, target: InferenceTarget, text: str, is_flagged: bool) -> str:
    """Return the most probable label for `text` whose flagged status equals `is_flagged`."""
    scorer = target.scorer
    candidate_labels = [
        label
        for label in scorer.classifier.labels
        if (label in scorer.flagged_labels) == is_flagged
    ]
    if not candidate_labels:
        raise ConflictError(
            "invalid_policy",
            f"The policy of {quote_value(target.model.name)} flags every label, "
            "so an approved post has no label.",
        )
    if len(candidate_labels) == 1:
        return candidate_labels[0]
    [prediction] = predict.predict_batch(context, disable_overrides(target), [{"text": text}])
    return max(candidate_labels, key=prediction["probabilities"].__getitem__)
