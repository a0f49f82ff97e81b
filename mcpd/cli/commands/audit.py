"""`mcpd audit`."""

import datetime
import math
import time
from fnmatch import fnmatchcase
from typing import Any

import click
import msgspec

from mcpd.audit.reader import AuditReader, Record
from mcpd.audit.records import CallRecord
from mcpd.base.errors import McpdError
from mcpd.base.paths import Paths
from mcpd.base.text import one_line
from mcpd.cli.options import json_option, with_paths
from mcpd.cli.output import terminal
from mcpd.cli.output.printing import say, say_json
from mcpd.config.values import Seconds
from mcpd.manage import daemon_client
from mcpd.manage.unit_lookup import unknown_unit

_TOPICS = ("call", "egress", "file", "secret", "state", "pin")
_DEFAULT_LINES = 200
_POLL_INTERVAL = 0.1  # seconds
_FLUSH_TIMEOUT = 5  # seconds


@click.command()
@click.argument("unit", required=False)
@click.option("--unit", "named", metavar="UNIT", hidden=True)
@click.option("--tool", metavar="PATTERN", help="Only calls of these tools.")
@click.option("--host", metavar="PATTERN", help="Only calls from these clients.")
@click.option("--outcome", metavar="WORD", help="Only this outcome, such as refused.")
@click.option("--topic", type=click.Choice(_TOPICS), help="Only this kind of record.")
@click.option("--since", metavar="WHEN", help="A duration such as 2h, or a date and time.")
@click.option(
    "-n",
    "--lines",
    metavar="N",
    type=click.IntRange(0),
    help="Only the last N records (default: 200).",
)
@click.option("--all", "everything", is_flag=True, help="All the records that are kept.")
@click.option("-f", "--follow", is_flag=True, help="Keep printing new records.")
@json_option
@with_paths
def audit(
    paths: Paths,
    unit: str | None,
    named: str | None,
    since: str | None,
    lines: int | None,
    everything: bool,
    follow: bool,
    as_json: bool,
    **patterns: str | None,
) -> None:
    """Print the record of calls, connections and uses of secrets.

    \b
    Examples:
      mcpd audit github --tool 'merge_*' --since 2h
      mcpd audit --outcome refused --follow
    """
    unit = unit or named
    if unit and not paths.unit_audit(unit).exists() and not paths.unit_file(unit).exists():
        raise unknown_unit(paths, unit)
    start = _parse_time(since) if since else 0
    given = {key: pattern for key, pattern in patterns.items() if pattern}

    def wanted(record: Record) -> bool:
        return record.time >= start and all(
            fnmatchcase(_field(record, key), pattern) for key, pattern in given.items()
        )

    _flush_daemon(paths)
    reader = AuditReader(paths.audit, unit, wanted)
    if lines is None and not everything and not since:
        lines = _DEFAULT_LINES
    records = reader.latest(lines)
    if not (records or follow or as_json):
        say("No record matches.", err=True)
    while True:
        for record in records:
            if as_json:
                say_json(_as_json(record), indent=None)
            else:
                terminal.show(terminal.folded(_as_text(record)))
        if not follow:
            return
        time.sleep(_POLL_INTERVAL)
        records = reader.news()


def _flush_daemon(paths: Paths) -> None:
    """A daemon writes its last records before it answers. If it is stuck, the rest still shows."""
    try:
        daemon_client.ping(paths, _FLUSH_TIMEOUT)
    except McpdError as error:
        say(f"The last records may be missing: {error}", err=True)


def _parse_time(text: str) -> float:
    try:
        if text[-1].isalpha() and text[-1] != "Z":
            return time.time() - Seconds.parse(text)
        return datetime.datetime.fromisoformat(text).timestamp()
    except ValueError:
        raise click.BadParameter('write 2h, or "2026-05-01 14:00"', param_hint="--since") from None


def _field(record: Record, name: str) -> str:
    """A call's record does not store its topic, and other records have no tool or client."""
    missing = "call" if name == "topic" else ""
    return getattr(record, name, missing) or ""


def _float_or_text(number: str) -> float | str:
    """A call's arguments may hold a number that is too large for a float, such as 1e999."""
    return number if math.isinf(float(number)) else float(number)


def _as_json(record: Record) -> dict[str, Any]:
    decoder = msgspec.json.Decoder(float_hook=_float_or_text)
    fields: dict[str, Any] = decoder.decode(msgspec.json.encode(record))
    when = datetime.datetime.fromtimestamp(record.time).astimezone()
    if isinstance(record, CallRecord):
        fields["duration_ms"] = fields.pop("microseconds") / 1000
    return {"topic": "call", "tool": None} | fields | {"time": when.isoformat()}


def _as_text(record: Record) -> str:
    if isinstance(record, CallRecord):
        took = f"{record.microseconds / 1000:,.1f} ms" if record.outcome != "open" else ""
        what = [record.tool or record.method, record.outcome, took, f"by {record.host}"]
        what += [bytes(record.arguments or b"").decode(errors="replace"), record.detail or ""]
    else:
        what = [f"({record.topic})", record.outcome, record.detail]
    when = datetime.datetime.fromtimestamp(record.time).strftime("%m-%d %H:%M:%S")
    return f"{when} {record.unit} {one_line(' '.join(what))}"
