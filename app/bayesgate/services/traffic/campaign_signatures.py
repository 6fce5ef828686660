"""Model-independent signatures of a spam campaign: posts that share a phrase or a link domain.

Only digests are stored, never text. Near-duplicates are detected with MinHash: posts with many
phrases in common are likely to share the phrase with the smallest digest.
"""

import re
from collections.abc import Iterator, Sequence
from hashlib import shake_128
from operator import attrgetter

import numpy as np

from bayesgate.domain.fingerprints import compute_digest
from bayesgate.domain.post_ids import get_post_id
from bayesgate.domain.statistics import CampaignSignature, SignatureKind
from bayesgate.serving.traffic_buffer import SampledPost

_MAX_SCANNED_CHARACTERS = 4_000
_PHRASE_BYTES = 27  # Letters only: about six English words, or nine Chinese characters.
_MAX_PHRASES_PER_POST = 4
_MAX_LINKS_PER_POST = 5
_MAX_SEEN_DIGESTS = 100_000
_MAX_SIGNATURES = 200
_PHRASE_HASH_COEFFICIENTS = np.frombuffer(shake_128(b"phrase").digest(8 * _PHRASE_BYTES), "<i8")

_NON_LETTERS = re.compile(r"[\W\d_]+")  # Campaigns vary their digits and punctuation first.
_HOST_NAME = re.compile(r"(?<![a-z0-9.-])(?:[a-z0-9-]{1,63}+\.){1,8}[a-z]{2,24}+(?![a-z0-9-])")
# Second-level labels that belong to the public suffix, as in example.co.uk.
_PUBLIC_SUFFIX_LABELS = frozenset({"ac", "co", "com", "edu", "gov", "net", "org"})


def collect_signatures(
    sampled_posts: Sequence[SampledPost], seen_digests: set[int], salt: int
) -> list[CampaignSignature]:
    """Return the most frequent signatures in `sampled_posts`.

    Most phrases never recur, so a phrase's first occurrence is only added to `seen_digests`, XORed
    with `salt`, and is not counted.
    """
    signatures: dict[int, CampaignSignature] = {}
    for item, prediction, may_store in sampled_posts:
        text = item.get("text") or " ".join(item.get("tokens", ()))
        for digest, kind in set(_iter_digests(text[:_MAX_SCANNED_CHARACTERS].lower())):
            if kind == "link" or digest ^ salt in seen_digests:
                previous = signatures.get(digest) or CampaignSignature(digest, kind, 0, 0, None)
                post_count = previous.post_count + 1
                allowed_count = previous.allowed_count + (prediction["action"] == "allow")
                example_id = get_post_id(item) if may_store else None
                signatures[digest] = CampaignSignature(
                    digest, kind, post_count, allowed_count, example_id
                )
            else:
                if len(seen_digests) >= _MAX_SEEN_DIGESTS:
                    seen_digests.clear()
                seen_digests.add(digest ^ salt)
    return sorted(signatures.values(), key=attrgetter("post_count"), reverse=True)[:_MAX_SIGNATURES]


def map_link_domains(text: str) -> dict[int, str]:
    """Return the registrable domains that `text` links to, by their signature digest."""
    domains = {}
    host_names = _HOST_NAME.findall(text[:_MAX_SCANNED_CHARACTERS].lower())
    for host_name in host_names[:_MAX_LINKS_PER_POST]:
        host_labels = host_name.split(".")
        label_count = 3 if host_labels[-2] in _PUBLIC_SUFFIX_LABELS else 2
        domain = ".".join(host_labels[-label_count:])
        domains[compute_digest(domain.encode())] = domain
    return domains


def _iter_digests(text: str) -> Iterator[tuple[int, SignatureKind]]:
    """Yield a digest per link domain, then the smallest phrase digests or one for a short text."""
    for digest in map_link_domains(text):
        yield digest, "link"
    letters = _NON_LETTERS.sub("", text).encode()
    if len(letters) >= _PHRASE_BYTES:
        byte_values = np.frombuffer(letters, np.uint8).astype(np.int64)
        phrase_digests = np.correlate(byte_values, _PHRASE_HASH_COEFFICIENTS)
        phrase_digests.sort()
        for digest in phrase_digests[:_MAX_PHRASES_PER_POST].tolist():
            yield digest, "phrase"
    elif text:
        yield compute_digest(b" " + (letters or text.encode())), "short"
