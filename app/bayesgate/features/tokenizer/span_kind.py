"""The kinds of span in a post, as bit flags. A code point with no flag is prose."""

import numpy as np

QUOTATION = 1 << 0
CODE = 1 << 1
SIGNATURE = 1 << 2
LINK = 1 << 3
MENTION = 1 << 4
BINARY = 1 << 5  # Base64 data, or an opaque id in a link.
SYNTAX = 1 << 6  # The delimiters of another span, such as ">" or "://".
STRUCTURED = 1 << 7  # Code or a signature that is not natural language.
REVERSED = 1 << 8  # Displayed from right to left.
# Set only for a whole post: it is displayed differently from its source, because of hidden
# markup, a right-to-left override or styled letters.
HIDDEN = 1 << 9

# The public names: None for prose, then one for each bit from QUOTATION to MENTION.
NAMES = (None, "quotation", "code", "signature", "link", "mention")
# Maps flags to the index in NAMES of their lowest bit, which is the outermost span.
_NAMED_FLAGS = [flags % BINARY for flags in range(HIDDEN)]
NAME_INDICES = np.array([(flags & -flags).bit_length() for flags in _NAMED_FLAGS])

# A variant selects the tokens of a post. Its low bits exclude span kinds, where excluding HIDDEN
# selects the post as displayed, and the bits from REQUIRED_SHIFT are kinds that a token must have.
REQUIRED_SHIFT = 16
WHOLE_VARIANT = BINARY | SYNTAX
OWN_VARIANT = WHOLE_VARIANT | QUOTATION  # The author's own text.
DEFAULT_VARIANTS = np.empty(0, np.int64)  # Selects OWN_VARIANT for every post of a batch.
