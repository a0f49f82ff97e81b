"""What the layers below calls/ know of a call."""

from mcpd.protocol.messages import Fields
from mcpd.router.session import Request
from mcpd.supervisor.pending import PendingRequest

# A server may ask a question before it answers one of these.
INTERACTIVE_METHODS = ("tools/call", "prompts/get", "resources/read")


class OpenCall(PendingRequest):
    """A pending request that is a client's, and not one of mcpd's own."""

    __slots__ = ("refusal_note", "request")
    request: Request
    refusal_note: str  # If the server was refused something meanwhile, the answer says this.
    may_ask = True

    @property
    def name(self) -> str:
        """The server's own name for the tool, the prompt or the resource."""
        raise NotImplementedError

    @property
    def is_suspended(self) -> bool:
        """Whether a modern client has been given a question, and has not yet come back."""
        raise NotImplementedError

    async def ask_in_result(self, method: str, params: Fields) -> Fields:
        """Ask a modern client by suspending the call, and return its answer. Raises RpcError."""
        raise NotImplementedError

    def serve(self, request: Request) -> None:
        """Answer `request` in place of the one that began the call."""
        raise NotImplementedError
