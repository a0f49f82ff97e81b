"""These helpers read the audit log through the command."""

import json


def audit(home, *words):
    return [json.loads(line) for line in home.run("audit", "--json", *words).splitlines()]


def calls(home):
    return audit(home, "--topic", "call")
