"""Word and link-domain rules, which determine a post's action regardless of its score."""

import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from hashlib import blake2b
from itertools import chain
from typing import Literal, NamedTuple, get_args

import idna
import orjson

from bayesgate.domain.inputs import to_match_key
from bayesgate.domain.rule_patterns import MIN_WILDCARD_LETTERS, split_wildcards
from bayesgate.domain.text import clean_text, quote_value
from bayesgate.errors import InvalidError

RuleAction = Literal["block", "review", "ignore"]

MAX_RULES = 10_000
_MAX_WORD_LENGTH = 100
_MAX_DOMAIN_LENGTH = 253
# Group 1 excludes a scheme, a leading wildcard, and a trailing dot, port and slash. It excludes
# `www.` only after a scheme, because a pasted URL denotes the whole site.
_URL_PATTERN = re.compile(
    r"(?:https?://(?:www\.(?=[^./]+\.[^./]))?)?(?:\*\.)?(.*?)\.?(?::\d+)?/?", re.DOTALL
)
# A separator with text on both sides, unless it is inside a number.
_LIST_PATTERN = re.compile(r"[\w*]\s*(?:[;；，、]|,(?!\d)|(?<!\d),|\s\||\|\s)\s*[\w*]")
_LINK_PATTERN = re.compile(r"https?://\S|www\.\S+\.\S", re.IGNORECASE)
_DOMAIN_PATTERN = re.compile(r"[^\s\0-,./:-@\[-^`{-\x7f]+(?:\.[^\s\0-,./:-@\[-^`{-\x7f]+)+")


class RuleKey(NamedTuple):
    """The identity of a rule, which excludes its action."""

    is_domain: bool
    match_key: str


@dataclass(frozen=True, slots=True)
class Rule:
    """An action for either `word` (a word or phrase) or `domain` (including its subdomains)."""

    word: str | None
    domain: str | None
    action: RuleAction

    @property
    def key(self) -> RuleKey:
        # A domain is already normalized, and case folding would merge "ß" with "ss".
        return RuleKey(self.word is None, self.domain or to_match_key(self.word or ""))


@dataclass(frozen=True, slots=True)
class RuleList:
    """A model's rules, and their digest from `compute_rules_revision`."""

    rules: tuple[Rule, ...]
    revision: str


def validate_rules(rules: Iterable[Rule]) -> tuple[Rule, ...]:
    """Return `rules` normalized and deduplicated. Raises InvalidError for the first invalid one."""
    unique_rules: dict[RuleKey, Rule] = {}
    for rule_number, raw_rule in enumerate(rules, 1):
        if rule_number > MAX_RULES:
            raise InvalidError("too_many_rules", f"A model can have at most {MAX_RULES:,} rules.")
        try:
            rule = _normalize_rule(raw_rule)
            first_rule = unique_rules.setdefault(rule.key, rule)
            if first_rule.action != rule.action:
                raise ValueError(
                    f"{quote_value(rule.word or rule.domain)} already has the action "
                    f"{first_rule.action}. Remove one of the two rules"
                )
        except ValueError as error:
            raise InvalidError("invalid_rule", f"Rule {rule_number}: {error}.") from None
    return tuple(unique_rules.values())


def find_word_error(word: str) -> str | None:
    """Return why `word` would not match what its author meant, or None.

    This applies to new rules only, because earlier releases stored such words.
    """
    if _LIST_PATTERN.search(word):
        return (
            "looks like a list. Make one rule for each word or phrase. In a single phrase, omit "
            "the punctuation, which is ignored between words"
        )
    if _LINK_PATTERN.match(word):
        return "is a URL. Use a domain rule, such as example.com"
    if split_wildcards(word).is_too_broad:
        return f"needs at least {MIN_WILDCARD_LETTERS} letters beside its wildcard"
    return None


def merge_rules(base_rules: Iterable[Rule], overriding_rules: Iterable[Rule]) -> tuple[Rule, ...]:
    """Return the validated union. Of two rules with one key, the overriding one is kept."""
    rules_by_key = {rule.key: rule for rule in chain(base_rules, overriding_rules)}
    return validate_rules(rules_by_key.values())


def compute_rules_revision(rules: tuple[Rule, ...]) -> str:
    """Return a hexadecimal digest of `rules`."""
    return blake2b(orjson.dumps(rules), digest_size=12).hexdigest()


def _normalize_rule(rule: Rule) -> Rule:
    if rule.action not in get_args(RuleAction):
        raise ValueError(
            f"the action must be block, review or ignore, got {quote_value(rule.action)}"
        )
    if isinstance(rule.word, str) and rule.domain is None:
        return replace(rule, word=_normalize_word(rule.word))
    if isinstance(rule.domain, str) and rule.word is None:
        return replace(rule, domain=_normalize_domain(rule.domain))
    raise ValueError("set either a word or a domain")


def _normalize_word(text: str) -> str:
    word = " ".join(clean_text(text).split())
    if not 0 < len(word) <= _MAX_WORD_LENGTH:
        raise ValueError(
            f"a word or phrase must have 1 to {_MAX_WORD_LENGTH} characters, got {len(word):,}"
        )
    return word


def _normalize_domain(text: str) -> str:
    """Return the domain in `text`, which may be a URL.

    A URL with a path is rejected, because a rule for its domain would match more than that page.
    """
    url = clean_text(text).strip()
    with suppress(idna.IDNAError):  # A name with a code point that UTS 46 disallows is kept as is.
        url = idna.uts46_remap(url, std3_rules=False)
    match = _URL_PATTERN.fullmatch(url)
    domain = match[1] if match else ""
    if len(domain) > _MAX_DOMAIN_LENGTH or not _DOMAIN_PATTERN.fullmatch(domain):
        raise ValueError(
            f"{quote_value(text)} is not a domain. Use the format example.com, with no path, "
            "and one domain for each rule"
        )
    return domain
