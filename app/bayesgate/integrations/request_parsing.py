"""Parsing of URL-encoded fields, and of API keys embedded in a request's URL."""

import re
from contextlib import suppress
from encodings import normalize_encoding
from encodings.aliases import aliases
from urllib.parse import unquote_to_bytes

from starlette.types import Scope

from bayesgate.api.headers import get_header
from bayesgate.domain.credentials import is_short_secret
from bayesgate.errors import UnauthenticatedError

_SUPPORTED_CODECS = frozenset(aliases.values())  # Excludes slow codecs such as punycode.


def get_secret_from_url(scope: Scope, path_prefix: str, standard_location: str) -> bytes:
    """Return the API key from `path_prefix`, or else from the first label of the Host header.

    `standard_location` describes where the protocol expects the key, for the error message.
    """
    if path_prefix:
        return path_prefix.encode()
    host_label = get_header(scope, b"host").partition(b".")[0].lower()
    if is_short_secret(host_label):
        return host_label
    raise UnauthenticatedError(
        "missing_key",
        f"Send a key in {standard_location}, or as the first segment of the path. "
        "A short key may also be the first label of the host.",
    )


class FormFieldParser:
    """Extracts the named fields. The others may contain personal data and are never decoded."""

    def __init__(self, *field_names: str) -> None:
        self._field_pattern = re.compile(f"&({'|'.join(field_names)})=([^&]+)".encode())

    def parse_fields(self, encoded_form: bytes) -> dict[bytes, bytes]:
        """Return the non-empty fields. For a repeated field the last value is used, as in PHP."""
        return {
            name: unquote_to_bytes(value.replace(b"+", b" "))
            for name, value in self._field_pattern.findall(b"&" + encoded_form)
        }


def decode_text(encoded_text: bytes, charset: bytes) -> str:
    """Decode `encoded_text` as UTF-8 if it is valid, or else with `charset`.

    Many clients send UTF-8 regardless of the charset that they declare.
    """
    try:
        return encoded_text.decode()
    except UnicodeDecodeError:
        charset_name = normalize_encoding(charset[:40].decode("ascii", "ignore").lower())
    if (codec := aliases.get(charset_name, charset_name)) in _SUPPORTED_CODECS:
        with suppress(LookupError):  # The codec is not a text encoding, or is unavailable.
            return encoded_text.decode(codec, "replace")
    return encoded_text.decode(errors="replace")
