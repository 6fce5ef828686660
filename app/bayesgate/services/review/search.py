"""Filtering pending items, and grouping them by near-duplicate text."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import batched, compress

from sqlalchemy import Connection

from bayesgate.db.repositories import review_search
from bayesgate.db.repositories.review_search import PendingItem
from bayesgate.domain.fingerprints import get_post_text
from bayesgate.domain.inputs import Input, to_match_key
from bayesgate.domain.near_duplicates import assign_groups
from bayesgate.domain.registry import Model
from bayesgate.domain.review import ReviewFilter, format_item_ref
from bayesgate.domain.rules import Rule, validate_rules
from bayesgate.domain.samples import has_substring
from bayesgate.errors import InvalidError
from bayesgate.services.context import Context
from bayesgate.serving.model_cache import Scorer

_SCORING_CHUNK_ITEMS = 100


def filter_items(
    context: Context,
    connection: Connection,
    model: Model,
    items: list[PendingItem],
    review_filter: ReviewFilter,
) -> list[PendingItem]:
    """Return the `items` that satisfy every condition of `review_filter`."""
    if review_filter.label is not None:
        label_key = to_match_key(review_filter.label)
        items = [item for item in items if to_match_key(item.predicted_label) == label_key]
    if review_filter.reason is not None:
        items = [item for item in items if (item.reason or "score") == review_filter.reason]
    if review_filter.q is not None:
        query = review_filter.q.casefold()
        items = [item for item in items if has_substring(item.input, query)]
    if review_filter.author is not None:
        positions = [item.position for item in items]
        post_counts = review_search.count_posts_by_item(connection, positions, review_filter.author)
        items = [item for item in items if item.position in post_counts]
    if review_filter.domain is not None:
        items = match_rules(context, model, items, [Rule(None, review_filter.domain, "block")])
    if review_filter.word is not None:
        items = match_rules(context, model, items, [Rule(review_filter.word, None, "block")])
    if review_filter.group is not None:
        groups = group_indices(item.input for item in items)
        refs = [format_item_ref(item.position) for item in items]
        group_index = refs.index(review_filter.group) if review_filter.group in refs else None
        items = [items[index] for group in groups if group_index in group for index in group]
    return items


def group_indices(inputs: Iterable[Input]) -> list[list[int]]:
    """Return the indices of `inputs` in groups of near-duplicates, in order of first occurrence."""
    indices_by_group = defaultdict(list)
    for index, group in enumerate(assign_groups(map(get_post_text, inputs))):
        indices_by_group[group].append(index)
    return list(indices_by_group.values())


def match_rules(
    context: Context, model: Model, items: list[PendingItem], rules: Iterable[Rule]
) -> list[PendingItem]:
    """Return the `items` that any of `rules` matches, exactly as it would in a classification."""
    block_rules = validate_rules(replace(rule, action="block") for rule in rules)
    if model.live_version is None or not block_rules:
        return []
    classifier = context.model_cache.load_scorer(model, model.live_version).classifier
    scorer = Scorer(model.live_version, classifier, replace(model, rules=block_rules))
    return [
        item
        for chunk in batched(items, _SCORING_CHUNK_ITEMS, strict=False)
        for item in _match_chunk(scorer, chunk)
    ]


def _match_chunk(scorer: Scorer, items: Sequence[PendingItem]) -> list[PendingItem]:
    inputs = [item.input for item in items]
    try:
        scores = scorer.classifier.compute_scores(inputs, scorer.scoring_options)
    except InvalidError:  # An item was queued by a version with a different input schema.
        if len(items) == 1:
            return []
        return [match for item in items for match in _match_chunk(scorer, [item])]
    return list(compress(items, scores.rule_indices >= 0))
