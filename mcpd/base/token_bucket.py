"""A rate limit that allows bursts. Time is an argument."""

from dataclasses import dataclass


@dataclass
class TokenBucket:
    burst: float
    rate: float  # This many tokens come back each second.
    _spent: float = 0
    _updated_at: float = 0

    def take(self, amount: float, now: float) -> bool:
        """Take `amount` tokens. If too few are left, take none and return False."""
        elapsed = max(0, now - self._updated_at)
        self._spent = max(0, self._spent - elapsed * self.rate)
        self._updated_at = now
        if self._spent + amount > self.burst:
            return False
        self._spent += amount
        return True
