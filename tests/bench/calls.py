"""Calls through `mcpd connect` beside the direct server, interleaved in one run.

    python -m tests.bench.calls YARDSTICK

YARDSTICK is a folder with load.py and echo_server.py.
"""

import contextlib
import json
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.support import PYTHON
from tests.support.home import Home

ROUNDS = 15
MEASURES = "seq_p50_us", "par_calls_per_s", "blob_8mb_ms", "first_list_ms"


def main(yardstick):
    server = yardstick / "echo_server.py"
    with tempfile.TemporaryDirectory() as root, contextlib.closing(Home(Path(root))) as home:
        home.unit("echo", command=[PYTHON, server])
        home.run("tools")
        commands = {"direct": f"{PYTHON} {server}", "mcpd": f"{home.program} connect"}
        runs = {name: [] for name in commands}
        for _ in range(ROUNDS):
            for name, command in commands.items():
                load = [PYTHON, yardstick / "load.py", "--stdio", command]
                runs[name].append(json.loads(subprocess.check_output(load, env=home.environment)))
        memory = home.daemon().memory_full_info().pss / 2**20
    for measure in MEASURES:
        direct, relayed = (statistics.median(run[measure] for run in runs[name]) for name in runs)
        print(
            f"{measure:16} direct {direct:9.1f}  mcpd {relayed:9.1f}  ratio {relayed / direct:.3f}"
        )
    print(f"daemon PSS after load: {memory:.1f} MiB")


main(Path(sys.argv[1]).resolve())
