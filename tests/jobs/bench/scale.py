"""This compares one unit and client with 200 units, 5,000 tools and 200 clients."""

import contextlib
import dataclasses
import time

import load

from tests.jobs.bench import links, probes, tables

ROUNDS = 9
MANY, TOOLS = 200, 25
IDLE = "idle CPU, % of a core"


def crowd(stack, size, tools, running):
    """Start a daemon with that many units and clients. Return one link, and the daemon's costs."""
    home = stack.enter_context(links.scratch(*[links.echo_server(tools)] * size))

    def connect():
        return stack.enter_context(links.connect(home, tools=size * tools))

    def cpu_ms(action, *arguments):
        before = load.cpu_seconds(pid)
        action(*arguments)
        return (load.cpu_seconds(pid) - before) * 1e3

    def start(number):
        assert clients[number].call(f"s{number}__echo", text="hello") == "hello"

    clients = [connect()]
    costs = {"first catalogue, s": load.now() - clients[0].started}
    pid = home.daemon().pid
    costs["first catalogue, CPU s"] = load.cpu_seconds(pid)
    clients += [connect() for _ in range(size - 1)]
    starts = [cpu_ms(start, number) for number in range(running)]
    assert home.status()["daemon"]["hosts"] >= size
    costs |= {
        "the last start, CPU ms": starts[-1],
        "one more client, CPU ms": cpu_ms(connect),
        "status, CPU ms": cpu_ms(home.status),
        "reload, CPU ms": cpu_ms(home.run, "reload"),
        "PSS MiB": load.pss_mb(pid),
    }
    return dataclasses.replace(clients[0], pid=pid, names=["s0__echo"]), costs


def idle_cpu(pids):
    time.sleep(8)  # The watchdog takes this long to slow down.
    before, start = [load.cpu_seconds(pid) for pid in pids], load.now()
    time.sleep(8)
    spent = [load.cpu_seconds(pid) - cpu for pid, cpu in zip(pids, before, strict=True)]
    return [cpu / (load.now() - start) * 100 for cpu in spent]


def contender(link, costs):
    while True:
        yield probes.echoes(link, seconds=0.25) | costs


def run(bench):
    many = {"200, one running": (MANY, TOOLS, 1), "200, all running": (MANY, TOOLS, MANY)}
    with links.reply_timeout(180), contextlib.ExitStack() as stack:
        crowds = {name: crowd(stack, *shape) for name, shape in ({"one": (1, 2, 1)} | many).items()}
        shares = idle_cpu([link.pid for link, _ in crowds.values()])
        for (_, costs), share in zip(crowds.values(), shares, strict=True):
            costs[IDLE] = share
        figures = bench.medians({name: contender(*each) for name, each in crowds.items()})

    def within_a_fifth(name, cost):
        ratio = tables.ratio(figures, (name, cost), ("one", cost))
        return tables.at_most(f"{name}: {cost} / one", ratio, 1.2)

    tables.beside(figures, "one")
    tables.verdicts(
        *(within_a_fifth(name, cost) for name in many for cost in (probes.P50, probes.BUSY_CPU)),
        *(tables.at_most(f"{name}: {IDLE}", figures.get(name, {}).get(IDLE), 0.1) for name in many),
    )
