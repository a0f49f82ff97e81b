"""Each way to misbehave is caught and named, while a neighbour under steady calls sees no error."""

import contextlib
import threading
import time

import pytest

from mcpd.config.unit import Limits
from mcpd.launcher.watchdog import LimitChecker
from mcpd_sandbox.usage import Usage
from tests.support import ERAS, eventually, failure_of, value_of

LIMITS = {"memory": "64M", "tasks": 16, "message": "1M", "call_timeout": "2s", "spin_timeout": "1s"}
IN_BACKGROUND = "import threading\nthreading.Thread(target=lambda: {}).start()"
KINDS = {
    "crash": ("os._exit(3)", "exited with status 3"),
    "segfault": ("os.kill(os.getpid(), 11)", "killed by SIGSEGV"),
    "memory": ("held.append(b'x' * (200 << 20))", "more than its memory limit (64M)"),
    "forks": ("import time\n[os.fork() or time.sleep(99) for _ in range(24)]", "over 16 processes"),
    "hang": ("import time\ntime.sleep(99)", "it hung"),
    "closed output": ("import time\nos.close(1), time.sleep(99)", "closed its output"),
    "endless line": ("[os.write(1, b'x' * 9999) for _ in itertools.count()]", "message limit"),
    "stray replies": ("[send(id=10**9 + n, result={}) for n in range(99)]", "never sent"),
    "notifications": (
        "[send(method='notifications/message', params={}) for _ in itertools.count()]",
        "flooded its output",
    ),
    "junk": ("[os.write(1, b'x\\n' * 9999) for _ in itertools.count()]", "flooded its output"),
    "stderr": ("[os.write(2, b'noise\\n' * 999) for _ in itertools.count()]", "flooded its stderr"),
    "spin": (IN_BACKGROUND.format("[0 for _ in itertools.count() if 0]"), "spun the CPU"),
}


@contextlib.contextmanager
def steady_neighbour(home):
    home.puppet("neighbour")
    client, results, done = home.client(), [], threading.Event()
    process = client.value("neighbour__pid")

    def keep_calling():
        while not done.wait(0.01):
            results.append(client.call("neighbour__pid"))

    (thread := threading.Thread(target=keep_calling)).start()
    try:
        yield
    finally:
        done.set()
        thread.join()
    assert results and {value_of(result) for result in results} == {process}


def test_every_kind_ends_in_quarantine_with_its_evidence(home):
    names = {kind: kind.replace(" ", "-") for kind in KINDS}
    for name in names.values():
        # On a busy machine a spinning server gets less than a core, so its limit is lower too.
        home.puppet(name, limits=LIMITS | {"cpu": 0.1}, restart={"burst": 0}, protocol="legacy")
    with steady_neighbour(home):
        client = home.client()
        for kind, (code, _) in KINDS.items():
            client.call(f"{names[kind]}__evaluate", code=code)
        for kind, (_, evidence) in KINDS.items():
            eventually(lambda: home.status(names[kind])["state"] == "quarantined")  # noqa: B023
            assert evidence in home.status(names[kind])["reason"], kind
    assert [unit["name"] for unit in home.status()["units"] if unit["instances"]] == ["neighbour"]


def test_a_failed_start_ends_in_quarantine_too(home):
    starts = {
        "dies": ("sys.exit(4)", "status 4"),
        "mute": ("os.read(os.pipe()[0], 1)", "start_timeout"),
    }
    for name, (code, _) in starts.items():
        home.puppet(
            name, options={"at_start": code}, limits={"start_timeout": "2s"}, restart={"burst": 0}
        )
    with steady_neighbour(home):
        for name, (_, evidence) in starts.items():
            assert evidence in home.run("start", name, status=1) + home.status(name)["reason"]
            assert home.status(name)["state"] == "quarantined"


def test_a_server_that_stops_reading_is_named_and_a_flood_of_calls_is_refused(home):
    home.puppet(limits={"call_timeout": "4s", "start_timeout": "4s"}, restart={"burst": 0})
    with steady_neighbour(home):
        client = home.client()
        client.call("p__echo")
        client.begin("p__evaluate", code="import time\ntime.sleep(99)")
        calls = [client.begin("p__echo", text="x" * (20 << 20)) for _ in range(5)]
        assert "was not sent" in failure_of(client.result(calls[-1]))
        assert "stopped reading its input" in eventually(lambda: home.status("p")["reason"])


def test_ignoring_sigterm_is_named_but_a_stop_is_no_failure(home):
    deaf = "import signal; signal.signal(signal.SIGTERM, signal.SIG_IGN)"
    home.puppet(
        options={"at_start": deaf, "at_end": "import time; time.sleep(99)"}, restart={"burst": 0}
    )
    home.run("start", "p")
    with steady_neighbour(home):
        assert home.run("stop", "p") == "p is stopped.\n"
    assert "ignored SIGTERM" in home.run("status", "p")


@pytest.mark.parametrize("server", ERAS)
def test_a_busy_server_is_not_hung_nor_one_that_drops_a_call(home, server):
    limits = {"call_timeout": "3s", "start_timeout": "3s"}
    home.puppet(revision=server, limits=limits, restart={"burst": 0}, protocol="auto")
    client = home.client()
    process = client.value("p__pid")
    client.notify(
        "cancelled", requestId=client.begin("p__evaluate", code="import time\ntime.sleep(1)")
    )
    assert "call_timeout" in failure_of(client.call("p__hold"))
    time.sleep(3.5)  # in silence, since any reply would settle the doubt without a check
    assert client.value("p__pid") == process
    check = "ping" if server == ERAS[0] else "server/discover"
    assert client.value("p__received", method=check)


def test_cpu_use_counts_as_spinning_only_with_no_call_open():
    meter = LimitChecker(Limits(spin_timeout=10))
    for second in range(100):
        assert meter.check(Usage(0, 1, second), second, has_work=second % 9 == 0) is None
    assert any(meter.check(Usage(0, 1, s), s, has_work=False) for s in range(100, 111))


def test_the_pages_of_a_mapped_file_are_not_held_against_it(home):
    with (file := home.folder("data") / "pack").open("wb") as stream:
        stream.write(bytes(120 << 20))
    home.puppet(files={"read": [file]}, limits={"memory": "64M"})
    code = f"""
import mmap, time
pages = mmap.mmap(os.open('{file}', os.O_RDONLY), 0, prot=mmap.PROT_READ)
pages.find(b'x'), time.sleep(1.5)"""
    assert home.client().value("p__evaluate", code=code) == {"value": [-1, None]}


def test_tmp_is_bounded(home):
    home.puppet(limits={"memory": "200M"})
    size = home.client().value(
        "p__evaluate", code="(s := os.statvfs('/tmp')).f_blocks * s.f_frsize"
    )
    assert size == {"value": 200 << 20}
