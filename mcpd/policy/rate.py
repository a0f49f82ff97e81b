"""Counts a unit's calls against its rate."""

import collections

from mcpd.config.values import Rate


class RateLimiter:
    """It uses a sliding window, so that no period has more calls than the rate allows."""

    def __init__(self) -> None:
        self._times = collections.deque[float]()

    def admit(self, rate: Rate, now: float) -> float:
        """Count a call and return 0, or else return the seconds until one would be admitted."""
        times = self._times
        while times and times[0] <= now - rate.period:
            times.popleft()
        if len(times) >= rate.calls:
            return times[-rate.calls] + rate.period - now
        times.append(now)
        return 0
