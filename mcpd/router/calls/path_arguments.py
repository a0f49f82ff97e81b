"""Finds the paths in a call's arguments that its server cannot see. Only whole strings count."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote

from msgspec import Raw

from mcpd.confine.known import is_key_file
from mcpd.confine.plan import SandboxPlan
from mcpd.protocol.messages import get

# Every call pays for this search. JSON may have a backslash before a slash.
may_hold_paths = re.compile(rb'"(?:~?\\?/|file:)').search

_FILE_URI = re.compile(r"file://(?:localhost)?(/.*)")
_MAX_LENGTH = 4095
_MAX_PATHS = 64  # The server's own use of any others still causes a question.


def unseen_paths(arguments: Raw, plan: SandboxPlan, user: Path) -> list[Path]:
    """Return those that may exist outside. No slow disk is read, so other calls do not wait."""
    unseen: dict[Path, None] = {}
    for text in _strings(get({"arguments": arguments}, "arguments", object)):
        path = _path_in(text, user)
        if path is None or (plan.shows(path) and not is_key_file(path)):
            continue
        unseen[path] = None
        if len(unseen) == _MAX_PATHS:
            break
    tops = os.listdir("/") if unseen else []
    return [path for path in unseen if len(path.parts) > 1 and path.parts[1] in tops]


def _strings(value: object) -> Iterator[str]:
    ahead = [value]
    while ahead:
        match ahead.pop():
            case str(text):
                yield text
            case list(items):
                ahead += reversed(items)
            case dict(members):
                ahead += reversed(members.values())


def _path_in(text: str, user: Path) -> Path | None:
    if len(text) > _MAX_LENGTH:
        return None
    uri = _FILE_URI.fullmatch(text)
    if uri:
        text = unquote(uri[1])
    elif text.startswith("~/"):
        text = f"{user}{text[1:]}"
    if not (text.startswith("/") and text.isprintable()) or text.startswith("//"):
        return None
    return Path(os.path.normpath(text))
