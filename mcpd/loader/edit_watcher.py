"""Notices when the user saves a unit, the settings or a secret's file."""

import contextlib
from collections.abc import Callable, Iterable
from pathlib import Path

import inotify_simple
import structlog
import trio
from inotify_simple import flags

from mcpd.base.symlinks import real

_EVENTS = flags.CLOSE_WRITE | flags.CREATE | flags.DELETE | flags.MOVED_FROM | flags.MOVED_TO
_SETTLE = 0.2  # an editor's save is several steps, with no file or half of one in between

log = structlog.get_logger()


async def watch(files: Callable[[], Iterable[Path]], on_edit: Callable[[], None]) -> None:
    """Watch the folders of these files, and of whatever they are links to."""
    try:
        inotify = inotify_simple.INotify(nonblocking=True)
    except OSError as error:
        log.warning("edits will apply only at a connection or `mcpd reload`", cause=error.strerror)
        return
    with inotify:
        while True:
            for folder in {path.parent for file in files() for path in (file, real(file))}:
                with contextlib.suppress(OSError):
                    inotify.add_watch(folder, _EVENTS)
            await trio.lowlevel.wait_readable(inotify)
            await trio.sleep(_SETTLE)
            inotify.read(timeout=0)
            on_edit()
