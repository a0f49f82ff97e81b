"""This module is the only place that decides which certificate authorities are trusted.

They are those of the system, and those that the user adds. Certificates are passed as PEM text.
"""

import contextlib
import functools
import os
import re
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import ssl

# Distributions keep their bundle here. Python may have been built to look somewhere else.
_SYSTEM_BUNDLES = ("/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt")
_CERTIFICATE = re.compile(r"-----BEGIN CERTIFICATE-----[\sA-Za-z0-9+/=]+-----END CERTIFICATE-----")


@functools.lru_cache(1)
def verifying_context(added: str) -> "ssl.SSLContext":
    """Return the context for HTTP/1.1 to a real host. It is shared, so do not change it."""
    import ssl  # Commands that use no TLS start faster without this.

    # Without a bundle, OpenSSL's default folder of certificates applies.
    context = ssl.create_default_context(cadata=system_authorities() or None)
    if added:
        context.load_verify_locations(cadata=added)
    context.set_alpn_protocols(["http/1.1"])
    return context


@functools.cache
def unverified_context() -> "ssl.SSLContext":
    """Return a context only for localhost, where a secret may also go without TLS."""
    import ssl

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False
    context.verify_mode = ssl.CERT_NONE
    context.set_alpn_protocols(["http/1.1"])
    return context


def system_authorities() -> str:
    import ssl

    for bundle in (*_SYSTEM_BUNDLES, ssl.get_default_verify_paths().openssl_cafile):
        if os.path.exists(bundle):
            return read_certificates(bundle)
    return ""


def read_certificates(*files: str) -> str:
    """Return only the certificates, because such a file may also hold a private key."""
    found: list[str] = []
    for file in dict.fromkeys(files):
        with contextlib.suppress(OSError):  # A missing file adds no trust, and breaks nothing.
            found += _CERTIFICATE.findall(Path(file).expanduser().read_text(errors="replace"))
    return "".join(f"{block}\n" for block in dict.fromkeys(found))
