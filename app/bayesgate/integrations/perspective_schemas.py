"""Perspective request schemas, which are as lenient as Google's parser."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    NonNegativeInt,
    model_validator,
)
from pydantic.alias_generators import to_camel

from bayesgate.api.request_body import JsonBodyParser
from bayesgate.domain.text import clean_text
from bayesgate.errors import InvalidError

_MAX_ATTRIBUTES = 50
_FLAG_THRESHOLD = 0.5
_STRING_OR_UNQUOTED_KEY_PATTERN = re.compile(
    rb'"(?:[^"\\]++|\\.)*+"?|(?<!\w)(\w++)(?=\s*+:)', re.DOTALL
)

_CleanText = Annotated[str, AfterValidator(clean_text)]
_Probability = Annotated[float, Field(ge=0, le=1)]


def _coerce_empty_object(value: Any) -> Any:
    """Convert null and [] to {}. PHP serializes an empty associative array as []."""
    return {} if value is None or value == [] else value


def _is_blank(utf16_text: bytes) -> bool:
    return not utf16_text.decode("utf-16-le", "replace").strip()


class _Message(BaseModel):
    """Base class that ignores unknown fields and accepts camelCase and snake_case, like Google."""

    model_config = ConfigDict(
        alias_generator=to_camel, validate_by_name=True, coerce_numbers_to_str=True
    )


class _Comment(_Message):
    text: str | None = None


class _Request(_Message):
    comment: _Comment | None = None
    client_token: _CleanText | None = None
    do_not_store: bool | None = None

    @property
    def text(self) -> str:
        if not (self.comment and self.comment.text):
            raise InvalidError("comment_empty", "Comment must be non-empty: send comment.text.")
        return self.comment.text


class AttributeParameters(_Message):
    score_type: Literal["PROBABILITY", "SCORE_TYPE_UNSPECIFIED"] | None = None
    score_threshold: _Probability | None = None


class AnalyzeRequest(_Request):
    requested_attributes: (
        dict[str, Annotated[AttributeParameters, BeforeValidator(_coerce_empty_object)]] | None
    ) = Field(None, max_length=_MAX_ATTRIBUTES)
    languages: list[_CleanText] | None = None
    span_annotations: bool | None = None
    drop_unsupported_attributes: bool | None = None


class _Score(_Message):
    value: _Probability


class _SpanScore(_Message):
    begin: NonNegativeInt = 0
    end: NonNegativeInt | None = None  # None means the end of the post.
    score: _Score


class _AttributeScores(_Message):
    summary_score: _Score | None = None
    span_scores: list[_SpanScore] | None = None

    @model_validator(mode="after")
    def _require_score(self) -> Self:
        if not (self.summary_score or self.span_scores):
            raise ValueError("summaryScore or spanScores is required")
        return self

    def is_flagged(self, text: str) -> bool | None:
        """Return whether the scores flag `text`, or None if they are inconclusive.

        One flagged span flags the post. Unflagged spans are conclusive only if they cover all of
        its non-whitespace text.
        """
        if self.summary_score:
            return self.summary_score.value >= _FLAG_THRESHOLD
        spans = self.span_scores or []
        if any(span.score.value >= _FLAG_THRESHOLD for span in spans):
            return True
        encoded_text = text.encode("utf-16-le", "surrogatepass")
        covered_end = 0  # In UTF-16 code units, like the span offsets.
        for span in sorted(spans, key=lambda span: span.begin):
            if not _is_blank(encoded_text[2 * covered_end : 2 * span.begin]):
                return None
            covered_end = max(covered_end, len(encoded_text) if span.end is None else span.end)
        return False if _is_blank(encoded_text[2 * covered_end :]) else None


class SuggestScoreRequest(_Request):
    attribute_scores: dict[str, _AttributeScores] = Field(min_length=1, max_length=_MAX_ATTRIBUTES)


ANALYZE_PARSER = JsonBodyParser(AnalyzeRequest)
SUGGEST_SCORE_PARSER = JsonBodyParser(SuggestScoreRequest)


def parse_request[R: _Request](parser: JsonBodyParser[R], body: bytes) -> R:
    """Parse `body`, accepting unquoted object keys if it is not valid JSON."""
    try:
        return parser.parse_json(body)
    except InvalidError as error:
        if error.code != "invalid_json":
            raise
    # Google's quick start used unquoted keys, and clients copied its example.
    return parser.parse_json(_STRING_OR_UNQUOTED_KEY_PATTERN.sub(_quote_key, body))


def _quote_key(match: re.Match[bytes]) -> bytes:
    return b'"%b"' % match[1] if match[1] else match[0]
