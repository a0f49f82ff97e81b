"""Several sections make these measurements."""

import contextlib
import re
import statistics
import time
from pathlib import Path

import load
import psutil

MIB = 1 << 20
P50, RATE = "p50 µs", "calls/s, 32 in flight"
CPU, BUSY_CPU = "CPU µs a call", "CPU µs a call, 32 in flight"


def echoes(link, seconds=0.3, count=10**9):
    """Make small calls, one at a time and then 32 at once. Each has its own text to check."""

    def phase(window):
        cpu, start = load.cpu_seconds(link.pid), load.now()
        times = load.calls(link.client, link.tool("echo"), count, seconds, window)
        cost = (load.cpu_seconds(link.pid) - cpu) / len(times)
        return statistics.median(times) * 1e6, len(times) / (load.now() - start), cost * 1e6

    link.resume()
    (latency, _, cpu), (_, rate, busy_cpu) = phase(1), phase(load.IN_FLIGHT)
    return {P50: latency, RATE: rate, CPU: cpu, BUSY_CPU: busy_cpu}


def blob_ms(link, count=3):
    link.resume()
    times = load.calls(link.client, link.tool("blob"), count, load.TIMEOUT, size=8_000_000)
    return statistics.median(times) * 1e3


def ms_since(start):
    return (load.now() - start) * 1e3


def timed(action, is_right, count=1):
    """Return the median milliseconds of an action. Checking its result is not timed."""
    times = []
    for _ in range(count):
        start = load.now()
        result = action()
        times.append(ms_since(start))
        assert is_right(result), f"wrong reply: {result!r:.300}"
    return statistics.median(times)


def settle():
    """Let the processes of the last turn end, so that the next does not pay for that."""
    time.sleep(0.15)


def family(*pids):
    """Return these processes and their descendants, each once."""
    roots = [psutil.Process(pid) for pid in pids]
    return {each for root in roots for each in (root, *root.children(recursive=True))}


def pss(processes):
    total = 0
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            total += process.memory_full_info().pss
    return total / MIB


def rss(pid):
    return psutil.Process(pid).memory_info().rss / MIB


def peak_rss(pid):
    return int(re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) / 1024


def reset_peak_rss(pid):
    Path(f"/proc/{pid}/clear_refs").write_text("5")
