"""The one error type. Code decides by an error's `code` or class, and never by its words."""

import enum


class Code(enum.StrEnum):
    """What kind of thing went wrong. The values cross the control socket, so they are stable."""

    FAILED = "failed"  # nothing tells this one apart
    DAEMON_STUCK = "daemon-stuck"  # it takes connections, and answers none
    DAMAGED = "damaged"  # a stored file
    NEWER_FORMAT = "newer-format"  # a stored file
    BAD_CONFIG = "bad-config"  # a unit or the settings
    PROGRAM_NOT_FOUND = "program-not-found"  # the one in a unit's command
    CANNOT_LISTEN = "cannot-listen"  # on the HTTP port
    UNKNOWN_TOOL = "unknown-tool"
    # Why a unit has nothing in a client's lists:
    STILL_STARTING = "still-starting"
    NEEDS_SIGN_IN = "needs-sign-in"
    START_FAILED = "start-failed"
    INVALID_UNIT = "invalid-unit"
    DISABLED = "disabled"
    NEEDS_WORKSPACE = "needs-workspace"
    OTHER_PROJECT = "other-project"


class McpdError(Exception):
    """Something that the user should be told: what went wrong, and what to do about it.

    A subclass exists only where a caller catches that kind alone, or where it carries more.
    """

    def __init__(self, cause: str, fix: str = "", code: Code = Code.FAILED) -> None:
        super().__init__(cause)
        self.cause = cause
        self.fix = fix
        self.code = code

    def __str__(self) -> str:
        return f"{self.cause}; fix: {self.fix}" if self.fix else self.cause
