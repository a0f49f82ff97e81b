"""These helpers read the audit log through the command."""

import json

from tests.support import eventually


def audit(home, *words):
    return [json.loads(line) for line in home.run("audit", "--json", *words).splitlines()]


def calls(home, count, *words):
    def ended():
        found = [r for r in audit(home, "--topic", "call", *words) if r["outcome"] != "open"]
        return len(found) == count and found

    return eventually(ended)
