"""What can go wrong on the way to a remote server. Each text is a cause, fit for the user."""


class RemoteError(Exception):
    pass


class Unreachable(RemoteError):
    """The request was not sent. Trying later may help."""


class Denied(RemoteError):
    """The request was not acted on, and only the user can mend that. The text has the fix."""


class SignedOut(Denied):
    """The server wants a sign-in, and mcpd has no token that it takes."""


class Interrupted(RemoteError):
    """The request may have been acted on."""


class Expired(RemoteError):
    def __str__(self) -> str:
        return "its session had ended, so mcpd is opening another"


class TooLarge(RemoteError):
    pass


class Flooded(RemoteError):
    def __str__(self) -> str:
        return "it flooded its event stream with lines that hold no message"


class Withheld(RemoteError):
    """An issuer has refused, and would again."""
