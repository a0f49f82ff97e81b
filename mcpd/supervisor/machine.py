"""Whether a unit may start. Time is an argument, and the caller performs the effects.

|             | Crashed                | Tick         | Stop    | Start | Release |
|-------------|------------------------|--------------|---------|-------|---------|
| Ready       | Backoff or Quarantined | -            | Stopped | -     | -       |
| Backoff     | Backoff or Quarantined | Ready if due | Stopped | Ready | Ready   |
| Stopped     | -                      | -            | -       | Ready | -       |
| Quarantined | -                      | -            | -       | -     | Ready   |
"""

import enum
from dataclasses import dataclass

from mcpd.config.unit import Restart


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
    reason: str


State = Ready | Backoff | Stopped | Quarantined


@dataclass(frozen=True)
class Crashed:
    reason: str


class Signal(enum.Enum):
    TICK = "tick"
    STOP = "stop"
    START = "start"
    RELEASE = "release"


def step(policy: Restart, state: State, event: Crashed | Signal, now: float) -> State:
    match state, event:
        case Ready(crashes) | Backoff(crashes), Crashed(reason):
            return _after_crash(policy, crashes, reason, now)
        case Backoff(crashes, until), Signal.TICK if now >= until:
            return Ready(crashes)
        case Ready() | Backoff(), Signal.STOP:
            return Stopped()
        case Backoff(crashes), Signal.START:
            return Ready(crashes)
        case (Stopped(), Signal.START) | (Backoff() | Quarantined(), Signal.RELEASE):
            return Ready()
    return state


def _after_crash(policy: Restart, earlier: tuple[float, ...], reason: str, now: float) -> State:
    crashes = (*(time for time in earlier if now - time < policy.window), now)
    if len(crashes) > policy.burst:
        times = "once" if len(crashes) == 1 else f"{len(crashes)} times in {now - crashes[0]:.0f} s"
        return Quarantined(f"it failed {times}; the last time, {reason}")
    delay = min(policy.delay * 2.0 ** min(len(crashes) - 1, 64), policy.max_delay)
    return Backoff(crashes, now + delay, reason)
