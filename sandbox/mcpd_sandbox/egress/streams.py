"""These helpers copy between streams."""

import trio

CHUNK = 256 << 10


async def pump(source: trio.abc.Stream, sink: trio.abc.Stream) -> None:
    """Copy until the source ends, and then end the sink."""
    data = await source.receive_some(CHUNK)
    while data:
        await sink.send_all(data)
        data = await source.receive_some(CHUNK)
    await finish(sink)


async def finish(stream: trio.abc.Stream) -> None:
    """Say that no more will be sent. A TLS stream cannot be half closed, so it is closed."""
    if isinstance(stream, trio.abc.HalfCloseableStream):
        await stream.send_eof()
    else:
        await stream.aclose()


class Rewound(trio.abc.HalfCloseableStream):
    """This stream first returns the bytes that were already read from it."""

    def __init__(self, stream: trio.SocketStream, read: bytes) -> None:
        self._stream = stream
        self._read = read

    async def receive_some(self, max_bytes: int | None = None) -> bytes:
        if not self._read:
            return await self._stream.receive_some(max_bytes)
        data = self._read[:max_bytes]
        self._read = self._read[len(data) :]
        return data

    async def send_all(self, data: bytes | bytearray | memoryview) -> None:
        await self._stream.send_all(data)

    async def wait_send_all_might_not_block(self) -> None:
        await self._stream.wait_send_all_might_not_block()

    async def send_eof(self) -> None:
        await self._stream.send_eof()

    async def aclose(self) -> None:
        await self._stream.aclose()
