"""Whether a unit may start. Time is an argument, and the caller performs the effects.

|             | Crashed                | Tick         | Stop    | Start | Release |
|-------------|------------------------|--------------|---------|-------|---------|
| Ready       | Backoff or Quarantined | -            | Stopped | -     | -       |
| Backoff     | Backoff or Quarantined | Ready if due | Stopped | Ready | Ready   |
| Stopped     | -                      | -            | -       | Ready | -       |
| Quarantined | -                      | -            | -       | -     | Ready   |

The user can also put it straight into a Quarantined state, from any other.
"""

import enum
from dataclasses import dataclass

from mcpd.config.unit import Restart

_JITTER = 0.25


@dataclass(frozen=True)
class Ready:
    crashes: tuple[float, ...] = ()


@dataclass(frozen=True)
class Backoff:
    crashes: tuple[float, ...]
    until: float
    reason: str


@dataclass(frozen=True)
class Stopped:
    pass


@dataclass(frozen=True)
class Quarantined:
    """Stored as it is, so its fields are part of a format."""

    reason: str
    stderr: tuple[str, ...] = ()


State = Ready | Backoff | Stopped | Quarantined


@dataclass(frozen=True)
class Crashed:
    reason: str
    stderr: tuple[str, ...] = ()
    chance: float = 0  # from 0 to 1; keeps servers that failed together from starting together


class Signal(enum.Enum):
    TICK = "tick"
    STOP = "stop"
    START = "start"
    RELEASE = "release"


Event = Crashed | Quarantined | Signal


def step(policy: Restart, state: State, event: Event, now: float) -> State:
    match state, event:
        case Ready(crashes) | Backoff(crashes), Crashed() as crash:
            return _after_crash(policy, crashes, crash, now)
        case Ready() | Backoff() | Stopped(), Quarantined() as quarantine:
            return quarantine
        case Backoff(crashes, until), Signal.TICK if now >= until:
            return Ready(crashes)
        case Ready() | Backoff(), Signal.STOP:
            return Stopped()
        case Backoff(crashes), Signal.START:
            return Ready(crashes)
        case (Stopped(), Signal.START) | (Backoff() | Quarantined(), Signal.RELEASE):
            return Ready()
    return state


def _after_crash(policy: Restart, earlier: tuple[float, ...], crash: Crashed, now: float) -> State:
    crashes = (*(time for time in earlier if now - time < policy.window), now)
    if len(crashes) > policy.burst:
        times = "once" if len(crashes) == 1 else f"{len(crashes)} times in {now - crashes[0]:.0f} s"
        return Quarantined(f"it failed {times}; the last time, {crash.reason}", crash.stderr)
    delay = min(policy.delay * 2.0 ** min(len(crashes) - 1, 64), policy.max_delay)
    return Backoff(crashes, now + delay * (1 - _JITTER * crash.chance), crash.reason)
