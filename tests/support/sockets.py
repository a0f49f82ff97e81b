"""The mock servers share these helpers."""

import contextlib
import socket
import threading


class MaybeTls:
    """Mixed into a socketserver, it speaks TLS once `tls` is a context."""

    tls = None

    def finish_request(self, request, address):
        request.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        with contextlib.suppress(OSError):
            stream = self.tls.wrap_socket(request, server_side=True) if self.tls else request
            with stream:
                super().finish_request(stream, address)


def tunnel(client, address):
    """Grant a CONNECT whose head has been read, and relay it to `address`."""
    client.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
    with socket.create_connection(address) as site:
        threading.Thread(target=_copy, args=[site, client], daemon=True).start()
        _copy(client, site)


def _copy(source, sink):
    with contextlib.suppress(OSError):
        while data := source.recv(65536):
            sink.sendall(data)
