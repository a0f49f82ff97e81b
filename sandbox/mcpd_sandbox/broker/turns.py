"""Sandboxes that can write to the same folder take turns to change its entries.

The kernel renames by name. So one sandbox could put a link or a folder in a file's place, after
the broker had allowed another to rename that file. Sandboxes that share nothing never wait.
"""

import _thread

from mcpd_sandbox.broker.rules import prefixes

_lock = _thread.allocate_lock()
_queue: list["Turn"] = []


class Turn:
    """Entering waits for each earlier turn whose write grants overlap these."""

    def __init__(self, grants: tuple[str, ...]) -> None:
        self._grants = prefixes(grants)
        self._unfinished = _thread.allocate_lock()

    def __enter__(self) -> None:
        self._unfinished.acquire()
        with _lock:
            earlier = _queue.copy()
            _queue.append(self)
        for turn in earlier:
            if self._lies_in(turn) or turn._lies_in(self):
                with turn._unfinished:
                    pass

    def __exit__(self, *_: object) -> None:
        with _lock:
            _queue.remove(self)
        self._unfinished.release()

    def _lies_in(self, other: "Turn") -> bool:
        return any(grant.startswith(other._grants) for grant in self._grants)
