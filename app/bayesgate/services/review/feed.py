"""The decision feed, from which a site learns the outcome of each held post."""

from bayesgate.db.repositories import decision_feed, models
from bayesgate.domain.pagination import Page, PageRequest
from bayesgate.domain.review import Decision
from bayesgate.services.context import Context


def list_decisions(context: Context, model_name: str, page_request: PageRequest) -> Page[Decision]:
    """Return decisions oldest first. The page's `next` is never None: polling resumes from it."""
    with context.database.begin_read() as connection:
        model = models.get_model(connection, model_name)
        decisions = decision_feed.list_decisions(connection, model.id, page_request)
    next_cursor = decisions[-1].position if decisions else page_request.cursor or 0
    return Page(decisions, str(next_cursor))
