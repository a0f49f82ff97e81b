"""Counts a unit's calls since the daemon started."""

import collections
import math
from bisect import bisect_right
from dataclasses import dataclass, field

from mcpd.audit.records import CallRecord

# These are the upper bounds of the latency buckets, in seconds. A last bucket has no bound.
BOUNDS = (0.00025, 0.001, 0.005, 0.025, 0.1, 0.5, 2.5, 10.0, 60.0)


@dataclass(slots=True)
class CallStatistics:
    outcomes: collections.Counter[str] = field(default_factory=collections.Counter)
    buckets: list[int] = field(default_factory=lambda: [0] * (len(BOUNDS) + 1))
    seconds: float = 0
    sent: int = 0  # bytes of arguments
    received: int = 0  # bytes of results
    restarts: int = 0

    def count(self, ended: list[CallRecord]) -> None:
        durations = sorted([each.microseconds for each in ended])
        below = 0
        for position, bound in enumerate((*BOUNDS, math.inf)):
            within = bisect_right(durations, bound * 1e6)
            self.buckets[position] += within - below
            below = within
        self.seconds += sum(durations) / 1e6
        self.outcomes.update([each.outcome for each in ended])
        self.sent += sum([each.sent for each in ended])
        self.received += sum([each.received for each in ended])

    @property
    def calls(self) -> int:
        return sum(self.buckets)

    @property
    def errors(self) -> int:
        return self.outcomes["error"] + self.outcomes["failed"]
