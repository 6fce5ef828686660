"""Strips HTML, BBCode and Markdown from a post's normalized characters.

Some sites render markup and others display its source, so a post can have two variants. The
visible variant is what a browser displays. With `include_hidden`, comments, hidden elements,
attribute values and unknown tags are kept too. Markup is erased in place, then compacted away.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bayesgate.features import hashing
from bayesgate.features.hash_table import NOT_FOUND, FilteredTable, find_filtered, has_filtered_key
from bayesgate.features.hashing import Key, extend_hash
from bayesgate.features.tokenizer import char_kind, unicode_tables
from bayesgate.features.tokenizer.normalization import (
    HAS_MARKUP,
    SCHEME_SEPARATOR,
    CharArray,
    append_char,
    compact_chars,
    erase_chars,
    get_code,
    get_kind,
    has_delimiter,
    has_sequence_at,
    is_alphanumeric,
    normalize_text,
    scan_name,
)
from bayesgate.features.tokenizer.unicode_tables import UnicodeTables
from bayesgate.jit import inline_kernel

# Flags that summarize a tag's attributes.
_HAS_TEXT_VALUE = 1
_HAS_BARE_WORD = 2  # An unknown name without a value, as in "<a total idiot>".
_HIDES_CONTENT = 4
_UNCLOSED = 8

# Conditions under which a pair of delimiters is emphasis. "snake_case_name" has no emphasis.
_ALWAYS, _IF_DOUBLED_OR_AT_BOUNDARY, _IF_DOUBLED = range(3)
_EMPHASIS_DELIMITERS = (
    (ord("_"), _IF_DOUBLED_OR_AT_BOUNDARY),
    (ord("*"), _ALWAYS),
    (ord("`"), _ALWAYS),
    (ord("~"), _IF_DOUBLED),
    (ord("|"), _IF_DOUBLED),
)

_COMMENT_OPEN = tuple(b"<!--")
_COMMENT_CLOSE = tuple(b"-->")
_HREF = tuple(b"href")
_SPACE, _SLASH, _EQUALS = b" /="
_QUOTES = tuple(b"\"'")
_AUTHORITY_PUNCTUATION = tuple(b".-@:")
_MAX_SPLITTING_TAG_LENGTH = 3


class _ErasedTag(NamedTuple):
    name_key: Key
    stop: int
    hides_content: bool  # The element's content is not displayed.
    has_hidden_text: bool  # The visible variant omits some text because of this tag.


class _Attribute(NamedTuple):
    role: int  # A value such as `LINK_ATTRIBUTE`, or `NOT_FOUND` for an unknown name.
    value_start: int
    value_stop: int
    stop: int


class _PlainTag(NamedTuple):
    flags: int  # `NOT_FOUND` if there is no valid tag.
    stop: int
    link_start: int
    link_stop: int


@inline_kernel
def normalize_and_strip(
    code_points: NDArray[np.uint32], tables: UnicodeTables, chars: CharArray
) -> tuple[int, int]:
    """Fill `chars` with the text, hidden text included; return the count and the content flags."""
    char_count, content_flags = normalize_text(code_points, tables, chars)
    char_count, content_flags, _ = strip_markup(chars, char_count, content_flags, tables, True)
    return char_count, content_flags


@inline_kernel
def strip_markup(
    chars: CharArray,
    char_count: int,
    content_flags: int,
    tables: UnicodeTables,
    include_hidden: bool,
) -> tuple[int, int, bool]:
    """Strip markup in place; return the new count and content flags, and whether text is hidden.

    This runs after normalization, so "&amp;" in full-width or split letters is still an entity.
    """
    if not content_flags & HAS_MARKUP:
        return char_count, content_flags, False
    has_hidden_text = False
    has_full_tables = unicode_tables.has_markup_tables(tables)
    has_tags = has_delimiter(content_flags, ord("<")) or has_delimiter(content_flags, ord("["))
    if has_full_tables and has_tags:
        has_hidden_text = _erase_tags(chars, char_count, tables.symbols, include_hidden)
    if has_tags or has_delimiter(content_flags, ord("&")):
        char_count = _decode_entities(chars, char_count, tables, not has_full_tables)
        for index in range(char_count):
            content_flags |= 1 << chars[index].kind  # An entity can decode to any kind.
    for delimiter, condition in _EMPHASIS_DELIMITERS:
        if (
            has_full_tables
            and has_delimiter(content_flags, delimiter)
            and _erase_emphasis(chars, char_count, delimiter, condition)
        ):
            char_count = compact_chars(chars, char_count)
    return char_count, content_flags, has_hidden_text


@inline_kernel
def _decode_entities(
    chars: CharArray, char_count: int, tables: UnicodeTables, strip_plain_tags: bool
) -> int:
    """Decode entities and remove erased characters; return the new count.

    This is safe in place, because no replacement is longer than the markup that it replaces.
    """
    output_count = 0
    index = 0
    while index < char_count:
        code = chars[index].code
        source_start = chars[index].source_start
        stop = index + 1
        if code == ord("&"):
            code, stop = _parse_entity(chars, index, char_count, tables.symbols)
        elif code == ord("<") and strip_plain_tags:
            tag = _parse_plain_tag(chars, index, char_count, tables.symbols)
            stop = tag.stop
            if tag.flags == unicode_tables.INLINE_TAG:
                code = unicode_tables.ZERO_WIDTH_SPACE
            elif tag.flags == unicode_tables.BLOCK_TAG:
                code = _SPACE
                output_count = append_char(
                    chars, output_count, code, source_start, source_start + 1, tables
                )
                for link_index in range(tag.link_start, tag.link_stop):
                    chars[output_count] = chars[link_index]
                    output_count += 1
        if stop > index + 1 or code == _SPACE:
            source_stop = chars[stop - 1].source_stop
            output_count = append_char(chars, output_count, code, source_start, source_stop, tables)
        elif chars[index].kind != char_kind.INVISIBLE:
            chars[output_count] = chars[index]
            output_count += 1
        index = stop
    return output_count


@inline_kernel
def _parse_entity(
    chars: CharArray, start: int, char_count: int, symbols: FilteredTable
) -> tuple[int, int]:
    """Return the code point and stop index of the entity at `start`; if invalid, of the "&"."""
    is_numeric = get_code(chars, start + 1, char_count) == ord("#")
    key, stop = scan_name(chars, start + 1 + is_numeric, char_count, hashing.ENTITY_SEED)
    if get_code(chars, stop, char_count) != ord(";") or stop < start + 3:
        return ord("&"), start + 1
    code = _parse_code_point(chars, start + 2, stop) if is_numeric else find_filtered(symbols, key)
    return (ord("&"), start + 1) if code == NOT_FOUND else (code, stop + 1)


@inline_kernel
def _parse_code_point(chars: CharArray, start: int, stop: int) -> int:
    """Parse a decimal or "x"-prefixed hexadecimal code point; return `NOT_FOUND` if invalid."""
    radix = 16 if chars[start].code == ord("x") else 10
    value = 0
    for index in range(start + (radix == 16), stop):
        code = chars[index].code
        digit = code - ord("0") if code <= ord("9") else code - ord("a") + 10
        value = value * radix + digit
        if not 0 <= digit < radix or value >= unicode_tables.CODE_POINT_COUNT:
            return NOT_FOUND
    return value


@inline_kernel
def _erase_tags(
    chars: CharArray, char_count: int, symbols: FilteredTable, include_hidden: bool
) -> bool:
    """Erase tags, comments and Markdown link syntax; return whether the post has hidden text."""
    index = 0
    has_hidden_text = False
    bracket_index = -1
    # No search for a closing delimiter starts before the previous one stopped, so time is linear.
    hidden_stop = 0
    link_end = 0
    while index < char_count:
        code = chars[index].code
        stop = index + 1
        if code == ord("<") and has_sequence_at(chars, index, char_count, _COMMENT_OPEN):
            stop = index + len(_COMMENT_OPEN)
            has_hidden_text = True
            if index >= hidden_stop:
                hidden_stop = _erase_comment_close(chars, index, char_count)
            erase_chars(chars, index, stop, include_hidden)
        elif code == ord("<") or code == ord("["):
            bracket_index = index if code == ord("[") else bracket_index
            tag = _erase_tag(chars, index, char_count, symbols, include_hidden)
            stop = tag.stop
            has_hidden_text |= tag.has_hidden_text
            if tag.hides_content and index >= hidden_stop:
                hidden_stop = _find_element_stop(chars, stop, char_count, code, tag.name_key)
        elif (
            code == ord("]") and get_code(chars, stop, char_count) == ord("(") and index >= link_end
        ):
            link_end = _find_char(chars, index, char_count, ord(")"))
            has_open_bracket = get_code(chars, bracket_index, char_count) == ord("[")
            if has_open_bracket and _is_markdown_link(chars, index, link_end, char_count):
                stop = link_end + 1
                has_hidden_text |= _erase_markdown_link(
                    chars, bracket_index, index, stop, char_count, include_hidden
                )
        if hidden_stop > index and not include_hidden:
            stop = max(stop, hidden_stop)
            erase_chars(chars, index, stop, False)
        index = stop
    return has_hidden_text


@inline_kernel
def _find_char(chars: CharArray, index: int, limit: int, code: int) -> int:
    """Return the index of the first `code` in `chars[index:limit]`, or at least `limit` if none."""
    while index < limit and chars[index].code != code:
        index += 1
    return index


@inline_kernel
def _erase_comment_close(chars: CharArray, start: int, char_count: int) -> int:
    """Erase the "-->" of the comment at `start`; return the comment's stop index."""
    for index in range(start + 2, char_count):
        if has_sequence_at(chars, index, char_count, _COMMENT_CLOSE):
            erase_chars(chars, index, index + len(_COMMENT_CLOSE), True)
            return index + len(_COMMENT_CLOSE)
    return char_count


@inline_kernel
def _parse_tag_name(chars: CharArray, start: int, char_count: int) -> tuple[Key, int, int]:
    """Return the key, start index and stop index of the name of the tag at `start`."""
    name_start = start + 1 + (get_code(chars, start + 1, char_count) == _SLASH)
    seed = hashing.HTML_TAG_SEED if chars[start].code == ord("<") else hashing.BBCODE_TAG_SEED
    name_key, name_stop = scan_name(chars, name_start, char_count, seed)
    return name_key, name_start, name_stop


@inline_kernel
def _find_element_stop(
    chars: CharArray, content_start: int, char_count: int, open_delimiter: int, name_key: Key
) -> int:
    """Return the stop index of the matching closing tag, or `char_count` if there is none."""
    depth = 1
    for index in range(content_start, char_count):
        if chars[index].code == open_delimiter:
            other_key, name_start, name_stop = _parse_tag_name(chars, index, char_count)
            if other_key == name_key:
                depth += 1 if name_start == index + 1 else -1
                if not depth:
                    return min(name_stop + 1, char_count)
    return char_count


@inline_kernel
def _erase_tag(
    chars: CharArray, start: int, char_count: int, symbols: FilteredTable, include_hidden: bool
) -> _ErasedTag:
    """Erase the HTML or BBCode tag at `start`. Text that is not a tag is left unchanged."""
    is_html = chars[start].code == ord("<")
    close_delimiter = ord(">") if is_html else ord("]")
    name_key, name_start, name_stop = _parse_tag_name(chars, start, char_count)
    next_code = get_code(chars, name_stop, char_count)
    is_name_complete = next_code in (close_delimiter, _SPACE, _SLASH) or (
        next_code == _EQUALS and not is_html
    )
    tag_entry = find_filtered(symbols, name_key) if is_name_complete else NOT_FOUND
    if tag_entry == NOT_FOUND:
        if next_code == close_delimiter and _is_word_splitting_tag(
            chars, start, name_start, name_stop, char_count
        ):
            erase_chars(chars, start, name_stop + 1, False)
            return _ErasedTag(name_key, name_stop + 1, False, False)
        starts_with_letter = get_kind(chars, name_start, char_count) == char_kind.LATIN
        is_tag_like = is_html and (starts_with_letter or next_code in (ord("!"), ord("?")))
        if not is_tag_like or has_sequence_at(chars, name_stop, char_count, SCHEME_SEPARATOR):
            return _ErasedTag(name_key, start + 1, False, False)
    elif (
        not is_html
        and next_code == close_delimiter
        and get_code(chars, name_stop + 1, char_count) == ord("(")
    ):
        return _ErasedTag(name_key, start + 1, False, False)  # The text of a Markdown link.
    # In "[url=…]", the tag name is also an attribute name.
    attributes_start = name_start if next_code == _EQUALS else name_stop
    stop, attribute_flags = _scan_attributes(
        chars, attributes_start, char_count, close_delimiter, symbols
    )
    if attribute_flags & _UNCLOSED or (attribute_flags & _HAS_BARE_WORD and not is_html):
        return _ErasedTag(name_key, stop, False, False)
    is_prose = tag_entry == NOT_FOUND or attribute_flags & _HAS_BARE_WORD != 0
    tag_flags = max(tag_entry, 0)
    hides_content = (attribute_flags & _HIDES_CONTENT or tag_flags & unicode_tables.HIDING_TAG) != 0
    hides_content &= name_start == start + 1 and not tag_flags & unicode_tables.VOID_TAG
    has_hidden_text = is_prose or hides_content or attribute_flags & _HAS_TEXT_VALUE != 0
    if not (is_prose and include_hidden):
        insert_space = tag_flags & unicode_tables.BLOCK_TAG != 0 or hides_content
        has_hidden_text |= _erase_tag_syntax(
            chars, start, attributes_start, stop, symbols, insert_space, include_hidden
        )
    return _ErasedTag(name_key, stop, hides_content, has_hidden_text)


@inline_kernel
def _is_word_splitting_tag(
    chars: CharArray, start: int, name_start: int, name_stop: int, char_count: int
) -> bool:
    """Return whether the unknown tag at `start` only splits a word, as in "id</n>iot"."""
    return (
        0 < name_stop - name_start <= _MAX_SPLITTING_TAG_LENGTH
        and chars[name_start].kind == char_kind.LATIN
        and (
            is_alphanumeric(chars, start - 1, char_count)
            or get_kind(chars, start - 1, char_count) == char_kind.INVISIBLE
        )
        and (
            is_alphanumeric(chars, name_stop + 1, char_count)
            or get_code(chars, name_stop + 1, char_count) == chars[start].code
        )
    )


@inline_kernel
def _get_open_delimiter(close_delimiter: int) -> int:
    """Return "<" for ">" and "[" for "]": both pairs are two code points apart."""
    return close_delimiter - 2


@inline_kernel
def _parse_attribute(
    chars: CharArray, index: int, limit: int, close_delimiter: int, symbols: FilteredTable
) -> _Attribute:
    """Parse the next attribute at or after `index`. A missing value has an empty range."""
    open_delimiter = _get_open_delimiter(close_delimiter)
    while get_code(chars, index, limit) in (_SPACE, _SLASH):
        index += 1
    name_key = hashing.ATTRIBUTE_SEED
    stop = index
    while stop < limit and chars[stop].code not in (
        _SPACE,
        _EQUALS,
        open_delimiter,
        close_delimiter,
    ):
        name_key = extend_hash(name_key, chars[stop].code)
        stop += 1
    role = find_filtered(symbols, name_key)
    equals_index = stop + (get_code(chars, stop, limit) == _SPACE)
    if get_code(chars, equals_index, limit) != _EQUALS:
        return _Attribute(role, stop, stop, stop)
    value_start = equals_index + 1 + (get_code(chars, equals_index + 1, limit) == _SPACE)
    if get_code(chars, value_start, limit) in _QUOTES:
        stop = _find_char(chars, value_start + 1, limit, chars[value_start].code)
        if stop < limit:
            return _Attribute(role, value_start + 1, stop, stop + 1)
    stop = value_start
    while stop < limit and chars[stop].code not in (_SPACE, open_delimiter, close_delimiter):
        stop += 1
    return _Attribute(role, value_start, stop, stop)


@inline_kernel
def _scan_attributes(
    chars: CharArray, start: int, char_count: int, close_delimiter: int, symbols: FilteredTable
) -> tuple[int, int]:
    """Scan the attributes from `start`; return the tag's stop index and the attribute flags."""
    open_delimiter = _get_open_delimiter(close_delimiter)
    flags = 0
    index = start
    while (
        index < char_count
        and chars[index].code != close_delimiter
        and chars[index].code != open_delimiter
    ):
        attribute = _parse_attribute(chars, index, char_count, close_delimiter, symbols)
        index = attribute.stop
        has_no_value = attribute.value_start == attribute.value_stop
        flags |= _HAS_BARE_WORD * (attribute.role == NOT_FOUND and has_no_value)
        flags |= _HAS_TEXT_VALUE * _has_text_value(chars, attribute)
        flags |= _HIDES_CONTENT * (attribute.role == unicode_tables.HIDING_ATTRIBUTE)
    if get_code(chars, index, char_count) != close_delimiter:
        return index, _UNCLOSED
    return index + 1, flags | _HIDES_CONTENT * _has_hiding_style(chars, start, index, symbols)


@inline_kernel
def _has_text_value(chars: CharArray, attribute: _Attribute) -> bool:
    """Return whether the value may be natural language, unlike "color: red" or "nofollow"."""
    stop = attribute.value_stop
    if attribute.role != unicode_tables.STYLING_ATTRIBUTE:
        return attribute.role != unicode_tables.LINK_ATTRIBUTE and stop > attribute.value_start
    for index in range(attribute.value_start, stop):
        code = chars[index].code
        if code > 127 or (code == _SPACE and is_alphanumeric(chars, index - 1, stop)):
            return True
    return False


@inline_kernel
def _has_hiding_style(chars: CharArray, index: int, stop: int, symbols: FilteredTable) -> bool:
    """Return whether `chars[index:stop]` has a style like "display:none" or "left:-9999px"."""
    property_key = hashing.STYLE_SEED
    while index < stop:
        prefix_key = extend_hash(property_key, ord(":"))
        declaration_key, name_stop = scan_name(chars, index, stop, prefix_key)
        if name_stop > index:
            if chars[index].code == ord("-") and name_stop - index > len("-99px"):
                declaration_key = extend_hash(prefix_key, ord("-"))
            is_fraction = get_code(chars, name_stop, stop) == ord(".")
            is_fraction &= ord("1") <= get_code(chars, name_stop + 1, stop) <= ord("9")
            if not is_fraction and has_filtered_key(symbols, declaration_key):
                return True
            property_key, _ = scan_name(chars, index, stop, hashing.STYLE_SEED)
        index = max(name_stop, index + 1)
    return False


@inline_kernel
def _erase_tag_syntax(
    chars: CharArray,
    start: int,
    attributes_start: int,
    stop: int,
    symbols: FilteredTable,
    insert_space: bool,
    include_hidden: bool,
) -> bool:
    """Erase the tag `chars[start:stop]`, except for the attribute values that count as text.

    Return whether part of a URL is hidden.
    """
    close_delimiter = get_code(chars, stop - 1, stop)
    has_hidden_text = False
    is_inside_word = is_alphanumeric(chars, start - 1, stop) and not insert_space
    erase_start = start
    index = attributes_start
    while index < stop - 1:
        attribute = _parse_attribute(chars, index, stop, close_delimiter, symbols)
        index = attribute.stop
        value_start = attribute.value_start
        value_stop = attribute.value_stop
        if attribute.role == unicode_tables.LINK_ATTRIBUTE:
            visible_stop = (
                value_start if is_inside_word else _find_origin_stop(chars, value_start, value_stop)
            )
            has_hidden_text |= visible_stop < value_stop
            value_stop = value_stop if include_hidden else visible_stop
        elif not (include_hidden and _has_text_value(chars, attribute)):
            continue
        if value_stop > value_start:
            erase_chars(chars, erase_start, value_start, True)
            erase_start = value_stop
            insert_space = True
    erase_chars(chars, erase_start, stop, insert_space)
    return has_hidden_text


@inline_kernel
def _find_origin_stop(chars: CharArray, start: int, stop: int) -> int:
    """Return the stop index of "https://host" in a URL, or `start` if the URL has no scheme.

    The origin counts as visible because the link leads there; the rest is never displayed.
    """
    _, index = scan_name(chars, start, stop, hashing.WORD_SEED)
    if not has_sequence_at(chars, index, stop, SCHEME_SEPARATOR):
        return start
    index += len(SCHEME_SEPARATOR)
    while (
        is_alphanumeric(chars, index, stop)
        or get_code(chars, index, stop) in _AUTHORITY_PUNCTUATION
    ):
        index += 1
    return index


@inline_kernel
def _is_markdown_link(chars: CharArray, text_end: int, link_end: int, char_count: int) -> bool:
    """Return whether a URL and optional title fill "](" at `text_end` to ")" at `link_end`."""
    space_index = _find_char(chars, text_end + 3, link_end, _SPACE)
    return link_end < char_count and (
        space_index >= link_end - 1 or chars[space_index + 1].code in _QUOTES
    )


@inline_kernel
def _erase_markdown_link(
    chars: CharArray, start: int, text_end: int, stop: int, char_count: int, include_hidden: bool
) -> bool:
    """Erase the syntax of "[text](url)" or "![text](url)"; return whether it has hidden text."""
    is_image = get_code(chars, start - 1, char_count) == ord("!")
    url_start = text_end + 2
    is_inside_word = is_alphanumeric(chars, text_end - 1, char_count) and is_alphanumeric(
        chars, stop, char_count
    )
    visible_stop = url_start if is_inside_word else _find_origin_stop(chars, url_start, stop - 1)
    url_stop = stop - 1 if include_hidden else visible_stop
    text_start = text_end if is_image and not include_hidden else start + 1
    erase_chars(chars, start - is_image, text_start, False)
    erase_chars(chars, text_end, url_start, url_stop > url_start)
    erase_chars(chars, url_stop, stop, url_stop > url_start)
    return is_image or visible_stop < stop - 1


@inline_kernel
def _erase_emphasis(chars: CharArray, char_count: int, delimiter: int, condition: int) -> bool:
    """Erase paired sequences of `delimiter`; return whether there were any.

    "id**i**ot" has a pair, and "f**k this sh**" has none.
    """
    index = 0
    opening_start = 0
    opening_length = 0
    opens_at_boundary = False
    is_paired = False
    has_letters = False
    has_erased = False
    while index < char_count:
        stop = index
        while get_code(chars, stop, char_count) == delimiter:
            stop += 1
        if stop == index:
            kind = chars[index].kind
            has_letters |= is_alphanumeric(chars, index, char_count) and kind != char_kind.DIGIT
            if kind == char_kind.SPACE and (is_paired or not opens_at_boundary):
                opening_length = 0
            index += 1
            continue
        precedes_word = is_alphanumeric(chars, stop, char_count)
        meets_condition = condition == _ALWAYS or opening_length > 1
        meets_condition |= condition == _IF_DOUBLED_OR_AT_BOUNDARY and (
            opens_at_boundary or not precedes_word
        )
        is_paired = (
            meets_condition
            and has_letters
            and stop - index == opening_length
            and chars[index - 1].kind != char_kind.SPACE
        )
        if is_paired:
            erase_chars(chars, opening_start, opening_start + opening_length, False)
            erase_chars(chars, index, stop, False)
            has_erased = True
        else:
            opening_start = index
            opening_length = stop - index
            opens_at_boundary = precedes_word and not is_alphanumeric(chars, index - 1, char_count)
        index = stop
        has_letters = False
    return has_erased


@inline_kernel
def _parse_plain_tag(
    chars: CharArray, start: int, char_count: int, symbols: FilteredTable
) -> _PlainTag:
    """Parse a known HTML tag at `start` whose attribute values are all quoted.

    This is the only tag syntax that the tables of model file format 1 support.
    """
    invalid_tag = _PlainTag(NOT_FOUND, start + 1, 0, 0)
    name_key, _, stop = _parse_tag_name(chars, start, char_count)
    tag_flags = find_filtered(symbols, name_key)
    link_start = 0
    link_stop = 0
    while tag_flags != NOT_FOUND and get_code(chars, stop, char_count) == _SPACE:
        attribute_start = stop + 1
        _, stop = scan_name(chars, attribute_start, char_count, hashing.HTML_TAG_SEED)
        if stop == attribute_start:
            break
        quote = get_code(chars, stop + 1, char_count)
        if get_code(chars, stop, char_count) != _EQUALS or quote not in _QUOTES:
            return invalid_tag
        value_start = stop + 2
        stop = value_start
        while stop < char_count and chars[stop].code != quote and chars[stop].code != ord("<"):
            stop += 1
        if get_code(chars, stop, char_count) != quote:
            return invalid_tag
        if has_sequence_at(chars, attribute_start, char_count, _HREF):
            link_start = value_start
            link_stop = stop
        stop += 1
    stop += get_code(chars, stop, char_count) == _SLASH
    if tag_flags == NOT_FOUND or get_code(chars, stop, char_count) != ord(">"):
        return invalid_tag
    return _PlainTag(tag_flags, stop + 1, link_start, link_stop)
