"""Lets the user answer requests with one key, in a command that stays open at a terminal."""

import contextlib
import os
import select
import termios
import time
import tty
from collections.abc import Iterator

from mcpd.base.errors import McpdError
from mcpd.base.paths import Paths
from mcpd.cli.output import requests
from mcpd.manage import daemon_control
from mcpd.protocol.control import WaitingRequest

POLL_INTERVAL = 0.5  # While polls come, the daemon lets calls wait for this terminal.


@contextlib.contextmanager
def single_keys() -> Iterator[None]:
    """Have the terminal pass on each key at once."""
    before = termios.tcgetattr(0)
    try:
        tty.setcbreak(0)
        yield
    finally:
        termios.tcsetattr(0, termios.TCSAFLUSH, before)


class Answering:
    """Follows the queue, and offers one request at a time. Standard input must be a terminal."""

    def __init__(self, paths: Paths, unit: str | None = None) -> None:
        self.request: WaitingRequest | None = None
        self.message = ""  # It says what became of the last answer.
        self._paths = paths
        self._unit = unit

    def lines(self, *, may_allow: bool = True) -> list[str]:
        if self.request is None:
            return []
        answers = self.request.answers if may_allow else ["no"]
        keys = ", ".join(f"{answer[0]} for {answer}" for answer in answers)
        return [*requests.lines(self.request), f"Press {keys}, or q to quit."]

    def wait(self, timeout: float, *, may_allow: bool = True) -> bool:
        """Wait until there is something new to show. Return False if the user quits."""
        deadline = time.monotonic() + timeout
        while not self._poll():
            time_left = deadline - time.monotonic()
            if time_left <= 0:
                break
            if select.select([0], [], [], min(time_left, POLL_INTERVAL))[0]:
                key = os.read(0, 1)
                if key in (b"q", b""):
                    return False
                if may_allow or key == b"n":
                    self._answer(key)
        return True

    def _poll(self) -> bool:
        """Return whether another request is now on offer."""
        try:
            waiting = daemon_control.waiting_requests(self._paths, self._unit, is_watching=True)
        except (McpdError, ConnectionError):
            waiting = []
        # A request stays on offer until it has gone, so a key never answers one that just came.
        if self.request and any(each.id == self.request.id for each in waiting):
            return False
        before = self.request
        self.request = max(waiting, key=lambda each: each.is_blocking, default=None)
        if self.request:
            termios.tcflush(0, termios.TCIFLUSH)  # Earlier keys were not meant for this request.
        return self.request is not before

    def _answer(self, key: bytes) -> None:
        request = self.request
        if request is None:
            return
        answer = {each[0].encode(): each for each in request.answers}.get(key)
        if answer is None:
            return
        try:
            answered = daemon_control.answer(self._paths, request.unit, [request.id], answer)
        except (McpdError, ConnectionError) as error:
            self.message = str(error)
        else:
            self.message = requests.outcome(answered[0]) if answered else "It was answered already."
