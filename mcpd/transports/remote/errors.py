"""Each of these errors tells the sender something different: was the request sent, and what now?"""

from mcpd.base.errors import McpdError


class RemoteError(McpdError):
    """Something went wrong between mcpd and a remote server or its issuer."""


class UnreachableError(RemoteError):
    """The request was not sent. Trying later may help."""


class DeniedError(RemoteError):
    """The server did not act on the request, and only the user can change that."""


class SignedOutError(DeniedError):
    """The server wants a sign-in, and mcpd has no token that it accepts."""


class ExchangeError(RemoteError):
    """The request was sent, and no usable answer came. The server may have acted on it."""


class SessionExpiredError(RemoteError):
    """The server no longer knows the session."""

    def __init__(self) -> None:
        super().__init__("its session had ended, so mcpd is opening another")


class ReplyTooLargeError(RemoteError):
    """An answer is over the limit on its size."""


class FloodedError(RemoteError):
    """An event stream carries much data and no message."""

    def __init__(self) -> None:
        super().__init__("it flooded its event stream with lines that hold no message")


class TokenRefusedError(RemoteError):
    """The issuer refused to issue or revoke a token, and would refuse again."""
