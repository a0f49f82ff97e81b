"""These tests make a short chaos run, and prove that its checks notice a faulty mcpd."""

import contextlib
import fcntl
import os
import re
import shlex
import sys

import pytest
import trio

from mcpd_sandbox.cgroups import own_group
from tests.jobs.endurance.chaos import Chaos
from tests.jobs.endurance.daemon import Holdings
from tests.jobs.endurance.records import CHECK_TIMEOUTS, Violation
from tests.support import ROOT

FAULTS = ["kill server", "kill daemon", "edit", "break file", "reload", "restart"]
TRAFFIC = ["cancellations", "abrupt departures", "questions", "progress reports"]


def test_chaos_breaks_no_promise(home):
    chaos = Chaos(home, seed=1, calls=7000)
    trio.run(chaos.run)
    tally = chaos.records.tally
    assert all(tally[event] for event in FAULTS + TRAFFIC), tally
    assert tally["succeeded"] > chaos.records.calls / 2, tally


@pytest.fixture
def violations(home, monkeypatch):
    """Run chaos against a faulty mcpd, and return the text of all that it found."""

    def run(fault, check, calls=200, rounds=(False,)):
        words = shlex.join([sys.executable, "-m", "tests.jobs.endurance.saboteur", fault])
        program = home.file("faulty", f'#!/bin/sh\nexec {words} "$@"\n')
        program.chmod(0o700)
        home.program = str(program)
        home.environment["PYTHONPATH"] = str(ROOT)
        monkeypatch.setitem(CHECK_TIMEOUTS, check, 5 if check == "unanswered" else 1)
        chaos, found = Chaos(home, seed=1, calls=calls, rounds=rounds), []
        home.run("serve", "--detach")
        try:
            trio.run(chaos.run)
        except* Violation as group:
            found += leaves(group)
        return "\n".join(map(str, found))

    return run


def leaves(error):
    inner = getattr(error, "exceptions", None)
    return [leaf for each in inner for leaf in leaves(each)] if inner else [error]


@pytest.mark.parametrize(
    ("fault", "check"),
    [
        ("replay", "replayed"),
        ("repeat_answers", "duplicated"),
        ("lose_answers", "unanswered"),
        ("mix_up_answers", "crossed answer"),
        ("mix_up_progress", "crossed progress"),
        ("share_private_servers", "crossed instance"),
        ("remember_hosts", "left over"),
    ],
)
def test_a_fault_is_noticed(violations, fault, check):
    is_made_at_the_end = check in ("replayed", "left over")
    assert f"{check}: " in violations(fault, check, calls=200 if is_made_at_the_end else 10_000)


def test_a_process_that_outlives_the_daemon_is_noticed(home, violations):
    with contextlib.ExitStack() as stack:
        stack.callback(os.close, folder := os.open(home.user, os.O_RDONLY))
        fcntl.flock(folder, fcntl.LOCK_EX)
        found = violations("leave_processes", "outlived the daemon", calls=1100, rounds=[True])
    assert re.search("outlived the daemon: .*flock", found)


def test_leaks_are_noticed(violations):
    found = violations("leak", "growth", rounds=[False, False])
    grown = set(re.findall(r"'(\w+) \d+ > ", found))
    assert grown == set(Holdings._fields) - (set() if own_group() else {"cgroups"}), found
