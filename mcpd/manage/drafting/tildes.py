"""Gives a server the `~` in its entry's arguments, as most clients do.

Only the server knows what it means: its own home, the home on another machine, or plain text.
A unit would expand it.
"""

import os

from mcpd.config.references import TILDE, literal
from mcpd.confine.home import can_hold_private_home
from mcpd.confine.programs import is_interpreter
from mcpd.manage.drafting.draft import Draft
from mcpd.manage.drafting.launch import Launch, Origin, option_and_value
from mcpd_sandbox.broker import listening


def restore(draft: Draft, written: Launch, origin: Origin) -> None:
    """Put back each `~` that the entry has. The grants keep naming the path that it may mean."""
    if draft.preset or listening.obstacle() or not can_hold_private_home(origin.user):
        return  # A preset's paths are known to be local. Otherwise `~` differs in the sandbox.
    command = draft.keys["command"]
    first = 2 if is_interpreter(os.path.basename(command[0])) else 1  # mcpd locates a script.
    # Drafting may change how a command begins, but it keeps the number of the server's arguments.
    positions = reversed(range(first, len(command)))
    for position, word in zip(positions, reversed(written.command), strict=False):
        option, value = option_and_value(word)
        if value != "~" and not value.startswith("~/"):
            continue
        expanded = option + literal(str(origin.user)) + value[1:]
        if command[position] in (word, expanded):
            command[position] = word if option else TILDE + value[1:]
