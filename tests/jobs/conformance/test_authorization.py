"""These tests run the official suite's authorization scenarios against `mcpd login`."""

import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support import CACHE, ROOT

SUITE = CACHE / "conformance/node_modules/.bin/conformance"
CLIENT = f"{sys.executable} -m tests.jobs.conformance.client"
SCENARIO = re.compile(r"auth/[\w-]+")


@pytest.mark.timeout(600)
def test_every_scenario_passes_unless_the_manual_says_why_it_does_not_apply(tmp_path):
    listed = SCENARIO.findall(subprocess.check_output([SUITE, "list", "--client"], text=True))
    excused = SCENARIO.findall((ROOT / "docs/remote.md").read_text().partition("## Conformance")[2])
    scenarios = [name for name in listed if name not in excused]

    def run(scenario):
        command = [SUITE, "client", "--command", CLIENT, "--scenario", scenario]
        command += ["--timeout", "120000", "-o", tmp_path]
        return subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)

    with ThreadPoolExecutor(3) as pool:
        runs = dict(zip(scenarios, pool.map(run, scenarios), strict=True))
    failed = {
        name: done.stderr[-1500:]
        for name, done in runs.items()
        if done.returncode or "0 failed, 0 warnings" not in done.stderr
    }
    assert (len(scenarios), failed) == (26, {})
