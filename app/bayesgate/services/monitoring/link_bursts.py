"""The domains behind a `link_burst` alert. Monitoring stores only their digests."""

import time

from bayesgate.db.repositories import review_search
from bayesgate.domain.fingerprints import get_post_text
from bayesgate.domain.statistics import to_epoch_hour
from bayesgate.services.context import Context
from bayesgate.services.monitoring.drift import find_campaign_digests
from bayesgate.services.review.queue import compute_retention_cutoff
from bayesgate.services.traffic.campaign_signatures import map_link_domains
from bayesgate.services.transactions import begin_model_read


def find_burst_domains(context: Context, model_name: str) -> list[str]:
    """Return the bursting domains that occur in a pending or audited post."""
    cutoff = compute_retention_cutoff(context)
    with begin_model_read(context, model_name) as (connection, model):
        digests = find_campaign_digests(connection, model.id, to_epoch_hour(time.time()))
        items = [
            *review_search.list_pending_items(connection, model.id, "post", cutoff),
            *review_search.list_pending_items(connection, model.id, "audit", cutoff),
        ]
    domains_by_digest: dict[int, str] = {}
    for item in items:
        domains_by_digest |= map_link_domains(get_post_text(item.input))
    return sorted(domains_by_digest[digest] for digest in digests & domains_by_digest.keys())
