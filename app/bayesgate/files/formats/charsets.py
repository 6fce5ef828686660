"""Detects a file's character encoding."""

import codecs
from contextlib import suppress
from typing import BinaryIO

import chardet

from bayesgate.domain.text import quote_value
from bayesgate.errors import InvalidError, SetOptionRemedy

# Without this restriction, chardet misidentifies ordinary files as rarely used code pages.
_CANDIDATE_ENCODINGS = (
    *("utf-8", "utf-16", "gb18030", "big5", "cp932", "cp949", "cp874"),
    *(f"cp{code_page}" for code_page in range(1250, 1258)),
)
# One corrupt character eliminates the true encoding, and the other candidates score far below this.
_MIN_CONFIDENCE = 0.05
_NON_FILE_CODECS = ("idna", "punycode", "unicode-escape", "raw-unicode-escape", "utf-7")
_SAMPLE_BYTES = 65_536
_BLOCK_BYTES = 2**20


def resolve_encoding(name: str) -> str:
    """Return the canonical name of the encoding `name`, or raise `InvalidError`.

    Codecs that are transforms rather than file encodings, such as hex and punycode, are rejected.
    """
    with suppress(LookupError, ValueError):
        "".encode(name)  # Raises `LookupError` for a non-text codec.
        if (canonical_name := codecs.lookup(name).name) not in _NON_FILE_CODECS:
            return canonical_name
    detail = f"Unknown encoding {quote_value(name)}. Use a name such as utf-8, gb18030 or cp1252."
    raise InvalidError("unknown_encoding", detail, SetOptionRemedy("encoding"))


def detect_encoding(file: BinaryIO) -> str:
    """Return the encoding of `file`, or raise `InvalidError` if the confidence is too low."""
    sample = _sample_non_ascii_lines(file)
    if _is_mostly_utf8(sample):
        return "utf-8"
    detection = chardet.detect(sample, include_encodings=_CANDIDATE_ENCODINGS, compat_names=False)
    if detection["encoding"] is None or detection["confidence"] < _MIN_CONFIDENCE:
        detail = (
            "The file is not UTF-8, and its encoding cannot be detected: it has a corrupt "
            "character or too few non-ASCII characters. Save it as UTF-8, or specify its encoding, "
            "such as cp1252 (Western), gb18030 (Simplified Chinese) or cp950 (Traditional Chinese)."
        )
        raise InvalidError("bad_encoding", detail, SetOptionRemedy("encoding"))
    # Windows saves Big5 as cp950, which chardet reports under the name of the Hong Kong variant.
    return detection["encoding"].replace("big5hkscs", "cp950")


def build_decode_error(encoding: str) -> InvalidError:
    detail = f"The file cannot be decoded as {encoding}. Save it as UTF-8, or specify its encoding."
    return InvalidError("bad_encoding", detail, SetOptionRemedy("encoding"))


def _sample_non_ascii_lines(file: BinaryIO) -> bytes:
    """Return the first non-ASCII lines of `file`, scanning to its end if necessary."""
    file.seek(0)
    sample = b""
    while len(sample) < _SAMPLE_BYTES and (block := file.read(_BLOCK_BYTES)):
        block += file.readline(_BLOCK_BYTES)
        if not block.isascii():
            lines = block.splitlines(keepends=True)
            sample += b"".join(line for line in lines if not line.isascii())
    return sample


def _is_mostly_utf8(sample: bytes) -> bool:
    """Return whether `sample` has at least four valid non-ASCII characters per invalid byte.

    Back ends truncate text inside multi-byte characters. That must invalidate one row, not cause
    the whole file to be decoded as cp1252.
    """
    text = sample.decode("utf-8", "ignore")
    invalid_byte_count = len(sample) - len(text.encode())
    non_ascii_count = len(text) - len(text.encode("ascii", "ignore"))
    return 4 * invalid_byte_count <= non_ascii_count
