"""Measure mcpd, the direct server and the peers, interleaved, and print Markdown tables.

YARDSTICK is a folder with load.py, echo_server.py and fastmcp_proxy.py.
"""

import argparse
import importlib
import os
import platform
import signal
import subprocess
import sys
import time
from pathlib import Path

from tests.jobs.bench import installing, namespaces, rounds

TARGETS = "calls", "large", "lists", "sandbox", "memory", "fleet"
WIDE = "eras", "payloads", "egress", "search", "importing", "commands", "scale"
SECTIONS = *TARGETS, *WIDE
GROUPS = {"targets": TARGETS, "wide": WIDE}


def parse():
    parser = argparse.ArgumentParser("python -m tests.jobs.bench", description=__doc__)
    groups = "; ".join(f"{name} ({', '.join(members)})" for name, members in GROUPS.items())
    add = parser.add_argument
    add("yardstick", type=Path, metavar="YARDSTICK")
    add("sections", nargs="*", metavar="SECTION", help=groups)
    add("--rounds", type=int, help="in place of each section's own number")
    add("--no-peers", action="store_true", help="measure only mcpd and the direct server")
    add("--here", help=argparse.SUPPRESS)  # This process runs only that section.
    options = parser.parse_intermixed_args()
    if not (options.yardstick / "load.py").is_file():
        parser.error(f"there is no load.py in {options.yardstick}")
    if options.rounds is not None and options.rounds < 1:
        parser.error("--rounds must be at least 1")
    chosen = [s for name in options.sections for s in GROUPS.get(name, [name])]
    if unknown := set(chosen) - set(SECTIONS):
        parser.error(f"no section {', '.join(unknown)}; there are {groups}")
    options.sections = chosen or SECTIONS
    return options


def run_here(options):
    namespaces.raise_loopback()
    section = importlib.import_module(f"tests.jobs.bench.{options.here}")
    print(f"\n## {options.here}\n\n{section.__doc__.strip()}")
    bench, started = (
        rounds.Bench(options.rounds or section.ROUNDS, not options.no_peers),
        time.time(),
    )
    section.run(bench)
    print(f"\nRounds: {bench.rounds}, in {time.time() - started:.0f} s.")
    return bench.has_failed


def run_apart(section):
    """Run the section in its own process, so that it can have its own network."""
    command = [sys.executable, "-Bum", "tests.jobs.bench", *sys.argv[1:], "--here", section]
    return subprocess.call([*namespaces.UNSHARE, *command])


def main():
    options = parse()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # The daemons are then shut down.
    sys.path.append(str(options.yardstick.resolve()))
    if options.here:
        return int(run_here(options))
    machine = f"{os.cpu_count()} cores, load {os.getloadavg()[0]:.1f}, Linux {platform.release()}"
    print(f"# Benchmarks\n\n{machine}, Python {platform.python_version()}. Figures are medians.")
    if not options.no_peers and set(options.sections) & set(TARGETS):
        print(f"\n{installing.install()}")
    if "fleet" in options.sections:
        importlib.import_module("tests.jobs.bench.fleet").install()
    sys.stdout.flush()
    failed = [section for section in options.sections if run_apart(section)]
    return f"Failed: {', '.join(failed)}" if failed else 0


sys.exit(main())
