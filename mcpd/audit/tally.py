"""A unit's totals since the daemon started."""

import collections
from dataclasses import dataclass, field

# Upper bounds of the latency buckets, in seconds. One more bucket takes the rest.
BOUNDS = (0.00025, 0.001, 0.005, 0.025, 0.1, 0.5, 2.5, 10.0, 60.0)


@dataclass(slots=True)
class Tally:
    outcomes: dict[str, int] = field(default_factory=lambda: collections.defaultdict(int))
    buckets: list[int] = field(default_factory=lambda: [0] * (len(BOUNDS) + 1))
    seconds: float = 0
    sent: int = 0  # bytes of arguments
    received: int = 0  # bytes of results
    restarts: int = 0

    @property
    def calls(self) -> int:
        return sum(self.buckets)

    @property
    def errors(self) -> int:
        return self.outcomes.get("error", 0) + self.outcomes.get("failed", 0)
