"""Joins a sandbox's network namespace, makes sockets there, hands them over and exits.

It is a process of its own because only a single-threaded one can join a user namespace, and
because pyroute2 is large. Its arguments are two descriptors, the namespace and a socket to the
owner, and then one order for each socket.
"""

import ctypes
import errno
import fcntl
import os
import socket
import struct
import sys

from mcpd_sandbox.egress import RESOLVER

_OWN_ADDRESS = "11.0.0.1"  # getaddrinfo's AI_ADDRCONFIG wants one beside loopback

_NS_GET_USERNS = 0xB701
_IP_FREEBIND = 15
_SO_ATTACH_FILTER = 26
_LOCAL_TABLE = 255
# Classic BPF over an IPv4 packet without options: keep a TCP reset whose sequence number is 0,
# which is how the kernel answers a connection to a port that nothing listens on.
_RESETS_ONLY = [
    (0x30, 0, 0, 33),  # load the flags
    (0x45, 0, 3, 0x04),  # RST, or drop
    (0x20, 0, 0, 24),  # load the sequence number
    (0x15, 0, 1, 0),  # zero, or drop
    (0x06, 0, 0, 40),  # keep the headers
    (0x06, 0, 0, 0),
]


def _join(namespace: int) -> None:
    libc = ctypes.CDLL(None, use_errno=True)
    for descriptor in fcntl.ioctl(namespace, _NS_GET_USERNS), namespace:
        if libc.setns(descriptor, 0):
            raise OSError(ctypes.get_errno(), f"setns: {os.strerror(ctypes.get_errno())}")


def _make_every_address_local() -> None:
    from pyroute2 import IPRoute

    with IPRoute() as links:
        links.addr("replace", index=1, address=_OWN_ADDRESS, prefixlen=32)
        local = {"type": "local", "oif": 1, "table": _LOCAL_TABLE, "dst_len": 0}
        links.route("replace", dst="0.0.0.0", scope="host", **local)
        if socket.has_dualstack_ipv6():
            links.route("replace", dst="::", family=socket.AF_INET6, **local)


def _resolver() -> socket.socket:
    _make_every_address_local()
    made = socket.socket(type=socket.SOCK_DGRAM)
    made.bind((RESOLVER, 53))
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
    for option in socket.SO_REUSEADDR, socket.SO_REUSEPORT:  # ours may overlap one another
        made.setsockopt(socket.SOL_SOCKET, option, True)
    made.bind((address, int(port)))
    made.listen(socket.SOMAXCONN)
    return made


def _fill(order: str) -> socket.socket | None:
    try:
        match order.split():
            case ["resolver"]:
                return _resolver()
            case ["resets"]:
                return _resets()
            case ["listener", address, port]:
                return _listener(address, port)
        return socket.socket(int(order))
    except OSError as error:  # the program has that port, or the kernel has no IPv6
        if error.errno in (errno.EADDRINUSE, errno.EAFNOSUPPORT) and order != "resolver":
            return None
        raise


def main(namespace: str, owner: str, *orders: str) -> None:
    _join(int(namespace))
    channel = socket.socket(fileno=int(owner))
    for order in orders:
        made = _fill(order)
        socket.send_fds(channel, [b"."], [made.fileno()] if made else [])


if __name__ == "__main__":
    main(*sys.argv[1:])
