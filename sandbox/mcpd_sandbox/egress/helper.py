"""This program joins a sandbox's network namespace, makes sockets there, and hands them over.

It is a separate process because only a single-threaded one can join a user namespace. Every start
with a network waits for it, so it imports only a little of the standard library. Its arguments are
two descriptors, the namespace and a socket to the owner, and then one request for each socket.
"""

import ctypes
import errno
import fcntl
import os
import socket
import struct
import sys

# The sandboxed program already uses the port, or the kernel has no IPv6.
_UNAVAILABLE = errno.EADDRINUSE, errno.EAFNOSUPPORT
_NS_GET_USERNS = 0xB701
_IP_FREEBIND = 15
_SO_ATTACH_FILTER = 26
_NETLINK_HEADER = 16  # In an acknowledgement, the negated error number follows this many bytes.
# This BPF code reads an IPv4 packet without options. It keeps a TCP reset with sequence number 0,
# which is how the kernel answers a connection to a port that nothing listens on.
_RESETS_ONLY = [
    (0x30, 0, 0, 33),  # Load the flags.
    (0x45, 0, 3, 0x04),  # Drop it unless RST is set.
    (0x20, 0, 0, 24),  # Load the sequence number.
    (0x15, 0, 1, 0),  # Drop it unless that is zero.
    (0x06, 0, 0, 40),  # Keep the headers.
    (0x06, 0, 0, 0),
]


def _join(namespace: int) -> None:
    libc = ctypes.CDLL(None, use_errno=True)
    for descriptor in fcntl.ioctl(namespace, _NS_GET_USERNS), namespace:
        if libc.setns(descriptor, 0):
            raise OSError(ctypes.get_errno(), f"setns: {os.strerror(ctypes.get_errno())}")


def _configure(requests: list[str]) -> None:
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, socket.NETLINK_ROUTE) as kernel:
        for request in requests:
            kernel.send(bytes.fromhex(request))
            error = -struct.unpack_from("i", kernel.recv(4096), _NETLINK_HEADER)[0]
            if error:
                raise OSError(error, f"netlink: {os.strerror(error)}")


def _resolver(address: str) -> socket.socket:
    made = socket.socket(type=socket.SOCK_DGRAM)
    made.bind((address, 53))
    return made


def _resets() -> socket.socket:
    made = socket.socket(type=socket.SOCK_RAW, proto=socket.IPPROTO_TCP)
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *op) for op in _RESETS_ONLY))
    program = struct.pack("HP", len(_RESETS_ONLY), ctypes.addressof(code))
    made.setsockopt(socket.SOL_SOCKET, _SO_ATTACH_FILTER, program)
    return made


def _listener(address: str, port: str) -> socket.socket:
    made = socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET)
    if ":" in address:
        made.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, True)
    made.setsockopt(socket.IPPROTO_IP, _IP_FREEBIND, True)
    for option in socket.SO_REUSEADDR, socket.SO_REUSEPORT:  # Our listeners may overlap.
        made.setsockopt(socket.SOL_SOCKET, option, True)
    made.bind((address, int(port)))
    made.listen(socket.SOMAXCONN)
    return made


def _make_socket(request: str) -> socket.socket | None:
    try:
        match request.split():
            case ["resolver", address, *routes]:
                _configure(routes)
                return _resolver(address)
            case ["resets"]:
                return _resets()
            case ["listener", address, port]:
                return _listener(address, port)
        return socket.socket(int(request))
    except OSError as error:
        if request.startswith("resolver") or error.errno not in _UNAVAILABLE:
            raise
        return None


def main(namespace: str, owner: str, *requests: str) -> None:
    _join(int(namespace))
    channel = socket.socket(fileno=int(owner))
    for request in requests:
        made = _make_socket(request)
        socket.send_fds(channel, [b"."], [made.fileno()] if made else [])


if __name__ == "__main__":
    main(*sys.argv[1:])
