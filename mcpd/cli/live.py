"""`mcpd top`: what happened between two status reports, and the terminal that keeps showing it."""

import collections
import contextlib
import os
import select
import signal
import sys
import termios
import time
import tty
from collections.abc import Iterator

from mcpd.base.errors import McpdError
from mcpd.base.paths import Paths
from mcpd.cli import attention, figures, overview, screen
from mcpd.cli.common import Json
from mcpd.manage.daemon_client import control_if_running

_WINDOW = 60  # seconds
_HEADERS = ("UNIT", "STATE", "MEMORY", "CALLS", "ERRORS", "RATE", "P50", "P99")

_OTHER_SCREEN, _USUAL_SCREEN = "\x1b[?1049h", "\x1b[?1049l"
_TOP_LEFT, _CLEAR_LINE, _CLEAR_BELOW = "\x1b[H", "\x1b[2K", "\x1b[J"
_NO_WRAP, _WRAP = "\x1b[?7l", "\x1b[?7h"


def frame(report: Json, earlier: Json | None) -> list[str]:
    """Rates and latencies are since `earlier`, or else since the daemon started."""
    daemon = report["daemon"]
    seconds = max(
        0.001, daemon["time"] - (earlier["daemon"]["time"] if earlier else daemon["since"])
    )
    before = {unit["name"]: unit for unit in earlier["units"]} if earlier else {}
    busy = [(unit, *_recent(unit, before.get(unit["name"]))) for unit in report["units"]]
    busy.sort(key=lambda each: (-each[1], not each[0]["instances"]))
    rows = [
        [
            *(unit["name"], overview.state(unit), overview.memory(unit)),
            *(figures.count(unit["calls"]), overview.mishaps(unit["errors"])),
            figures.rate(calls, seconds) if calls else "-",
            *(figures.quantile(unit["latency"]["bounds"], counts, share) for share in (0.5, 0.99)),
        ]
        for unit, calls, counts in busy
    ]
    lines = [overview.headline(daemon), f"Rate and latency over the last {figures.age(seconds)}"]
    if attention.has_trouble(report):
        lines.append(f"{screen.paint('!', 'red')} Something needs attention; see `mcpd status`")
    return [*lines, "", *screen.table(_HEADERS, rows, numeric=_HEADERS[2:])]


def _recent(unit: Json, earlier: Json | None) -> tuple[int, list[int]]:
    counts = unit["latency"]["counts"]
    if earlier is None or earlier["calls"] > unit["calls"]:  # then it was removed and added again
        return unit["calls"], counts
    gained = [now - then for now, then in zip(counts, earlier["latency"]["counts"], strict=True)]
    return unit["calls"] - earlier["calls"], gained


def watch(paths: Paths, interval: float) -> None:
    """Redraw until q is pressed. A daemon that stops meanwhile is not started again."""
    reports = collections.deque[Json](maxlen=max(1, round(_WINDOW / interval)))
    with _whole_screen():
        while True:
            try:
                report = control_if_running(paths, "status")
            except (McpdError, ConnectionError):
                report = None
            if report is None:
                _draw(["The daemon is not running, or does not answer. Press q to leave."])
            else:
                if reports and reports[0]["daemon"]["since"] != report["daemon"]["since"]:
                    reports.clear()
                _draw(frame(report, reports[0] if reports else None))
                reports.append(report)
            if _wants_out(interval):
                return


def _draw(lines: list[str]) -> None:
    height = screen.height()
    if len(lines) > height:
        lines[height - 1 :] = [f"and {len(lines) - height + 1} more"]
    sys.stdout.write(_TOP_LEFT + _NO_WRAP)
    screen.show(_CLEAR_LINE + line for line in lines)
    print(_CLEAR_BELOW + _WRAP, end="", flush=True)


@contextlib.contextmanager
def _whole_screen() -> Iterator[None]:
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    with contextlib.ExitStack() as undo:
        if os.isatty(0):
            undo.callback(termios.tcsetattr, 0, termios.TCSAFLUSH, termios.tcgetattr(0))
            tty.setcbreak(0)
        undo.callback(print, _WRAP + _USUAL_SCREEN, end="", flush=True)
        print(_OTHER_SCREEN, end="")
        yield


def _wants_out(patience: float) -> bool:
    if not os.isatty(0):
        time.sleep(patience)
        return False
    deadline = time.monotonic() + patience
    while select.select([0], [], [], max(0, deadline - time.monotonic()))[0]:
        if os.read(0, 1) in (b"q", b""):
            return True
    return False
