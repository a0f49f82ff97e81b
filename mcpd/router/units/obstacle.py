"""The reason why a unit cannot serve a client."""

from typing import NamedTuple

from mcpd.base.errors import Code


class Obstacle(NamedTuple):
    code: Code  # Commands decide by this.
    text: str  # A person or a model reads this. It says what the user can do.
