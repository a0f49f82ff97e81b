"""What can go wrong on the way to a remote server. Each text is a cause, fit for the user."""

from mcpd.base.errors import McpdError


class RemoteError(McpdError):
    """Something went wrong between mcpd and a remote server or its issuer."""


class UnreachableError(RemoteError):
    """The request was not sent. Trying later may help."""


class DeniedError(RemoteError):
    """The request was not acted on, and only the user can mend that. The text has the fix."""


class SignedOutError(DeniedError):
    """The server wants a sign-in, and mcpd has no token that it takes."""


class ExchangeError(RemoteError):
    """The request may have been acted on."""


class SessionExpiredError(RemoteError):
    def __init__(self) -> None:
        super().__init__("its session had ended, so mcpd is opening another")


class ReplyTooLargeError(RemoteError):
    """An answer is over the limit on its size."""


class FloodedError(RemoteError):
    def __init__(self) -> None:
        super().__init__("it flooded its event stream with lines that hold no message")


class TokenRefusedError(RemoteError):
    """An issuer has refused, and would again."""
