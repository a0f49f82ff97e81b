"""How much a server may say and use before that is misbehaviour. Time is an argument."""

from dataclasses import dataclass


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
