"""Decides whether a unit may start. Time is an argument, and the caller performs the effects.

|             | Crashed                | Tick             | Stop    | Start     | Release   |
|-------------|------------------------|------------------|---------|-----------|-----------|
| Startable   | Backoff or Quarantined | -                | Stopped | -         | -         |
| Backoff     | Backoff or Quarantined | Startable if due | Stopped | Startable | Startable |
| Stopped     | -                      | -                | -       | Startable | -         |
| Quarantined | -                      | -                | -       | -         | Startable |

Lost means that a remote server cannot be reached. It acts like Crashed, but never quarantines.
A Quarantined state is also an event, which puts the unit into that state from any other.
"""

import enum
from dataclasses import dataclass

from mcpd.config.unit import Restart

_JITTER = 0.25
_MAX_DOUBLINGS = 64


@dataclass(frozen=True)
class Startable:
    crashes: tuple[float, ...] = ()
    outages: tuple[float, ...] = ()


@dataclass(frozen=True)
class Backoff:
    crashes: tuple[float, ...]
    until: float
    reason: str
    outages: tuple[float, ...] = ()  # This is empty if the cause is a crash.


@dataclass(frozen=True)
class Stopped:
    pass


@dataclass(frozen=True)
class Quarantined:
    """This is stored on disk, so its field names are part of a format."""

    reason: str
    stderr: tuple[str, ...] = ()


State = Startable | Backoff | Stopped | Quarantined


@dataclass(frozen=True)
class Crashed:
    reason: str
    stderr: tuple[str, ...] = ()
    # This random number from 0 to 1 keeps servers that failed together from starting together.
    chance: float = 0


@dataclass(frozen=True)
class Lost:
    reason: str
    chance: float = 0


class Signal(enum.Enum):
    TICK = "tick"
    STOP = "stop"
    START = "start"
    RELEASE = "release"


Event = Crashed | Lost | Quarantined | Signal


def step(policy: Restart, state: State, event: Event, now: float) -> State:
    match state, event:
        case Startable(crashes) | Backoff(crashes), Crashed() as crash:
            return _after_crash(policy, crashes, crash, now)
        case Startable(crashes, outages) | Backoff(crashes, outages=outages), Lost(reason, chance):
            outages = _recent(policy, outages, now)[-_MAX_DOUBLINGS:]
            return Backoff(crashes, now + _delay(policy, len(outages), chance), reason, outages)
        case Startable() | Backoff() | Stopped(), Quarantined() as quarantine:
            return quarantine
        case Backoff(crashes, until, outages=outages), Signal.TICK if now >= until:
            return Startable(crashes, outages)
        case Startable() | Backoff(), Signal.STOP:
            return Stopped()
        case Backoff(crashes, outages=outages), Signal.START:
            return Startable(crashes, outages)
        case (Stopped(), Signal.START) | (Backoff() | Quarantined(), Signal.RELEASE):
            return Startable()
    return state


def _after_crash(policy: Restart, earlier: tuple[float, ...], crash: Crashed, now: float) -> State:
    crashes = _recent(policy, earlier, now)
    if len(crashes) > policy.burst:
        times = "once" if len(crashes) == 1 else f"{len(crashes)} times in {now - crashes[0]:.0f} s"
        return Quarantined(f"it failed {times}; the last time, {crash.reason}", crash.stderr)
    return Backoff(crashes, now + _delay(policy, len(crashes), crash.chance), crash.reason)


def _recent(policy: Restart, earlier: tuple[float, ...], now: float) -> tuple[float, ...]:
    return (*(time for time in earlier if now - time < policy.window), now)


def _delay(policy: Restart, failures: int, chance: float) -> float:
    delay = min(policy.delay * 2.0 ** min(failures - 1, _MAX_DOUBLINGS), policy.max_delay)
    return delay * (1 - _JITTER * chance)
