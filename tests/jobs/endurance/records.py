"""This module records what was asked, answered and run. Every call carries a unique mark."""

import collections
import json

from tests.support import WAIT_TIMEOUT, text_of

# Each check waits this many seconds before it fails.
CHECK_TIMEOUTS = collections.defaultdict(lambda: 3 * WAIT_TIMEOUT)


class Violation(AssertionError):
    """The text begins with the name of the check."""


def require(condition, check, evidence):
    if not condition:
        raise Violation(f"{check}: {str(evidence)[:600]}")


class CallRecords:
    def __init__(self):
        self.tally = collections.Counter()
        self._outcomes = []  # The keys are marks.
        self._owners = {}  # These belong to private instances.

    @property
    def calls(self):
        return len(self._outcomes)

    def open(self):
        """Return a new call's mark. The call counts as abandoned until it is settled."""
        self._outcomes.append("abandoned")
        return self.calls - 1

    def settle(self, arguments, response, unit, *, is_private):
        """Check a call's answer. Returns whether the call succeeded."""
        mark = arguments["mark"]
        require("result" in response, "refused", response)
        text = text_of(response["result"])
        if response["result"].get("isError"):
            self._outcomes[mark] = "not sent" if "was not sent" in text else "failed"
            return False
        said = json.loads(text)
        require(said.items() >= (arguments | {"unit": unit}).items(), "crossed answer", said)
        if said["reply"] and "content" in said["reply"]:
            require(said["reply"]["content"] == {"mark": mark}, "crossed reply", said)
        if is_private:
            owner = self._owners.setdefault(said["instance"], arguments["owner"])
            require(owner == arguments["owner"], "crossed instance", f"{owner} had it: {said}")
        self._outcomes[mark] = "succeeded"
        return True

    def close(self, records):
        """Compare the outcomes with the files in which the servers wrote what they ran."""
        runs = collections.Counter(int(mark) for f in records for mark in f.read_bytes().split())
        for mark, outcome in enumerate(self._outcomes):
            evidence = f"call {mark} ({outcome}) ran {runs[mark]} times"
            require(runs[mark] <= (outcome != "not sent"), "replayed", evidence)
            require(runs[mark] or outcome != "succeeded", "invented", evidence)
        self.tally.update(self._outcomes)
