"""status and logs."""

import heapq
import itertools
import os
import re
import time
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import click

from mcpd.cli.common import (
    Failure,
    Json,
    control,
    json_option,
    say,
    say_json,
    say_table,
    with_places,
)
from mcpd.cli.importing import unconfined
from mcpd.places import Places
from mcpd.text import one_line

_NEXT_STEP = {"quarantined": "release", "stopped": "start", "backoff": "logs"}
_LIMITS = {
    "kernel": "enforced by the kernel",
    "watchdog": "memory and tasks by mcpd's watchdog, cpu not at all; see `mcpd doctor`",
}
_LAST_GOOD = "its last good version is in use, because the edit is broken"


@click.command()
@click.argument("unit", required=False)
@json_option
@with_places
def status(places: Places, unit: str | None, as_json: bool) -> None:
    """Show the daemon and its units, or UNIT in detail."""
    report = control(places, "status", unit=unit)
    if not unit:
        report["outside"] = unconfined(places)
    if as_json:
        say_json(report)
    elif unit:
        _show_unit(report["units"][0])
    else:
        _show_all(report, places)


def _show_all(report: Json, places: Places) -> None:
    daemon, units = report["daemon"], report["units"]
    say(f"mcpd {daemon['version']}, pid {daemon['pid']}, hosts connected: {daemon['hosts']}")
    say(f"Limits: {_LIMITS[daemon['limits']]}")
    for line in filter(None, [daemon["http"], *daemon["problems"]]):
        say(line)
    if outside := sorted({f"{each['name']} ({each['host']})" for each in report["outside"]}):
        say(one_line(f"Outside mcpd, and not confined: {', '.join(outside)}; see `mcpd import`"))
    say("")
    if not units:
        say(f"No units yet. Write one as {places.units}/NAME.toml.")
        return
    rows = [(u["name"], u["state"], len(u["instances"]), u["description"]) for u in units]
    say_table(("UNIT", "STATE", "INSTANCES", "DESCRIPTION"), rows)
    for each in units:
        notes = [each["reason"], each["broken_edit"] and f"{_LAST_GOOD}:\n{each['broken_edit']}"]
        if not each["reason"]:
            notes += [f"{last['time']}: {last['text']}" for last in each["incidents"][-1:]]
        notes += map(_describe_refusal, each["refused"][-2:])
        if step := _NEXT_STEP.get(each["state"]):
            notes.append(each["reason"] and f"next: mcpd {step} {each['name']}")
        if any(notes):
            say(f"\n{each['name']}: " + "\n  ".join(filter(None, notes)))


def _describe_refusal(refusal: Json) -> str:
    return " To allow it: ".join(filter(None, (refusal["text"], refusal["command"])))


def _show_unit(unit: Json) -> None:
    say(" - ".join(filter(None, (unit["name"], unit["description"]))))
    step = _NEXT_STEP.get(unit["state"])
    facts = [
        ("File", unit["file"]),
        ("State", unit["state"]),
        ("Reason", unit["reason"]),
        *(("Stderr", line) for line in unit["stderr"]),
        ("Edit", unit["broken_edit"] and f"{_LAST_GOOD}:\n{unit['broken_edit']}"),
        *(("Incident", f"{each['time']}: {each['text']}") for each in unit["incidents"]),
        *(("Refused", _describe_refusal(each)) for each in unit["refused"]),
        *(("Instance", _describe_instance(each)) for each in unit["instances"]),
        ("Next", step and f"mcpd {step} {unit['name']}"),
    ]
    for label, value in facts:
        if value:
            say(f"{label:>10}: {value}")


def _describe_instance(instance: Json) -> str:
    parts = [
        f"pid {instance['pid']}",
        instance["revision"] or "starting",
        "shared" if instance["shared"] else "private",
        f"hosts: {instance['hosts']}",
        f"calls: {instance['calls']}",
        instance["memory"] and f"memory: {instance['memory'] >> 20}M",
        instance["workspace"],
    ]
    return ", ".join(filter(None, parts))


@click.command()
@click.argument("unit", required=False)
@click.option("-f", "--follow", is_flag=True, help="Keep printing new lines.")
@click.option("-n", "--lines", type=click.IntRange(0), default=200, help="How many to start with.")
@json_option
@with_places
def logs(places: Places, unit: str | None, follow: bool, lines: int, as_json: bool) -> None:
    """Print UNIT's log, or all logs merged."""
    if unit and not (places.log(unit).exists() or (places.units / f"{unit}.toml").exists()):
        raise Failure(f'there is no unit "{unit}"')
    tails: dict[Path, _Tail] = {}
    for turn in itertools.count():
        files = [places.log(unit)] if unit else [places.daemon_log, *places.logs.glob("*.log")]
        for file in files:
            if file not in tails:
                tails[file] = _Tail(file)
        merged = list(heapq.merge(*(tail.new_lines() for tail in tails.values())))
        for stamp, _, source, text in merged if turn else merged[max(0, len(merged) - lines) :]:
            if as_json:
                say_json({"time": stamp, "unit": source, "text": text}, indent=None)
            else:
                say(f"{stamp} {text}" if unit else f"{stamp} {source} {text}")
        if not follow:
            return
        time.sleep(0.2)


class _Tail:
    """Reads a log from its rotated predecessor on, and follows it through later rotations."""

    def __init__(self, file: Path) -> None:
        self._file = file
        self._stream = _opened(Path(f"{file}.1"))
        self._unfinished = b""
        self._stamp = ""

    def new_lines(self) -> Iterator[tuple[str, int, str, str]]:
        data = self._stream.read() if self._stream else b""
        if newer := _opened(self._file):
            if self._stream and os.path.sameopenfile(self._stream.fileno(), newer.fileno()):
                newer.close()
            else:
                self._stream = newer
                data += newer.read()
        *lines, self._unfinished = (self._unfinished + data).split(b"\n")
        for number, line in enumerate(lines):
            text = line.decode(errors="replace")
            if stamped := re.match(r"(\d{4}-\S+) (.*)", text):  # a traceback's lines have none
                self._stamp, text = stamped.groups()
            yield self._stamp, number, self._file.stem, text


def _opened(file: Path) -> BinaryIO | None:
    try:
        return file.open("rb")
    except FileNotFoundError:
        return None
