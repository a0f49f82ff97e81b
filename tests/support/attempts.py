"""Runs Python in a puppet's sandbox."""


def attempt(client, code, unit="p"):
    """Return the value of the code's last line, or the name of its errno."""
    [outcome] = client.value(f"{unit}__evaluate", code=code).values()
    return outcome
