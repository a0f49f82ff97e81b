"""Runs popular servers directly and through `mcpd import`, and prints a table."""

import os
import sys
import time

import click
import msgspec

from tests.jobs.survey import cache, isolation, report
from tests.jobs.survey.results import Attempt, Result, shortfalls
from tests.jobs.survey.servers import SERVERS

# These need the project, existing data, a file in the home folder, and a token with a host.
_QUICK = ("eslint", "sqlite", "excel", "supabase")


@click.command(epilog=f"The servers: {', '.join(SERVERS)}.")
@click.argument("names", metavar="[SERVER]...", nargs=-1, type=click.Choice(list(SERVERS)))
@click.option("--quick", is_flag=True, help=f"Run {', '.join(_QUICK)}.")
@click.option("--unattended", is_flag=True, help="Import with --yes.")
@click.option("--verbose", is_flag=True, help="Show questions, answers, and a failed unit's log.")
@click.option("--keep", is_flag=True, help="Keep each scratch home.")
@click.option("--fresh", is_flag=True, help="Install through mcpd anew.")
@click.option("--needs", is_flag=True, hidden=True, help="Only list the programs to install.")
def main(names, quick, verbose, needs, **options):
    """Run popular servers directly and through `mcpd import`, and print a table.

    MCPD_SURVEY_CACHE names a folder for the installs, which several checkouts can share.
    """
    if quick:
        names += _QUICK
    chosen = list(dict.fromkeys(names or SERVERS))
    if needs:
        print(*{program for name in chosen for program in SERVERS[name].needs})
        return

    os.umask(0o022)  # The ordinary user must be able to read the cache.
    results = {}
    for name in chosen:
        started = time.monotonic()
        results[name] = _survey(name, **options)
        results[name].seconds = time.monotonic() - started
        report.show_server(name, results[name], verbose=verbose)
    report.show_table(results)
    reasons = shortfalls(results, may_fail=1 if len(chosen) == len(SERVERS) else 0)
    if reasons:
        sys.exit("\n".join(reasons))


def _survey(name, *, unattended, keep, fresh):
    server = SERVERS[name]
    with cache.scratch_folder(name, keep=keep) as scratch:
        if keep:
            print(f"The home of {name} stays in {isolation.home_in(scratch)}")
        try:
            cache.provide_home(name, server, scratch)
        except cache.InstallError as error:
            return Result(_not_installed(error), Attempt(["not tried"]))
        try:
            cache.provide_packages(name, server, scratch, fresh=fresh)
        except cache.InstallError as error:
            return Result(_trial(name, scratch, "direct").direct, _not_installed(error))
        return _trial(name, scratch, "unattended" if unattended else "attended")


def _not_installed(error):
    return Attempt([f"the install failed: {error}"], evidence={"install": str(error)})


def _trial(name, scratch, mode):
    command = [sys.executable, "-m", "tests.jobs.survey.trial", name, mode]
    done = isolation.run(scratch, command, capture_output=True)
    stderr = done.stderr.decode(errors="replace")
    if done.returncode:
        broken = Attempt([f"the trial broke off: {stderr}"], evidence={"trial": stderr})
        return Result(broken, Attempt(["no result"]))
    result = msgspec.json.decode(done.stdout, type=Result)
    for attempt in result.direct, result.through_mcpd:
        attempt.evidence["mocks and services, in both runs"] = stderr
    return result


main(prog_name="./run survey")
