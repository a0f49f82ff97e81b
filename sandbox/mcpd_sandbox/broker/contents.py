"""Keys that only a file's content gives away."""

import os
import re

_PRIVATE_KEY = re.compile(rb"-----BEGIN [A-Z0-9 ]*PRIVATE KEY( BLOCK)?-----|PuTTY-User-Key-File-")
_BUNDLES = (".pem", ".key", ".json")  # a key may follow a certificate, or be a field
_BEGINNING = 256
_BUNDLE_BEGINNING = 16 << 10
_MAX_CONFIG = 1 << 20
_LOGIN_IN_URL = re.compile(rb"(https?://)[^/@\s]*@", re.IGNORECASE)
_LOGIN_SETTING = re.compile(
    rb"^[ \t]*(extraheader|helper|\w*(pass|password|token|secret))[ \t]*=.*\n?",
    re.IGNORECASE | re.MULTILINE,
)


def is_private_key(path: str, descriptor: int) -> bool:
    if path.endswith(_BUNDLES):
        return bool(_PRIVATE_KEY.search(os.pread(descriptor, _BUNDLE_BEGINNING, 0)))
    return bool(_PRIVATE_KEY.match(os.pread(descriptor, _BEGINNING, 0).lstrip()))


def without_logins(descriptor: int) -> bytes | None:
    """A git config file without its tokens, if it has any. Git cannot work without the rest."""
    content = os.pread(descriptor, _MAX_CONFIG, 0)
    clean = _LOGIN_SETTING.sub(b"", _LOGIN_IN_URL.sub(rb"\1", content))
    return clean if clean != content else None
