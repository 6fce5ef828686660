"""Examples of a set of pending items, which a moderator reads before deciding all of them."""

from collections.abc import Sequence

from bayesgate.db.repositories import bulk_decisions, review_queue
from bayesgate.domain.fingerprints import get_post_text
from bayesgate.domain.near_duplicates import select_outliers
from bayesgate.domain.review import ReviewItem, parse_item_ref
from bayesgate.services.context import Context

_MAX_PREVIEW_ITEMS = 3


def load_previews(context: Context, refs: Sequence[str]) -> list[ReviewItem]:
    """Return the `_MAX_PREVIEW_ITEMS` items of `refs` that differ most from the others.

    `refs` must come from a listing, because their model is not checked.
    """
    if not refs:
        return []
    with context.database.begin_read() as connection:
        inputs = bulk_decisions.get_inputs(
            connection, list(filter(None, map(parse_item_ref, refs)))
        )
        positions = sorted(inputs)
        texts = (get_post_text(inputs[position]) for position in positions)
        indices = sorted(select_outliers(texts, _MAX_PREVIEW_ITEMS))
        items = review_queue.load_review_items(connection, [positions[index] for index in indices])
    return list(items.values())
