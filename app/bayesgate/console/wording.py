"""The terms that pages use for decisions, settings and counts."""

import re
from typing import Literal

from bayesgate.domain.policy import Policy

SETTING_TITLES = {
    "flag": "Unwanted labels",
    "review_at": "Review threshold",
    "block_at": "Block threshold",
    "max_wrong_blocks": "Block at most",
    "max_held": "Send to review at most",
    "traffic_share": "Unwanted share of your traffic",
    "label_thresholds": "Thresholds for single labels",
    "audit_share": "Audit",
}
# Messages from the services, and the warnings in stored versions, are written for API clients.
_REPLACEMENTS_BY_API_TERM = {
    '"priors": "tuned"': "the label balance “Tuned for rare labels”",
    "Promotion was not requested.": "Nobody asked to make it live.",
    **{field: f"“{title}”" for field, title in SETTING_TITLES.items() if "_" in field},
}
_API_TERM_PATTERN = re.compile(rf"`?(?:policy\.)?({'|'.join(_REPLACEMENTS_BY_API_TERM)})`?")


def replace_api_terms(message: str) -> str:
    """Return `message` with API field names replaced by the titles of their controls."""
    return _API_TERM_PATTERN.sub(lambda match: _REPLACEMENTS_BY_API_TERM[match[1]], message)


def get_decision_verb(label: str, policy: Policy | None) -> Literal["Approve", "Reject", "Label"]:
    """Return what `label` does to a post. It has no effect on it unless `policy` knows `label`."""
    if policy is None or not policy.is_known_label(label):
        return "Label"
    return "Reject" if policy.is_flagged(label) else "Approve"


def format_count(count: int, noun: str) -> str:
    """Return `count` followed by `noun`, pluralized unless `count` is 1."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
