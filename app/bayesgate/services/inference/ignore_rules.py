"""The `ignore` rules that apply to an input. The scoring kernel reports only the other actions."""

from dataclasses import replace

from bayesgate.domain.inputs import Input
from bayesgate.domain.rules import Rule
from bayesgate.services.inference.predict import InferenceTarget
from bayesgate.serving.model_cache import Scorer

_MAX_REPORTED_RULES = 5


def find_ignore_rules(target: InferenceTarget, item: Input) -> list[Rule]:
    """Return up to `_MAX_REPORTED_RULES` ignore rules that match `item`."""
    classifier = target.scorer.classifier
    candidates = [
        replace(rule, action="block") for rule in target.model.rules if rule.action == "ignore"
    ]
    matched_rules: list[Rule] = []
    while candidates and len(matched_rules) < _MAX_REPORTED_RULES:
        model = replace(target.model, rules=tuple(candidates))
        scorer = Scorer(target.scorer.version, classifier, model)
        rule_index = classifier.compute_scores([item], scorer.scoring_options).rule_indices[0]
        if rule_index < 0:
            break
        matched_rules.append(replace(candidates.pop(rule_index), action="ignore"))
    return matched_rules
