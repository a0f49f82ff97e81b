"""This is the one error type. Code decides by an error's `code` or class, never by its words."""

import enum


class Code(enum.StrEnum):
    """A code names a kind of error. The values cross the control socket, so they are stable."""

    FAILED = "failed"  # No caller needs to tell this error from others.
    DAEMON_STUCK = "daemon-stuck"  # The daemon accepts connections, and answers none.
    DAMAGED = "damaged"  # A stored file cannot be parsed.
    NEWER_FORMAT = "newer-format"  # A later release wrote a stored file.
    BAD_CONFIG = "bad-config"  # A unit or the settings cannot be used.
    PROGRAM_NOT_FOUND = "program-not-found"  # The program of a unit's command is missing.
    CANNOT_LISTEN = "cannot-listen"  # The HTTP port cannot be opened.
    UNKNOWN_TOOL = "unknown-tool"
    # These say why a unit has nothing in a client's lists.
    STILL_STARTING = "still-starting"
    NEEDS_SIGN_IN = "needs-sign-in"
    START_FAILED = "start-failed"
    INVALID_UNIT = "invalid-unit"
    DISABLED = "disabled"
    NEEDS_WORKSPACE = "needs-workspace"
    OTHER_PROJECT = "other-project"


class McpdError(Exception):
    """An error tells the user what went wrong, and what to do about it.

    A subclass exists only where a caller catches that kind alone, or where it carries more.
    """

    def __init__(self, cause: str, fix: str = "", code: Code = Code.FAILED) -> None:
        super().__init__(cause)
        self.cause = cause
        self.fix = fix
        self.code = code

    def __str__(self) -> str:
        return f"{self.cause}; fix: {self.fix}" if self.fix else self.cause
