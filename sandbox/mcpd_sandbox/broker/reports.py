"""Reports a sandbox's refusals to the owner, and holds the calls that the owner could yet allow.

A held call gets no answer, so its thread waits. When the owner resumes it, the broker handles it
again from the start. If it is refused again for the same thing, that refusal is final.
"""

import contextlib
import marshal
import socket
import time
from collections.abc import Callable

from mcpd_sandbox.broker.notices import Notice
from mcpd_sandbox.broker.rules import Reason

_MAX_REPORTS = 500  # in each period
_PERIOD = 10  # seconds, within which a refusal is not reported twice
_MAX_HELD = 256
_GRANTABLE = Reason.NOT_GRANTED, Reason.READ_ONLY

Key = tuple[str, str, str]  # the operation, the path and the reason's value


class Held(Exception):
    """The call is to wait for the owner."""

    def __init__(self, key: Key) -> None:
        super().__init__(key)
        self.key = key


class Reports:
    def __init__(self, channel: socket.socket) -> None:
        self.holds = False
        self._channel = channel
        self._reported: set[Key] = set()
        self._held: dict[Key, list[Notice]] = {}
        self._resumed: Key | None = None
        self._period_start = 0.0
        self._count = 0  # of the reports in this period

    def report(self, operation: str, path: str, reason: Reason) -> None:
        """Raises Held, in which case the caller must pass the call to `hold`."""
        key = operation, path, reason.value
        if key == self._resumed:
            return
        can_hold = self.holds and reason in _GRANTABLE and self._has_room()
        if key in self._held:
            if can_hold:
                raise Held(key)
            return
        now = time.monotonic()
        if now - self._period_start > _PERIOD:
            self._period_start = now
            self._reported.clear()
            self._count = 0
        if key in self._reported or self._count >= _MAX_REPORTS:
            return
        self._reported.add(key)
        self._count += 1
        with contextlib.suppress(OSError):  # an owner that falls behind must not stall the broker
            self._channel.send(marshal.dumps(("refusal", *key, can_hold)), socket.MSG_DONTWAIT)
            if can_hold:
                raise Held(key)

    def hold(self, key: Key, notice: Notice) -> None:
        notice.close()
        self._held.setdefault(key, []).append(notice)

    def resume(self, key: Key, handle: Callable[[Notice], None]) -> None:
        """Handle the calls that were held for this refusal."""
        self._resumed = key
        for notice in self._held.pop(key, []):
            handle(notice)
        self._resumed = None
        self._reported.discard(key)  # The owner may answer the next attempt differently.

    def _has_room(self) -> bool:
        return sum(map(len, self._held.values())) < _MAX_HELD
