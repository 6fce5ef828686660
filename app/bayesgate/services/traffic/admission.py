"""The transitions of a queued id that classification causes.

`services.review.outcomes` has those that moderators cause, and docs/architecture.md has both.

    State      Event                          Next state        Feed entry
    absent     held, or drawn for audit       pending           none
    absent     held, but the queue is full    absent            pushed_out
    pending    held with the same text        pending           none
    pending    held with another text         pending, edited   none
    pending    blocked                        withdrawn         superseded
    pending    held, but not recorded         withdrawn         pushed_out
    closed     held again                     pending           undone, if another text was approved
    closed     blocked                        withdrawn         superseded, if it was approved
    closed     rejected text is blocked       closed            none
    any        edit held while queue is off   withdrawn         queue_off, if it was approved
    withdrawn  held                           pending, edited   none

Replicas load their journals in any order, so events are compared by their time of classification.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from operator import attrgetter

from sqlalchemy import Connection

from bayesgate.db.bulk import force_index_scans
from bayesgate.db.repositories import (
    decision_feed,
    review_intake,
    review_queue,
    tombstones,
    versions,
)
from bayesgate.db.repositories.decision_feed import DecisionOutcome
from bayesgate.db.repositories.review_intake import StoredPost
from bayesgate.domain.inputs import to_match_key
from bayesgate.domain.label_sets import list_members
from bayesgate.domain.policy import Action
from bayesgate.domain.registry import Model
from bayesgate.domain.review import ClassifiedPost, DecisionCause, Revocation, is_label_flagged
from bayesgate.settings import Settings


def is_queue_enabled(model: Model, action: Action) -> bool:
    """Return whether the model queues posts with `action`: for review, or else for audit."""
    return model.review_queue if action == "review" else model.audit_share > 0


def build_label_outcome(
    connection: Connection, model: Model, label: str, actor: str | None
) -> DecisionOutcome:
    """Return the feed outcome for a post that `actor` labelled `label`.

    A label that the policy or the live version lacks may denote abuse, so it yields no action.
    """
    if is_label_flagged(model.policy, label):
        return DecisionOutcome("decided", actor, label, "block")
    if model.policy and model.policy.is_known_label(label):
        live_version = versions.find_live_version(connection, model)
        live_keys = set(map(to_match_key, live_version.labels if live_version else ()))
        if live_keys.issuperset(map(to_match_key, list_members(label))):
            return DecisionOutcome("decided", actor, label, "allow")
    return DecisionOutcome("decided", actor, label, None)


def revoke_posts(connection: Connection, model: Model, revocations: Sequence[Revocation]) -> None:
    """Remove the earlier text of each revoked id, so that approving it cannot publish the id."""
    if not revocations:
        return
    force_index_scans(connection)
    tombstones.add_revocations(connection, model.id, revocations)
    latest_revocations = {
        revocation.post_id: revocation for revocation in sorted(revocations, key=attrgetter("at"))
    }
    stored_posts = review_intake.get_stored_posts(connection, model.id, latest_revocations)
    ids_by_cause = defaultdict(list)
    removed_positions = []
    withdrawn_times = {}
    for post_id, revoked_at, cause, deduplication_key in latest_revocations.values():
        stored_post = stored_posts.get(post_id)
        if stored_post is None or stored_post.created_at >= revoked_at:
            continue
        is_same_text = stored_post.deduplication_key == deduplication_key
        if is_same_text and (cause == "queue_off" or _is_blocked(model, stored_post)):
            continue
        removed_positions.append(stored_post.position)
        if stored_post.is_awaiting_decision or _is_approved(model, stored_post):
            ids_by_cause[cause].append(post_id)
        withdrawn_times[post_id] = revoked_at
    review_queue.delete_posts(connection, removed_positions)
    review_intake.withdraw_ids(connection, model.id, withdrawn_times)
    for cause, post_ids in ids_by_cause.items():
        decision_feed.append_decisions(connection, model.id, post_ids, _build_outcome(cause))


def admit_posts(
    connection: Connection, model: Model, posts: Sequence[ClassifiedPost], settings: Settings
) -> None:
    """Enqueue `posts`, and write a feed entry for each held post that does not become pending."""
    if not posts:
        return
    force_index_scans(connection)
    posts = _replace_stored_posts(connection, model, _select_latest_posts(posts))
    if not posts:
        return
    causes_by_index = tombstones.match_posts(connection, model.id, posts)
    rejected_posts: dict[DecisionCause, list[ClassifiedPost]] = defaultdict(list)
    eligible_posts = []
    for index, post in enumerate(posts):
        if index in causes_by_index:
            rejected_posts[causes_by_index[index]].append(post)
        elif is_queue_enabled(model, post.action):
            eligible_posts.append(post)
        else:
            rejected_posts["queue_off"].append(post)
    rejected_posts["pushed_out"] += review_intake.enqueue_posts(
        connection,
        model.id,
        _apply_recent_decisions(connection, model, eligible_posts),
        settings.review_queue_size,
        settings.review_queue_bytes,
    )
    for cause, cause_posts in rejected_posts.items():
        _reject_posts(connection, model, cause_posts, cause)


def _select_latest_posts(posts: Iterable[ClassifiedPost]) -> list[ClassifiedPost]:
    """Return one post per id: the last one, except that an audit never replaces a held post."""
    latest_posts: dict[str | int, ClassifiedPost] = {}  # By id, or by index for a post without one.
    for index, post in enumerate(posts):
        key = post.id or index
        previous = latest_posts.get(key)
        if previous is None:
            latest_posts[key] = post
        elif post.action == "review" or previous.action != "review":
            is_new_text = previous.deduplication_key != post.deduplication_key
            latest_posts[key] = post._replace(is_edited=is_new_text or previous.is_edited or None)
    return list(latest_posts.values())


def _replace_stored_posts(
    connection: Connection, model: Model, posts: list[ClassifiedPost]
) -> list[ClassifiedPost]:
    """Return the `posts` that are not outdated, and delete the stored posts that they replace."""
    post_ids = [post.id for post in posts if post.id]
    stored_posts = review_intake.get_stored_posts(connection, model.id, post_ids)
    if not stored_posts:
        return posts
    new_posts = []
    replaced_positions = []
    edited_positions = []
    unapproved_ids = []
    for post in posts:
        if post.id is None or (stored_post := stored_posts.get(post.id)) is None:
            new_posts.append(post)
            continue
        is_new_text = stored_post.deduplication_key != post.deduplication_key
        was_pending = stored_post.closed_at is None or stored_post.closed_at > post.created_at
        if _has_precedence(stored_post, post, was_pending):
            if (
                post.action == "review"
                and stored_post.is_pending
                and (is_new_text or post.is_edited)
            ):
                edited_positions.append(stored_post.position)
            continue
        if post.is_edited or stored_post.is_withdrawn or (was_pending and is_new_text):
            is_edited: bool | None = True
        elif is_new_text:
            is_edited = False
        else:
            is_edited = stored_post.is_edited
        new_posts.append(post._replace(is_edited=is_edited))
        replaced_positions.append(stored_post.position)
        if is_new_text and post.action == "review" and _is_approved(model, stored_post):
            unapproved_ids.append(post.id)
    review_queue.delete_posts(connection, replaced_positions)
    review_intake.mark_edited(connection, edited_positions)
    # A site that has yet to read the approval would otherwise publish the new text with it.
    decision_feed.append_decisions(connection, model.id, unapproved_ids, DecisionOutcome("undone"))
    return new_posts


def _has_precedence(stored_post: StoredPost, post: ClassifiedPost, was_pending: bool) -> bool:
    """Return whether to keep `stored_post` and discard `post`, which has the same id."""
    if stored_post.is_pending and stored_post.is_awaiting_decision != (post.action == "review"):
        # Unlike a held post, an audit guarantees no decision.
        return stored_post.is_awaiting_decision
    is_duplicate = (stored_post.deduplication_key, stored_post.action) == (
        post.deduplication_key,
        post.action,
    )
    if is_duplicate and was_pending:
        return True
    # A late held post needs a feed entry, which an audit or a withdrawn audit may not have caused.
    has_entry = stored_post.label is not None or (
        stored_post.action == "review" and not stored_post.is_withdrawn
    )
    return stored_post.created_at > post.created_at and (has_entry or post.action != "review")


def _is_approved(model: Model, stored_post: StoredPost) -> bool:
    return stored_post.label is not None and not is_label_flagged(model.policy, stored_post.label)


def _is_blocked(model: Model, stored_post: StoredPost) -> bool:
    """Return whether `stored_post` was rejected, or is a blocked post without a label."""
    if stored_post.label is None:
        return stored_post.action == "block"
    return is_label_flagged(model.policy, stored_post.label)


def _apply_recent_decisions(
    connection: Connection, model: Model, posts: list[ClassifiedPost]
) -> list[ClassifiedPost]:
    """Apply decisions made while a duplicate was still in a journal, and return the other posts."""
    if not posts:
        return posts
    oldest_created_at = min(post.created_at for post in posts)
    decided_items = review_queue.get_items_decided_since(connection, model.id, oldest_created_at)
    undecided_posts = []
    for post in posts:
        item = decided_items.get(post.deduplication_key)
        if item and item.closed_at > post.created_at and post.action == "review":
            outcome = build_label_outcome(connection, model, item.label, item.actor)
            review_intake.attach_posts(connection, model.id, [(item.position, post)])
            decision_feed.append_decisions(connection, model.id, _list_held_ids([post]), outcome)
        else:
            undecided_posts.append(post)
    return undecided_posts


def _reject_posts(
    connection: Connection, model: Model, posts: list[ClassifiedPost], cause: DecisionCause
) -> None:
    """Write the feed entries of `posts`, which do not enter the queue because of `cause`."""
    outcome = _build_outcome(cause)
    decision_feed.append_decisions(connection, model.id, _list_held_ids(posts), outcome)
    if cause != "erased":
        withdrawn_times = {
            post.id: post.created_at
            for post in posts
            if post.id and (post.is_edited is not None or cause == "superseded")
        }
        review_intake.withdraw_ids(connection, model.id, withdrawn_times)


def _list_held_ids(posts: Iterable[ClassifiedPost]) -> list[str]:
    return [post.id for post in posts if post.id and post.action == "review"]


def _build_outcome(cause: DecisionCause) -> DecisionOutcome:
    return DecisionOutcome(cause, action="block" if cause == "superseded" else None)
