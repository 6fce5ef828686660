"""Selects the tokens of one variant of a post, by the kinds of span that contain them."""

from bayesgate.features.hashing import WORD_SEED
from bayesgate.features.tokenizer import segmentation, span_kind
from bayesgate.features.tokenizer.normalization import CharArray, hash_chars
from bayesgate.features.tokenizer.segmentation import TokenArray
from bayesgate.features.tokenizer.span_tagging import SpanFlags
from bayesgate.jit import inline_kernel


@inline_kernel
def select_tokens(
    chars: CharArray, tokens: TokenArray, token_count: int, span_flags: SpanFlags, variant: int
) -> int:
    """Remove the tokens that `variant` excludes, and merge each handle; return the new count."""
    required_kinds = variant >> span_kind.REQUIRED_SHIFT
    output_count = 0
    index = 0
    while index < token_count:
        first_char = chars[tokens[index].start]
        last_char = chars[tokens[index].stop - 1]
        kinds = span_flags[first_char.source_start] & span_flags[last_char.source_start]
        stop = index + 1
        if kinds & span_kind.MENTION and not kinds & span_kind.REVERSED:
            stop = _merge_handle(chars, tokens, index, token_count, span_flags)
        tokens[output_count] = tokens[index]
        output_count += not kinds & variant and kinds & required_kinds == required_kinds
        index = stop
    return output_count


@inline_kernel
def _merge_handle(
    chars: CharArray, tokens: TokenArray, index: int, token_count: int, span_flags: SpanFlags
) -> int:
    """Extend `tokens[index]` to one word such as "@dan_the_idiot"; return the next token index."""
    handle = tokens[index]
    source_stop = chars[handle.start].source_start
    while source_stop < span_flags.size and span_flags[source_stop] & span_kind.MENTION:
        source_stop += 1
    stop = index + 1
    while stop < token_count and chars[tokens[stop].start].source_start < source_stop:
        stop += 1
    if chars[handle.start].code == ord("/"):  # "u/name" is the same handle as "@name".
        chars[handle.start].code = ord("@")
    handle.stop = tokens[stop - 1].stop
    handle.key = hash_chars(chars, handle.start, handle.stop, WORD_SEED)
    handle.kind = segmentation.WORD_TOKEN
    handle.obfuscation_flags = segmentation.ALTERED
    return stop
