"""A seeded chaos run: python -m tests.jobs.endurance.chaos SEED CALLS

The seed fixes the faults and each client's choices. How they interleave is up to the kernel.
"""

import argparse
import contextlib
import json
import random
import shutil
import tempfile
import time
from pathlib import Path

import psutil
import trio
from trio.to_thread import run_sync

from tests.jobs.endurance.clients import ClientOverHttp, ClientOverStdio, Disconnected
from tests.jobs.endurance.daemon import Daemon, Holdings
from tests.jobs.endurance.records import CHECK_TIMEOUTS, CallRecords, require
from tests.support import LEGACY, MODERN, PYTHON, REVISIONS
from tests.support.home import Home, is_alive

STEADY = "steady"  # This unit gets no faults, so its calls fail only with the daemon.
UNITS = {
    STEADY: ([MODERN], {"share": "all"}),
    "modern": ([MODERN], {"share": "all", "network": {"allow": ["unused.invalid"]}}),
    "shared": ([LEGACY], {"share": "all"}),
    "private": (["2025-06-18"], {}),
    "dual": ([LEGACY, MODERN], {}),
}
TOOLS = {"echo": 85, "later": 10, "progress": 4, "ask": 1}
PADDINGS = {"": 900, 'é"\\\n😀' * 20: 99, "x" * 150_000: 1}
# Each seat holds one client after another. Residents are further clients that never leave.
SEATS = [
    *[(ClientOverStdio, LEGACY), (ClientOverStdio, MODERN)] * 3,
    *[(ClientOverHttp, LEGACY)] * 2,
]
SEATS += [(ClientOverHttp, MODERN)]
IN_FLIGHT = {ClientOverStdio: 16, ClientOverHttp: 4}
CANCELLED = 0.02
# This says whether the daemon is killed in each round. One daemon lives through the middle ones,
# so that a leak has time to show against what it held after the first of them.
ROUNDS = (True, False, False, False, False, True)
# Allocators keep some of what a busy moment took, and a helper or a file may be open or not.
SLACK = Holdings(memory=16384, shim_memory=3072, descriptors=4, processes=2, cgroups=0)


def is_private(unit):
    return "share" not in UNITS[unit][1]


class _NoVictim(Exception):
    pass


class Chaos:
    def __init__(self, home, seed, calls, rounds=ROUNDS):
        self.records = CallRecords()
        self._home = home
        self._seed = seed
        self._rounds = rounds
        self._round_size = -(-calls // len(rounds))
        self._pace = max(150, calls // 500)  # This many calls come between two faults.
        self._script = shutil.copy(Path(__file__).with_name("witness.py"), home.folder("servers"))
        self._records = home.folder("records")
        self._is_calm = True
        self._kills_daemon = False
        home.settings(http={"listen": "127.0.0.1:0"})
        for unit in UNITS:
            self._declare(unit)

    async def run(self):
        """Raises Violation, perhaps in a group."""
        self._daemon = await run_sync(Daemon, self._home)
        self._residents = [
            ClientOverStdio(f"resident-{era}", era, None, self.records.tally)
            for era in (LEGACY, MODERN)
        ]
        async with contextlib.AsyncExitStack() as stack:
            for client in self._residents:
                await stack.enter_async_context(client.connected(self._home))
            ceiling = None
            for number, kills_daemon in enumerate(self._rounds):
                self._kills_daemon = kills_daemon
                await self._round(number)
                held = await self._rest(ceiling)
                print(f"after {self.records.calls:,} calls: {held}", flush=True)
                if not (ceiling or kills_daemon):
                    ceiling = Holdings(*map(sum, zip(held, SLACK, strict=True)))
        self.records.close(self._records.iterdir())

    def _rng(self, *purpose):
        return random.Random(repr((self._seed, *purpose)))

    def _declare(self, unit, **more):
        revisions, keys = UNITS[unit]
        self._home.unit(
            unit,
            command=[PYTHON, "-IS", self._script, unit, self._records / unit, *revisions],
            files={"write": [self._records]},
            limits={"start_timeout": "10m"},
            restart={"burst": 1000, "window": "1s", "delay": "5ms", "max_delay": "50ms"},
            **keys | more,
        )

    async def _round(self, number):
        created = await run_sync(self._home.run, "token", "create", "chaos", "--json")
        self._token, self._is_calm = json.loads(created)["token"], False
        async with trio.open_nursery() as nursery:
            for client in self._residents:
                units = [unit for unit in UNITS if not is_private(unit)]
                nursery.start_soon(self._work, client, units, self._rng(number, client.owner), None)
            for place, (kind, era) in enumerate(SEATS):
                nursery.start_soon(self._fill_seat, f"{number}.{place}", kind, era)
            await self._wreak_havoc(self._rng(number))
            self._is_calm = True
        await run_sync(self._home.run, "token", "revoke", "chaos")

    async def _wreak_havoc(self, rng):
        faults = [self._kill_server, self._kill_server, self._edit, self._break_file]
        faults += [self._reload, self._restart, *[self._kill_daemon] * self._kills_daemon]
        start, deck = self.records.calls, []
        for due in range(0, self._round_size, self._pace):
            await self._reach(start + due + rng.randrange(self._pace))
            deck = deck or rng.sample(faults, len(faults))
            fault, unit = deck.pop(), rng.choice(sorted(UNITS.keys() - {STEADY}))
            with contextlib.suppress(_NoVictim):
                await run_sync(fault, unit, rng.getrandbits(32))
                self.records.tally[fault.__name__.strip("_").replace("_", " ")] += 1
        await self._reach(start + self._round_size)

    async def _reach(self, calls):
        while self.records.calls < calls:
            await trio.sleep(0.005)

    def _kill_server(self, unit, luck):
        found = [each for each, its in self._daemon.servers(self._script) if its == unit]
        if not found:
            raise _NoVictim
        with contextlib.suppress(psutil.NoSuchProcess):
            found[luck % len(found)].kill()

    def _edit(self, unit, luck):
        self._declare(unit, env={"EDITION": luck})

    def _break_file(self, unit, luck):
        self._home.file(f"mcpd/units/{unit}.toml", "command = [")
        self._reload(unit, luck)
        self._declare(unit)

    def _reload(self, unit, luck):
        self._daemon.control("reload")

    def _restart(self, unit, luck):
        # A restart leaves an instance waiting, which the leak check would count as a forgotten one.
        self._daemon.control("restart", unit="modern" if is_private(unit) else unit)

    def _kill_daemon(self, unit, luck):
        doomed, self._daemon.is_doomed = self._daemon.descendants(), True
        self._home.kill(self._daemon.process)
        _require_soon("outlived the daemon", lambda: list(filter(is_alive, doomed)))
        self._daemon = Daemon(self._home)

    async def _fill_seat(self, seat, kind, era):
        rng, serial = self._rng(seat), 0
        while not self._is_calm:
            revision = era if era == MODERN else rng.choice(REVISIONS[2:4])
            unit = rng.choice([None, None, *UNITS]) if kind is ClientOverStdio else None
            # All modern requests of one process with one token count as one client.
            owner = (
                seat
                if (kind, era) == (ClientOverHttp, MODERN)
                else f"{seat}.{(serial := serial + 1)}"
            )
            client = kind(owner, revision, unit, self.records.tally)
            self.records.tally["clients"] += 1
            await self._visit(client, random.Random(rng.random()))

    async def _visit(self, client, rng):
        while (daemon := self._daemon).is_doomed:
            await trio.sleep(0.02)
        way = (self._home,) if isinstance(client, ClientOverStdio) else (daemon, self._token)
        try:
            with trio.CancelScope() as presence:
                async with client.connected(*way):
                    calls = rng.randrange(self._pace * IN_FLIGHT[type(client)] // 8)
                    leave = presence.cancel if rng.random() < 0.5 else None
                    await self._work(
                        client, [client.unit] if client.unit else [*UNITS], rng, calls, leave
                    )
            self.records.tally["abrupt departures"] += presence.cancelled_caught
        except* Disconnected:
            require(
                daemon.is_doomed, "disconnected", f"{client.owner}, by a daemon that was not killed"
            )

    async def _work(self, client, units, rng, calls, leave=None):
        """Make this many calls, or with None, never stop. `leave` does not wait for the last."""

        async def keep_calling():
            nonlocal calls
            while not self._is_calm and calls != 0:
                calls = calls and calls - 1
                [tool], [padding] = (rng.choices([*d], [*d.values()]) for d in (TOOLS, PADDINGS))
                will_cancel = rng.random() < CANCELLED
                with trio.move_on_after(rng.random() / 200 if will_cancel else 1e9) as timeout:
                    await self._call(client, rng.choice(units), tool, padding)
                self.records.tally["cancellations"] += timeout.cancelled_caught
            if leave:
                leave()

        async with trio.open_nursery() as nursery:
            for _ in range(IN_FLIGHT[type(client)]):
                nursery.start_soon(keep_calling)

    async def _call(self, client, unit, tool="echo", padding=""):
        """Return whether the call succeeded."""
        arguments = {"mark": self.records.open(), "owner": client.owner, "padding": padding}
        response = await client.call(unit, tool, arguments)
        if self._kills_daemon and "requestState" in str(response.get("error")):
            return False  # The call was suspended in a daemon that has ended.
        is_its_own = is_private(unit)
        has_succeeded = self.records.settle(arguments, response, unit, is_private=is_its_own)
        require(has_succeeded or unit != STEADY or self._kills_daemon, "disturbed", response)
        return has_succeeded

    async def _rest(self, ceiling):
        """Bring the daemon to the same idle state as before, and measure what it holds."""
        await run_sync(self._daemon.control, "reload")
        for client in self._residents:
            for unit in (each for each in UNITS if not is_private(each)):
                with trio.move_on_after(CHECK_TIMEOUTS["not recovered"]) as timeout:
                    while not await self._call(client, unit):
                        await trio.sleep(0.05)
                require(not timeout.cancelled_caught, "not recovered", unit)
        return await run_sync(self._measure, ceiling)

    def _measure(self, ceiling):
        daemon, shims = self._daemon, [client.process.pid for client in self._residents]
        shared = {unit: int(not is_private(unit)) for unit in UNITS}

        def left_over():
            found = *daemon.census(), len(daemon.servers(self._script))
            is_right = found == (len(shims), shared, sum(shared.values()))
            return not is_right and f"clients, instances and servers are {found}"

        def growth():
            held = daemon.holdings(shims)
            limits = zip(held._fields, held, ceiling or held, strict=True)
            return [f"{name} {now} > {most}" for name, now, most in limits if now > most]

        _require_soon("left over", left_over)
        _require_soon("growth", growth)
        # A server that is half started or half ended is not counted, and would raise the baseline.
        looks = [time.sleep(0.03) or daemon.holdings(shims) for _ in range(10)]
        return Holdings(*map(min, *looks))


def _require_soon(check, find_evidence):
    deadline = time.monotonic() + CHECK_TIMEOUTS[check]
    while evidence := find_evidence():
        require(time.monotonic() < deadline, check, evidence)
        time.sleep(0.05)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("seed", type=int)
    parser.add_argument("calls", type=int, help="the least number to make")
    options, start = parser.parse_args(), time.monotonic()
    with (
        tempfile.TemporaryDirectory(prefix="mcpd-chaos-") as folder,
        contextlib.closing(Home(Path(folder))) as home,
    ):
        chaos = Chaos(home, options.seed, options.calls)
        trio.run(chaos.run)
    print(
        *(f"{count:>10,} {what}" for what, count in sorted(chaos.records.tally.items())),
        sep="\n",
    )
    print(f"{chaos.records.calls:,} calls in {time.monotonic() - start:.0f} s, and no violation")


if __name__ == "__main__":
    main()
