"""Error messages and remedy links for console pages."""

from typing import NamedTuple

from bayesgate.console.rendering import build_url
from bayesgate.console.wording import replace_api_terms
from bayesgate.domain.registry import ApiKey
from bayesgate.domain.text import clean_text
from bayesgate.errors import BayesgateError

# For each remedy step: the link text, and the model's page on which the step is performed.
_LINKS_BY_STEP = {
    "upload": ("Add samples", "upload"),
    "train": ("Train a version", "versions"),
    "promote": ("Choose a version", "versions"),
    "list_versions": ("See the versions", "versions"),
    "set_policy": ("Name the unwanted labels", "settings"),
}
# By error code, replacements for messages that contain API field names, which pages do not show.
_DETAIL_OVERRIDES = {
    "settings_changed": "Someone has changed this since the page was opened, so nothing was "
    "saved. Reload the page to see how it stands.",
    "post_not_waiting": "This post is not in the review queue. It may have been edited or erased, "
    "or have expired.",
}


class Link(NamedTuple):
    text: str
    url: str


def format_error_detail(error: BayesgateError) -> str:
    return _DETAIL_OVERRIDES.get(error.code) or replace_api_terms(clean_text(error.detail))


def build_remedy_links(error: BayesgateError, key: ApiKey | None) -> list[Link]:
    """Return a link for each step remedy of `error`, if `key` has the admin role that they need.

    `UploadForm.suggest_changes` handles the option remedies.
    """
    if key is None or not key.has_role("admin"):
        return []
    links = []
    for remedy in error.step_remedies:
        text, page = _LINKS_BY_STEP[remedy.step]
        links.append(Link(text, build_url("models", remedy.model, page)))
    return links
