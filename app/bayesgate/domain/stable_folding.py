"""Case folding and normalization that give the results of Unicode 17 on every interpreter.

Unicode never changes how an assigned character folds, but it assigns new ones. A newer interpreter
therefore gives the same results if the characters added after version 17 are left as they are.
"""

import functools
import re
import unicodedata
from collections.abc import Callable
from pathlib import Path

_UNICODE_VERSION = "17.0.0"
_UNASSIGNED_RANGES_PATH = Path(__file__).with_name("unicode_17_unassigned.txt")


def apply_stable_folding(fold_text: Callable[[str], str], text: str) -> str:
    """Apply `fold_text` to the parts of `text` between characters that Unicode 17 lacks."""
    if unicodedata.unidata_version == _UNICODE_VERSION:
        return fold_text(text)
    parts = _compile_new_character_pattern().split(text)
    parts[::2] = map(fold_text, parts[::2])
    return "".join(parts)


@functools.cache
def _compile_new_character_pattern() -> re.Pattern[str]:
    """Return a pattern that captures one code point that is unassigned in Unicode 17."""
    ranges = (bounds.split("..") for bounds in _UNASSIGNED_RANGES_PATH.read_text().split())
    members = "".join(rf"\U{first:0>8}-\U{last:0>8}" for first, last in ranges)
    return re.compile(f"([{members}])")
