"""This module serves the loopback port to which the browser returns after a sign-in."""

import contextlib
import secrets
from collections.abc import AsyncIterator
from urllib.parse import parse_qsl, urlsplit

import h11
import trio

from mcpd.transports.remote.errors import DeniedError

_PATH = "/callback"
_REQUEST_TIMEOUT = 10
_PAGES = {
    200: b"mcpd has the answer. You can close this tab, and go back to the terminal.\n",
    404: b"This is not the sign-in that mcpd is waiting for.\n",
}


class Callback:
    def __init__(self, port: int) -> None:
        self.url = f"http://127.0.0.1:{port}{_PATH}"
        self.state = secrets.token_urlsafe(32)
        self._answer: dict[str, str] = {}
        self._answered = trio.Event()

    async def answer(self) -> dict[str, str]:
        """Return the query of the first request with our state. No other can end the wait."""
        await self._answered.wait()
        return self._answer

    async def serve(self, stream: trio.SocketStream) -> None:
        http = h11.Connection(h11.SERVER)
        with (
            trio.move_on_after(_REQUEST_TIMEOUT),
            contextlib.suppress(trio.BrokenResourceError, h11.ProtocolError, ValueError),
        ):
            request = http.next_event()
            while request is h11.NEED_DATA:
                http.receive_data(bytes(await stream.receive_some()))
                request = http.next_event()
            if not isinstance(request, h11.Request):
                return
            target = urlsplit(request.target.decode())
            query = dict(parse_qsl(target.query, keep_blank_values=True))
            has_state = secrets.compare_digest(query.get("state", "").encode(), self.state.encode())
            status = 200 if has_state and target.path == _PATH else 404
            headers = [("content-type", "text/plain"), ("content-length", str(len(_PAGES[status])))]
            head = h11.Response(status_code=status, headers=[*headers, ("connection", "close")])
            try:
                await stream.send_all(http.send(head) + _PAGES[status])
            finally:
                if status == 200 and not self._answered.is_set():
                    self._answer = query
                    self._answered.set()


@contextlib.asynccontextmanager
async def listening(port: int | None) -> AsyncIterator[Callback]:
    """Listen on `port`, or on any free port if it is None. Raises DeniedError."""
    try:
        listeners = await trio.open_tcp_listeners(port or 0, host="127.0.0.1")
    except OSError as error:
        raise DeniedError(f"cannot listen on port {port}: {error.strerror}") from None
    callback = Callback(listeners[0].socket.getsockname()[1])
    async with trio.open_nursery() as nursery:
        nursery.start_soon(trio.serve_listeners, callback.serve, listeners)
        yield callback
        nursery.cancel_scope.cancel()
