"""Generation and hashing of API key secrets."""

import hashlib
import re
import secrets
import string

# WordPress rejects an Akismet key of any other length. The key may be sent in a host name, which
# is case-insensitive, so the alphabet is lowercase.
_SHORT_SECRET_LENGTH = 12
_SHORT_SECRET_ALPHABET = string.ascii_lowercase + string.digits
_SHORT_SECRET_PATTERN = re.compile(f"[{_SHORT_SECRET_ALPHABET}]{{{_SHORT_SECRET_LENGTH}}}".encode())


def generate_secret() -> str:
    """Return a random 256-bit secret. The `bg_` prefix lets secret scanners identify it."""
    return f"bg_{secrets.token_urlsafe(32)}"


def generate_short_secret() -> str:
    """Return a random 62-bit secret in the format of an Akismet key."""
    return "".join(secrets.choice(_SHORT_SECRET_ALPHABET) for _ in range(_SHORT_SECRET_LENGTH))


def is_short_secret(secret: bytes) -> bool:
    """Return whether `secret` has the format of an Akismet key."""
    return _SHORT_SECRET_PATTERN.fullmatch(secret) is not None


def hash_secret(secret: bytes) -> bytes:
    """Return the SHA-256 digest that is stored in place of `secret`.

    Secrets are random, so a slow password hash is unnecessary.
    """
    return hashlib.sha256(secret).digest()
