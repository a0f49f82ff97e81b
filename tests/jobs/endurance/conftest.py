import re
import resource
from pathlib import Path

import pytest

HARD_CAP = 2 << 30  # A broken limit must fail a test, and not the machine.


@pytest.fixture
def capped(home):
    """Cap a process, by default the daemon. At the end, its peak must be within `mebibytes`."""
    caps = {}

    def cap(mebibytes, process=None):
        process = process or home.daemon()
        resource.prlimit(process.pid, resource.RLIMIT_DATA, (HARD_CAP, HARD_CAP))
        caps[process.pid] = mebibytes

    yield cap
    for pid, mebibytes in caps.items():
        peak = int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) >> 10
        print(f"peak: {peak} of {mebibytes} MiB")
        assert peak <= mebibytes
