"""Tags each code point of a post with the `span_kind` flags of the spans that contain it.

This reads the source text, because normalization removes case, line breaks and indentation. No
search starts before the previous one of its type stopped, so time is linear.
"""

import string

import numpy as np
from numpy.typing import NDArray

from bayesgate.features.tokenizer import span_kind
from bayesgate.features.tokenizer.unicode_tables import RIGHT_TO_LEFT_OVERRIDE
from bayesgate.jit import inline_kernel, kernel

type _Text = NDArray[np.uint32]  # (code_point_count,)
type SpanFlags = NDArray[np.uint16]  # (code_point_count,)

# Character classes, as bit flags. All non-ASCII code points share the last entry of `_CLASSES`.
_LOWERCASE, _UPPERCASE, _DIGIT, _NON_ASCII, _BLANK, _LINE_BREAK = (1 << bit for bit in range(6))
_CODE_SYMBOL, _URL_END, _HOST_SYMBOL, _HANDLE_SYMBOL = (1 << bit for bit in range(6, 10))
_BASE64_SYMBOL, _MEDIA_TYPE_SYMBOL, _RULE_SYMBOL = (1 << bit for bit in range(10, 13))
_BLOCK_START, _INLINE_START, _OVERRIDE_START = (1 << bit for bit in range(13, 16))
_LETTER = _LOWERCASE | _UPPERCASE
_ALPHANUMERIC = _LETTER | _DIGIT
_WHITESPACE = _BLANK | _LINE_BREAK
_TRIGGERS = _LINE_BREAK | _BLOCK_START | _INLINE_START | _OVERRIDE_START
_CLASS_MEMBERS = {
    _LOWERCASE: string.ascii_lowercase,
    _UPPERCASE: string.ascii_uppercase,
    _DIGIT: string.digits,
    _NON_ASCII: "\x80",
    _BLANK: " \t\r",
    _LINE_BREAK: "\n",
    _CODE_SYMBOL: "=_{}[]<>|\\/$%+^",
    _URL_END: "\"'`<>()[]",
    _HOST_SYMBOL: ".-",
    _HANDLE_SYMBOL: "_@",
    _BASE64_SYMBOL: "+/=",
    _MEDIA_TYPE_SYMBOL: "/+.-;=",
    _RULE_SYMBOL: "-_",
    _BLOCK_START: "`<[",
    _INLINE_START: ":/@",
    _OVERRIDE_START: "&\x80",
}
_CLASSES = np.array(
    [
        sum(flag for flag, members in _CLASS_MEMBERS.items() if chr(code) in members)
        for code in range(0x81)
    ]
)

# Tag names are compared as base-36 integers.
_QUOTATION_TAGS = (int("blockquote", 36), int("quote", 36))
_CODE_TAGS = (int("pre", 36), int("code", 36))
_MAX_TAG_NAME_LENGTH = len("blockquote")

_ESCAPED_QUOTE_MARKER = tuple(b"&gt;")
_SCHEME_SEPARATOR = tuple(b"://")
_DATA_SCHEME = tuple(b"data:")
_BASE64_MARKER = tuple(b";base64,")
_DECIMAL_OVERRIDE = tuple(b"&#8238;")
_HEXADECIMAL_OVERRIDE = tuple(b"&#x202e;")
_OVERRIDE_TERMINATORS = (0x202C, 0x202D)
_FIRST_CJK_CODE = 0x2E80

_FENCE_LENGTH = 3
_CODE_INDENT = 4
_MAX_SIGNATURE_LENGTH = 400
_MAX_HANDLE_LENGTH = 40
_MAX_HANDLE_PARTS = 4  # A longer handle, such as "@you_are_a_total_idiot", is a sentence.
_MIN_BASE64_SEGMENT_LENGTH = 10  # The mean is 32 in real data, and about 5 in "words/like/these".
_MAX_WORD_CASE_CHANGES = 3  # "WordPress" has three.
# A span is STRUCTURED if it has at most this many words for each item that is not a word.
_CODE_WORD_RATIO = 3
_SIGNATURE_WORD_RATIO = 7
_MIN_SENTENCE_WORDS = 5


@kernel
def tag_batch(
    code_points: NDArray[np.uint32], offsets: NDArray[np.int64], span_kinds: NDArray[np.uint16]
) -> SpanFlags:
    """Return the span flags of the encoded posts, given their `LookupResult.span_kinds`."""
    flags = np.zeros(code_points.size, np.uint16)
    for post_index in range(offsets.size - 1):
        start = offsets[post_index]
        stop = offsets[post_index + 1]
        if span_kinds[post_index] & ~span_kind.HIDDEN:
            tag_spans(code_points[start:stop], flags[start:stop])
    return flags


@kernel
def tag_spans(text: _Text, flags: SpanFlags) -> int:
    """Fill `flags`, which has the size of `text`; return their union.

    It is not inlined, because few posts need it and each copy adds to the compile time.
    """
    flags[:] = 0
    block_stop = 0
    inline_stop = 0
    override_stop = 0
    is_line_start = True
    for index in range(text.size):
        char_class = _get_class(text, index)
        if not (is_line_start or char_class & _TRIGGERS):
            continue
        if (is_line_start or char_class & _BLOCK_START) and index >= block_stop:
            block_stop = _tag_line_block(text, index, flags) if is_line_start else index
            if block_stop == index:
                block_stop = _tag_delimited_block(text, index, flags)
        if char_class & _INLINE_START and index >= inline_stop:
            inline_stop = _tag_inline_span(text, index, flags)
        if char_class & _OVERRIDE_START and index >= override_stop:
            override_stop = _tag_override(text, index, flags)
        is_line_start = char_class & _LINE_BREAK != 0
    union = 0
    for index in range(text.size):
        union |= flags[np.uint64(index)]
    return union


@inline_kernel
def _get_code(text: _Text, index: int) -> int:
    """Return the code point at `index` with ASCII letters in lowercase, or 0 if out of range."""
    code = int(np.int64(text[index])) if 0 <= index < text.size else 0
    return code + ord("a") - ord("A") if ord("A") <= code <= ord("Z") else code


@inline_kernel
def _get_class(text: _Text, index: int) -> int:
    return int(_CLASSES[np.uint64(min(text[np.uint64(index)], _CLASSES.size - 1))])


@inline_kernel
def _has_class(text: _Text, index: int, classes: int) -> bool:
    """Return whether `index` is in range and holds a character of any of `classes`."""
    return 0 <= index < text.size and _get_class(text, index) & classes != 0


@inline_kernel
def _has_literal(text: _Text, index: int, codes: tuple[int, ...]) -> bool:
    offset = 0
    while offset < len(codes) and _get_code(text, index + offset) == codes[offset]:
        offset += 1
    return offset == len(codes)


@inline_kernel
def _skip_class(text: _Text, index: int, classes: int) -> int:
    """Return the first index from `index` that does not hold a character of `classes`."""
    while _has_class(text, index, classes):
        index += 1
    return index


@inline_kernel
def _skip_class_backwards(text: _Text, stop: int, classes: int) -> int:
    """Return the start index of the characters of `classes` that end at `stop`."""
    while _has_class(text, stop - 1, classes):
        stop -= 1
    return stop


@inline_kernel
def _find_class(text: _Text, index: int, classes: int) -> int:
    """Return the first index from `index` that holds one of `classes`, or `text.size`."""
    while index < text.size and not _has_class(text, index, classes):
        index += 1
    return index


@inline_kernel
def _skip_repeats(text: _Text, start: int) -> int:
    """Return the stop index of the consecutive copies of `text[start]`."""
    stop = start + 1
    while stop < text.size and text[stop] == text[start]:
        stop += 1
    return stop


@inline_kernel
def _add_flags(flags: SpanFlags, start: int, stop: int, kinds: int) -> None:
    for index in range(start, stop):
        flags[index] |= kinds


@inline_kernel
def _tag_line_block(text: _Text, start: int, flags: SpanFlags) -> int:
    """Tag the block that the line at `start` opens; return its stop index, or `start` if none."""
    content_start = _skip_class(text, start, _BLANK)
    marker_stop = _skip_quote_markers(text, content_start)
    if marker_stop > content_start:
        stop = _find_class(text, marker_stop, _LINE_BREAK)
        _add_flags(flags, start, marker_stop, span_kind.SYNTAX)
        _add_flags(flags, start, stop, span_kind.QUOTATION)
        return stop
    previous_line_end = _skip_class_backwards(text, start - 1, _BLANK)
    starts_paragraph = previous_line_end <= 0 or text[previous_line_end - 1] == ord("\n")
    if starts_paragraph and _is_indented(text, start):
        stop = _find_class(text, start, _LINE_BREAK)
        while _is_indented(text, stop + 1):
            stop = _find_class(text, stop + 1, _LINE_BREAK)
        _tag_content(text, start, stop, flags, span_kind.CODE)
        return stop
    return _tag_signature(text, start, flags)


@inline_kernel
def _skip_quote_markers(text: _Text, index: int) -> int:
    """Return the stop index of markers such as "> >" or "&gt;" at `index`."""
    while True:
        if _get_code(text, index) == ord(">"):
            index = _skip_class(text, index + 1, _BLANK)
        elif _has_literal(text, index, _ESCAPED_QUOTE_MARKER):
            index = _skip_class(text, index + len(_ESCAPED_QUOTE_MARKER), _BLANK)
        else:
            return index


@inline_kernel
def _is_indented(text: _Text, line_start: int) -> bool:
    indent = _skip_class(text, line_start, _BLANK) - line_start
    return indent >= _CODE_INDENT or _get_code(text, line_start) == ord("\t")


@inline_kernel
def _tag_signature(text: _Text, start: int, flags: SpanFlags) -> int:
    """Tag the paragraph that "-- " or a line such as "____" opens; return its stop index."""
    marker_stop = _skip_class(text, start, _RULE_SYMBOL)
    if not start or marker_stop < start + 2 or not _has_class(text, marker_stop, _WHITESPACE):
        return start
    limit = min(text.size, marker_stop + _MAX_SIGNATURE_LENGTH)
    prefix = text[:limit]
    stop = _find_class(prefix, _skip_class(text, marker_stop, _WHITESPACE), _LINE_BREAK)
    while stop < limit and not _is_paragraph_end(prefix, stop):
        stop = _find_class(prefix, stop + 1, _LINE_BREAK)
    _add_flags(flags, start, marker_stop, span_kind.SYNTAX)
    _tag_content(text, marker_stop, stop, flags, span_kind.SIGNATURE)
    return stop


@inline_kernel
def _is_paragraph_end(text: _Text, line_end: int) -> bool:
    """Return whether the line after the line break at `line_end` is blank or a quotation."""
    index = _skip_class(text, line_end + 1, _BLANK)
    return _has_class(text, index, _LINE_BREAK) or _skip_quote_markers(text, index) > index


@inline_kernel
def _tag_delimited_block(text: _Text, start: int, flags: SpanFlags) -> int:
    """Tag the Markdown code or the element at `start`; return the index to continue from."""
    if text[start] == ord("`") or text[start] == ord("~"):
        return _tag_markdown_code(text, start, flags)
    name, is_closing = _parse_tag_name(text, start)
    if is_closing or not (name in _QUOTATION_TAGS or name in _CODE_TAGS):
        return start
    stop = _find_element_stop(text, start, name)
    if name in _CODE_TAGS:
        _tag_content(text, start, stop, flags, span_kind.CODE)
    else:
        _add_flags(flags, start, stop, span_kind.QUOTATION)
    return stop


@inline_kernel
def _tag_markdown_code(text: _Text, start: int, flags: SpanFlags) -> int:
    """Tag a fenced block, which needs no closing fence, or inline code; return its stop index."""
    content_start = _skip_repeats(text, start)
    delimiter_length = content_start - start
    is_fence = delimiter_length >= _FENCE_LENGTH
    if text[start] == ord("~") and not is_fence:
        return content_start
    content_stop = content_start
    is_closed = False
    while content_stop < text.size and (is_fence or text[content_stop] != ord("\n")):
        repeat_stop = _skip_repeats(text, content_stop)
        is_closed = text[content_stop] == text[start]
        is_closed &= repeat_stop - content_stop == delimiter_length
        if is_closed:
            break
        content_stop = repeat_stop
    if not (is_fence or is_closed):
        return content_start
    stop = content_stop + delimiter_length * is_closed
    _add_flags(flags, start, content_start, span_kind.SYNTAX)
    _tag_content(text, content_start, content_stop, flags, span_kind.CODE)
    _add_flags(flags, content_stop, stop, span_kind.SYNTAX)
    return stop


@inline_kernel
def _parse_tag_name(text: _Text, start: int) -> tuple[int, bool]:
    """Return the name of the HTML or BBCode tag at `start`, or 0, and whether the tag closes."""
    if text[start] != ord("<") and text[start] != ord("["):
        return 0, False
    is_closing = _get_code(text, start + 1) == ord("/")
    index = start + 1 + is_closing
    limit = index + _MAX_TAG_NAME_LENGTH
    name = 0
    while index < limit and _has_class(text, index, _LETTER):
        name = 36 * name + _get_code(text, index) - ord("a") + 10
        index += 1
    next_code = _get_code(text, index)
    is_link_text = next_code == ord("]") and _get_code(text, index + 1) == ord("(")
    is_complete = next_code in (ord(">"), ord("]"), ord("="), ord(" "), ord(":"))
    return name if is_complete and (is_closing or not is_link_text) else 0, is_closing


@inline_kernel
def _find_tag_stop(text: _Text, index: int) -> int:
    while index < text.size and text[index] != ord(">") and text[index] != ord("]"):
        index += 1
    return min(index + 1, text.size)


@inline_kernel
def _find_element_stop(text: _Text, start: int, name: int) -> int:
    """Return the stop index of the tag that closes the one at `start`, or `text.size`."""
    depth = 0
    for index in range(start, text.size):
        other_name, is_closing = _parse_tag_name(text, index)
        if other_name == name:
            depth += -1 if is_closing else 1
            if not depth:
                return _find_tag_stop(text, index)
    return text.size


@inline_kernel
def _tag_content(text: _Text, start: int, stop: int, flags: SpanFlags, kind: int) -> None:
    """Tag code or a signature. Sentences inside it are not STRUCTURED, so they count as prose."""
    word_ratio = _CODE_WORD_RATIO if kind == span_kind.CODE else _SIGNATURE_WORD_RATIO
    _add_flags(flags, start, stop, kind)
    word_count, other_count = _count_items(text[start:stop])
    if not other_count or word_count > word_ratio * other_count:
        return
    while start < stop:
        line_stop = _find_class(text[:stop], start, _LINE_BREAK)
        # This skips a comment marker, such as "//".
        sentence_start = _find_class(text[:line_stop], start, _ALPHANUMERIC | _NON_ASCII)
        word_count, other_count = _count_items(text[sentence_start:line_stop])
        if other_count or word_count < _MIN_SENTENCE_WORDS:
            _add_flags(flags, start, line_stop, span_kind.STRUCTURED)
        start = line_stop + 1


@kernel
def _count_items(text: _Text) -> tuple[int, int]:
    """Return the number of words, and of other items such as "-9", "a.b", "f(x)" or "=="."""
    word_count = 0
    other_count = 0
    index = _skip_class(text, 0, _WHITESPACE)
    while index < text.size:
        start = index
        is_word = True
        while index < text.size and not _has_class(text, index, _WHITESPACE):
            name, _ = _parse_tag_name(text, index)
            if name in _CODE_TAGS:
                index = _find_tag_stop(text, index)
                break
            is_word &= not _is_code_syntax(text, index, start)
            word_count += text[index] >= _FIRST_CJK_CODE
            index += 1
        word_count += is_word and _has_class(text, start, _LETTER | _NON_ASCII | _INLINE_START)
        other_count += not is_word
        index = _skip_class(text, index, _WHITESPACE)
    return word_count, other_count


@inline_kernel
def _is_code_syntax(text: _Text, index: int, item_start: int) -> bool:
    """Return whether natural language would not have the character at `index` in a word."""
    if _has_class(text, index, _DIGIT | _CODE_SYMBOL):
        return True
    if text[index] == ord("-"):
        return index == item_start and _has_class(text, index + 1, _LETTER | _RULE_SYMBOL)
    is_member_access = text[index] == ord(".") and _has_class(text, index + 1, _LETTER)
    return (is_member_access or text[index] == ord("(")) and _has_class(text, index - 1, _LETTER)


@inline_kernel
def _tag_inline_span(text: _Text, index: int, flags: SpanFlags) -> int:
    """Tag the link, data URL or mention that has a ":", "/" or "@" at `index`; return its stop."""
    if text[index] == ord("@"):
        return _tag_mention(text, index, index, flags)
    if _has_literal(text, index + 1 - len(_DATA_SCHEME), _DATA_SCHEME):
        return _tag_data_url(text, index, flags)
    if _has_literal(text, index, _SCHEME_SEPARATOR):
        host_start = index + len(_SCHEME_SEPARATOR)
        _add_flags(flags, index, host_start, span_kind.SYNTAX)
        path_start = _skip_class(text, host_start, _ALPHANUMERIC | _HOST_SYMBOL)
        return _tag_link(text, _skip_class_backwards(text, index, _LETTER), path_start, flags)
    if text[index] != ord("/"):
        return index
    word_start = _skip_class_backwards(text, index, _LETTER)
    if word_start == index - 1 and _get_code(text, word_start) == ord("u"):
        return _tag_mention(text, word_start, index, flags)
    if word_start < index - 1 and _get_code(text, word_start - 1) == ord("."):
        host_start = _skip_class_backwards(text, word_start, _ALPHANUMERIC | _HOST_SYMBOL)
        if _has_class(text, word_start - 2, _ALPHANUMERIC):
            return _tag_link(text, host_start, index, flags)
    return index


@inline_kernel
def _tag_link(text: _Text, start: int, path_start: int, flags: SpanFlags) -> int:
    """Tag a link, so that only its scheme, its host and the words of its path are terms."""
    stop = _find_class(text, path_start, _WHITESPACE | _URL_END | _NON_ASCII)
    _add_flags(flags, start, stop, span_kind.LINK)
    index = path_start
    while index < stop:
        segment_stop = _skip_class(text, index, _ALPHANUMERIC)
        if segment_stop == index:
            # These two can start a word, which must still count.
            is_word_prefix = text[index] == ord("@") or text[index] == ord("$")
            flags[index] |= span_kind.SYNTAX * (not is_word_prefix)
        elif _is_opaque_id(text[index:segment_stop]):
            _add_flags(flags, index, segment_stop, span_kind.BINARY)
        index = max(segment_stop, index + 1)
    return stop


@inline_kernel
def _is_opaque_id(segment: _Text) -> bool:
    case_change_count = 0
    for index in range(segment.size):
        if _has_class(segment, index, _DIGIT):
            return True
        is_uppercase = _has_class(segment, index, _UPPERCASE)
        follows_uppercase = _has_class(segment, index - 1, _UPPERCASE)
        case_change_count += index > 0 and is_uppercase != follows_uppercase
    return case_change_count > _MAX_WORD_CASE_CHANGES


@inline_kernel
def _tag_data_url(text: _Text, colon_index: int, flags: SpanFlags) -> int:
    """Tag a URL such as "data:image/png;base64,iVBOR…" as BINARY; return its stop index."""
    data_start = _skip_class(text, colon_index + 1, _ALPHANUMERIC | _MEDIA_TYPE_SYMBOL) + 1
    if not _has_literal(text, data_start - len(_BASE64_MARKER), _BASE64_MARKER):
        return colon_index
    stop = _skip_class(text, data_start, _ALPHANUMERIC | _BASE64_SYMBOL)
    if stop - data_start >= _MIN_BASE64_SEGMENT_LENGTH * _count_segments(text[data_start:stop]):
        _add_flags(flags, colon_index + 1 - len(_DATA_SCHEME), stop, span_kind.BINARY)
    return stop


@inline_kernel
def _count_segments(text: _Text) -> int:
    """Return the number of maximal sequences of ASCII letters and digits."""
    segment_count = 0
    for index in range(text.size):
        is_continued = _has_class(text, index - 1, _ALPHANUMERIC)
        segment_count += _has_class(text, index, _ALPHANUMERIC) and not is_continued
    return segment_count


@inline_kernel
def _tag_mention(text: _Text, start: int, sigil_index: int, flags: SpanFlags) -> int:
    """Tag "@name" or "u/name", whose "@" or "/" is at `sigil_index`; return its stop index."""
    if _has_class(text, start - 1, _ALPHANUMERIC):
        return sigil_index
    prefix = text[: sigil_index + _MAX_HANDLE_LENGTH]
    stop = _skip_class(prefix, sigil_index + 1, _ALPHANUMERIC | _HANDLE_SYMBOL)
    while _has_class(prefix, stop, _HOST_SYMBOL) and _has_class(prefix, stop + 1, _ALPHANUMERIC):
        stop = _skip_class(prefix, stop + 1, _ALPHANUMERIC | _HANDLE_SYMBOL)
    if 0 < _count_segments(text[sigil_index:stop]) <= _MAX_HANDLE_PARTS:
        _add_flags(flags, start, sigil_index, span_kind.SYNTAX)
        _add_flags(flags, sigil_index, stop, span_kind.MENTION)
    return stop


@inline_kernel
def _tag_override(text: _Text, start: int, flags: SpanFlags) -> int:
    """Tag the text that a U+202E or its entity at `start` reverses; return its stop index."""
    if not (
        text[start] == RIGHT_TO_LEFT_OVERRIDE
        or _has_literal(text, start, _DECIMAL_OVERRIDE)
        or _has_literal(text, start, _HEXADECIMAL_OVERRIDE)
    ):
        return start
    stop = start
    # A line break does not end it, because HTML displays a line break as a space.
    while stop < text.size and _get_code(text, stop) not in _OVERRIDE_TERMINATORS:
        stop += 1
    _add_flags(flags, start, stop, span_kind.REVERSED)
    return stop
