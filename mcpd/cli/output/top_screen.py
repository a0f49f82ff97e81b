"""The screen of `mcpd top`. It shows what happened between two status reports."""

import collections
import contextlib
import os
import signal
import sys
import time
from collections.abc import Callable, Iterator, Sequence

from mcpd.base.errors import McpdError
from mcpd.cli.output import attention, figures, status_screens, terminal
from mcpd.cli.output.answering import Answering, single_keys
from mcpd.protocol.control import StatusReply, UnitStatus

_WINDOW = 60  # seconds that the rates cover
_HEADERS = ("UNIT", "STATE", "MEMORY", "CALLS", "ERRORS", "RATE", "P50", "P99")

_ALTERNATE_SCREEN = "\x1b[?1049h"
_NORMAL_SCREEN = "\x1b[?1049l"
_TOP_LEFT = "\x1b[H"
_CLEAR_LINE = "\x1b[2K"
_CLEAR_BELOW = "\x1b[J"
_NO_WRAP = "\x1b[?7l"
_WRAP = "\x1b[?7h"


def frame(report: StatusReply, earlier: StatusReply | None) -> list[str]:
    """Return one screen. Its rates cover the time since `earlier`, or since the daemon started."""
    start = earlier.daemon.time if earlier else report.daemon.since
    seconds = max(0.001, report.daemon.time - start)
    before = {unit.name: unit for unit in earlier.units} if earlier else {}
    recent = {unit.name: _recent_counts(unit, before.get(unit.name)) for unit in report.units}

    def activity(unit: UnitStatus) -> tuple[int, bool]:
        return sum(recent[unit.name]), bool(unit.instances)

    units = sorted(report.units, key=activity, reverse=True)
    rows = [_row(unit, recent[unit.name], seconds) for unit in units]
    lines = [status_screens.headline(report.daemon)]
    lines.append(f"Rate and latency over the last {figures.age(seconds)}")
    if attention.has_trouble(report):
        lines.append(f"{terminal.paint('!', 'red')} Something needs attention; see `mcpd status`")
    return [*lines, "", *terminal.table(_HEADERS, rows, numeric=_HEADERS[2:])]


def _recent_counts(unit: UnitStatus, earlier: UnitStatus | None) -> Sequence[int]:
    """Return how many calls each latency bucket has gained since `earlier`."""
    if earlier is None or earlier.calls > unit.calls:  # the unit is new, or was added again
        return unit.latency.counts
    pairs = zip(unit.latency.counts, earlier.latency.counts, strict=True)
    return [now - then for now, then in pairs]


def _row(unit: UnitStatus, recent_counts: Sequence[int], seconds: float) -> list[object]:
    recent_calls = sum(recent_counts)
    return [
        unit.name,
        status_screens.state_cell(unit),
        status_screens.memory_cell(unit),
        figures.count(unit.calls),
        status_screens.failures_cell(unit.errors),
        figures.rate(recent_calls, seconds) if recent_calls else "-",
        figures.quantile(unit.latency.bounds, recent_counts, 0.5),
        figures.quantile(unit.latency.bounds, recent_counts, 0.99),
    ]


def watch(
    fetch: Callable[[], StatusReply | None], interval: float, answering: Answering | None
) -> None:
    """Redraw until the user presses q. `fetch` returns None while no daemon is running."""
    reports = collections.deque[StatusReply](maxlen=max(1, round(_WINDOW / interval)))
    with _whole_screen():
        while True:
            try:
                report = fetch()
            except (McpdError, ConnectionError):
                report = None
            question, may_allow = _question_lines(answering) if answering else ([], False)
            if report is None:
                _draw(["The daemon is not running, or does not answer. Press q to quit."])
            else:
                if reports and reports[0].daemon.since != report.daemon.since:
                    reports.clear()
                _draw([*question, *frame(report, reports[0] if reports else None)])
                reports.append(report)
            if answering is None:
                time.sleep(interval)
            elif not answering.wait(interval, may_allow=may_allow):
                return


def _question_lines(answering: Answering) -> tuple[list[str], bool]:
    """Return the lines about requests, and whether they show enough for a yes."""
    message = [*terminal.folded(answering.message), ""] if answering.message else []
    lines = answering.lines()
    if not lines:
        return message, False
    room = terminal.height() - len(message) - 2
    if len(lines) <= room:
        return [*message, *lines, ""], True
    keys = answering.lines(may_allow=False)[-1]
    return [*lines[: room - 2], "To see the rest, and to allow it, run `mcpd review`.", keys], False


def _draw(lines: list[str]) -> None:
    height = terminal.height()
    if len(lines) > height:
        lines[height - 1 :] = [f"and {len(lines) - height + 1} more"]
    sys.stdout.write(_TOP_LEFT + _NO_WRAP)
    terminal.show(_CLEAR_LINE + line for line in lines)
    print(_CLEAR_BELOW + _WRAP, end="", flush=True)


@contextlib.contextmanager
def _whole_screen() -> Iterator[None]:
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    with contextlib.ExitStack() as undo:
        if os.isatty(0):
            undo.enter_context(single_keys())
        undo.callback(print, _WRAP + _NORMAL_SCREEN, end="", flush=True)
        print(_ALTERNATE_SCREEN, end="")
        yield
