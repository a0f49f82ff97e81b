"""This module tells a connection's protocol from its first bytes. It does no I/O."""

import contextlib
import enum
import functools
import re
import ssl

MAX_OPENING = 64 << 10

_HANDSHAKE = b"\x16\x03"
# This pattern is wide, because whatever some web server takes for a request must be checked as one.
_METHOD = rb"\s*+[!#-'*+.^-`|~\w-]{1,24}+"
_REQUEST_LINE = re.compile(_METHOD + rb"[^\S\n][^\n]*HTTP/")
_UNFINISHED_LINE = re.compile(rb"\s*+|" + _METHOD + rb"([^\S\n][^\n\0]*+)?")
_VERBS = (b"GET", b"HEAD", b"POST", b"PUT", b"PATCH", b"DELETE", b"OPTIONS", b"CONNECT", b"TRACE")


class Protocol(enum.Enum):
    TLS = "TLS"
    HTTP = "HTTP"
    OTHER = "other"


def classify(opening: bytes) -> Protocol | None:
    """Return None until there are enough bytes to tell."""
    if opening[:2] in (_HANDSHAKE, _HANDSHAKE[:1]):
        return Protocol.TLS if server_name(opening) is not None else None
    if _REQUEST_LINE.match(opening):
        return Protocol.HTTP
    return None if _UNFINISHED_LINE.fullmatch(opening) else Protocol.OTHER


def may_be_whole(opening: bytes) -> bool:
    """Say whether bytes that `classify` cannot place may be a whole message of another protocol."""
    if opening[:1] == _HANDSHAKE[:1]:
        return False
    word = opening.lstrip()[:7].upper()
    return not any(verb.startswith(word) or word.startswith(verb) for verb in _VERBS)


def server_name(hello: bytes) -> str | None:
    """Return the name in a ClientHello: "" if it has none, and None if it is not whole yet.

    Raises ValueError if it is not a ClientHello.
    """
    incoming = ssl.MemoryBIO()
    incoming.write(hello)
    reader = _hello_reader().wrap_bio(incoming, ssl.MemoryBIO(), server_side=True)
    try:
        reader.do_handshake()
    except ssl.SSLWantReadError:
        return None
    except ssl.SSLError:  # The handshake stops after the name, for lack of a certificate.
        with contextlib.suppress(AttributeError):
            return str(reader.asked_for or "")  # type: ignore[attr-defined]
    raise ValueError("its TLS ClientHello cannot be read")


@functools.cache
def _hello_reader() -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.sni_callback = lambda reader, name, _: setattr(reader, "asked_for", name)
    return context
