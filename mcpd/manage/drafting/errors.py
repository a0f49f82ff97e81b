"""The error of drafting."""

from mcpd.base.errors import McpdError
from mcpd.base.text import one_line


class DraftError(McpdError):
    """No unit can be made for this server. An import skips the entry, and goes on.

    The message often quotes a stranger's text, so it is kept to one line.
    """

    def __init__(self, cause: str, fix: str = "") -> None:
        super().__init__(one_line(cause), one_line(fix))
