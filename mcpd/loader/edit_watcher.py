"""Asks for a refresh when the user saves a unit, the settings or a secret's file."""

import contextlib
from pathlib import Path

import inotify_simple
import structlog
import trio
from inotify_simple import flags

from mcpd.base.symlinks import real
from mcpd.loader.reloader import Reloader
from mcpd.loader.snapshot import Snapshot, editable_files

_EVENTS = flags.CLOSE_WRITE | flags.CREATE | flags.DELETE | flags.MOVED_FROM | flags.MOVED_TO
_SAVE_DURATION = 0.2  # An editor saves in steps, with no file or half of one in between.

log = structlog.get_logger()


async def watch_edits(reloader: Reloader) -> None:
    try:
        inotify = inotify_simple.INotify(nonblocking=True)
    except OSError as error:
        log.warning("edits will apply only at a connection or `mcpd reload`", cause=error.strerror)
        return
    with inotify:
        watched: set[Path] = set()
        while True:
            before = watched
            watched = await trio.to_thread.run_sync(
                _watch_folders, inotify, reloader.snapshot, abandon_on_cancel=True
            )
            if watched <= before:  # An edit in a new folder may have come before its watch.
                await trio.lowlevel.wait_readable(inotify)
                await trio.sleep(_SAVE_DURATION)
                inotify.read(timeout=0)
            await reloader.refresh()


def _watch_folders(inotify: inotify_simple.INotify, snapshot: Snapshot) -> set[Path]:
    """Watch the folder of each file, and the folder that it leads to if it is a link."""
    paths = snapshot.system.paths
    folders = {paths.units}
    for file in editable_files(paths, snapshot):
        folders |= {file.parent, real(file).parent}
    for folder in folders:
        with contextlib.suppress(OSError):
            inotify.add_watch(folder, _EVENTS)
    return folders
