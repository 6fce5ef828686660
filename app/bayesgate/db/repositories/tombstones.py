"""Records of blocks and erasures, for the earlier posts that reach the database after them.

Replicas load their journals independently, so a post can arrive long after it was classified.
Ids, authors and search text are stored only as digests.
"""

import time
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from sqlalchemy import Connection, delete, select

from bayesgate.db.bulk import fetch_rows, insert_rows
from bayesgate.db.tables.review import tombstones
from bayesgate.domain.fingerprints import compute_digest
from bayesgate.domain.review import ClassifiedPost, DecisionCause, Revocation
from bayesgate.domain.samples import SampleFilter, build_search_text


class _Tombstone(NamedTuple):
    """A row of `tombstones`. A post must satisfy every condition that is not None."""

    model_id: int
    at: float
    cause: DecisionCause
    id_digest: int | None
    author_digest: int | None = None
    query_digest: int | None = None
    query_length: int | None = None
    since: float | None = None

    def is_match(self, post: ClassifiedPost) -> bool:
        """Return whether `post` satisfies the conditions other than `id_digest`."""
        if not (self.since or 0) <= post.created_at < self.at:
            return False
        if self.author_digest not in (None, _hash_text(post.author)):
            return False
        if self.query_length is None:
            return True
        text = build_search_text(post.input)
        return any(
            _hash_text(text[start : start + self.query_length]) == self.query_digest
            for start in range(len(text) - self.query_length + 1)
        )


def add_revocations(
    connection: Connection, model_id: int, revocations: Iterable[Revocation]
) -> None:
    """Record that the earlier texts of some post ids must not be approved."""
    rows = [
        _Tombstone(model_id, revocation.at, revocation.cause, _hash_text(revocation.post_id))
        for revocation in revocations
    ]
    insert_rows(connection, tombstones, rows)


def add_post_erasure(connection: Connection, model_id: int, post_id: str) -> None:
    """Record that the post `post_id` has been erased."""
    add_revocations(connection, model_id, [Revocation(post_id, time.time(), "erased")])


def add_filter_erasure(connection: Connection, model_id: int, sample_filter: SampleFilter) -> None:
    """Record that the posts that match `author`, `q` and `since` have been erased."""
    query = sample_filter.q.casefold() if sample_filter.q else None
    tombstone = _Tombstone(
        model_id,
        time.time(),
        "erased",
        id_digest=None,
        author_digest=_hash_text(sample_filter.author),
        query_digest=_hash_text(query),
        query_length=len(query) if query else None,
        since=sample_filter.since,
    )
    insert_rows(connection, tombstones, [tombstone])


def match_posts(
    connection: Connection, model_id: int, posts: Sequence[ClassifiedPost]
) -> dict[int, DecisionCause]:
    """Map the index of each post that has a later tombstone to the latest tombstone's cause."""
    oldest_created_at = min(post.created_at for post in posts)
    query = select(tombstones).where(
        tombstones.c.model_id == model_id, tombstones.c.at > oldest_created_at
    )
    tombstones_by_id: dict[int | None, list[_Tombstone]] = {}
    for tombstone in map(_Tombstone._make, fetch_rows(connection, query)):
        tombstones_by_id.setdefault(tombstone.id_digest, []).append(tombstone)
    if not tombstones_by_id:
        return {}
    filter_tombstones = tombstones_by_id.pop(None, [])
    causes = {}
    for index, post in enumerate(posts):
        candidates = filter_tombstones + tombstones_by_id.get(_hash_text(post.id), [])
        if candidates and (matches := [row for row in candidates if row.is_match(post)]):
            causes[index] = max(matches, key=lambda match: match.at).cause
    return causes


def prune_tombstones(connection: Connection, model_id: int, cutoff: float, max_count: int) -> None:
    """Delete tombstones before the timestamp `cutoff`, and blocks beyond the newest `max_count`."""
    has_model = tombstones.c.model_id == model_id
    query = select(tombstones.c.at).where(has_model).order_by(tombstones.c.at.desc())
    excess_at = connection.scalar(query.offset(max_count).limit(1)) or 0
    is_excess = (tombstones.c.at <= excess_at) & (tombstones.c.cause != "erased")
    connection.execute(delete(tombstones).where(has_model, (tombstones.c.at < cutoff) | is_excess))


def _hash_text(text: str | None) -> int | None:
    return None if text is None else compute_digest(text.encode())
