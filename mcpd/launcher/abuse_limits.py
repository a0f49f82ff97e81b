"""How much a server may say and use before that is misbehaviour. Time is an argument."""

from dataclasses import dataclass

from mcpd.config.unit import Limits
from mcpd_sandbox.usage import Usage

_BUSY = 0.8  # of one core, or of the limit if that is lower


@dataclass
class Allowance:
    """A token bucket."""

    burst: float
    rate: float  # per second
    _spent: float = 0
    _at: float = 0

    def take(self, amount: float, now: float) -> bool:
        """False if that is more than the burst and the rate allow."""
        self._spent = max(0, self._spent - max(0, now - self._at) * self.rate)
        self._at = now
        if is_allowed := self._spent + amount <= self.burst:
            self._spent += amount
        return is_allowed


def unprompted_lines() -> Allowance:
    return Allowance(burst=20_000, rate=1000)


def stray_replies() -> Allowance:
    return Allowance(burst=20, rate=0.1)


def recorded_refusals() -> Allowance:
    return Allowance(burst=500, rate=0.5)


def stderr_bytes() -> Allowance:
    return Allowance(burst=32 << 20, rate=256 << 10)


class Meter:
    """Judges successive readings of one sandbox."""

    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._last: tuple[float, float] | None = None  # the time, and the CPU seconds by then
        self._spinning_since: float | None = None

    def judge(self, usage: Usage, now: float, *, has_work: bool) -> str | None:
        """What it did wrong, if anything."""
        limits = self._limits
        if usage.oom_kills or (not usage.is_limited and usage.memory > limits.memory):
            return out_of_memory(limits)
        if usage.refused_forks or usage.tasks > limits.tasks:
            return f"it tried to run over {limits.tasks} processes and threads (its tasks limit)"
        last, self._last = self._last, (now, usage.cpu)
        if (
            has_work
            or not last
            or usage.cpu - last[1] < _BUSY * min(1, limits.cpu) * (now - last[0])
        ):
            self._spinning_since = None
        elif self._spinning_since is None:
            self._spinning_since = last[0]
        if self._spinning_since is not None and now - self._spinning_since >= limits.spin_timeout:
            return f"it spun the CPU with no call open for spin_timeout ({limits.spin_timeout:g} s)"
        return None


def out_of_memory(limits: Limits) -> str:
    return f"it used more than its memory limit ({limits.memory / (1 << 20):g}M)"
